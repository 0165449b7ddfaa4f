"""Drafts that nobody has tuned on. One that leads to a change in the compiler moves to `studied`."""

from typing import Any

from benchmarks.race.drafts.notation import draft
from benchmarks.race.drafts.portable import Array, folded, logsumexp, segment_sum, sigmoid


@draft(
    {"N": 128, "A": 90},
    {"image": "N N", "seen": "A N; data"},
    "at[a, d, i] of A, N, N = clamp(d + 0.5 + (i - N / 2) * (2 * a / A - 1), 0, N - 1.001)",
    "ray[a, d] = sum(lerp(image[i, int32(at[a, d, i])], image[i, int32(at[a, d, i]) + 1], at[a, d, i] % 1)"
    " for i in range(N))",
    "loss = sum((ray - seen)**2)",
)
def tomography(xp: Any, image: Array, seen: Array) -> Array:
    n, i = len(image), xp.arange(len(image))
    slope = 2 * xp.arange(len(seen)) / len(seen) - 1
    at = xp.clip(i[:, None] + 0.5 + (i - n / 2) * slope[:, None, None], 0, n - 1.001)
    left = xp.asarray(at, dtype=i.dtype)
    ray = xp.sum(image[i, left] + (image[i, left + 1] - image[i, left]) * (at - left), axis=2)
    return xp.sum((ray - seen) ** 2)


@draft(
    {"N": 400_000, "S": 10_000, "I": 300},
    {"skill": "S 4", "loading": "I 4", "guess": "I", "pupil": "N; < S", "item": "N; < I", "mark": "N; data"},
    "p = lerp(sigmoid(guess[item] - 2), 1, sigmoid(sum(skill[pupil] * loading[item], axis=1)))",
    "loss = -sum(log(where(mark > 0, p, 1 - p)))",
)
def item_response(xp: Any, skill: Array, loading: Array, guess: Array, pupil: Array, item: Array, mark: Array) -> Array:
    luck = sigmoid(xp, guess[item] - 2)
    p = luck + (1 - luck) * sigmoid(xp, xp.sum(skill[pupil] * loading[item], axis=1))
    return -xp.sum(xp.log(xp.where(mark > 0, p, 1 - p)))


@draft(
    {"B": 10_000, "L": 16_000, "T": 24},
    {"angle": "B T", "volts": "B T", "line": "L 2", "a": "L; < B", "b": "L; < B", "load": "B T; data"},
    "turn = angle[a] - angle[b]",
    "flow = volts[a] * volts[b] * (line[:, :1] * cos(turn) + line[:, 1:] * sin(turn))",
    {"kind": "scatter", "name": "sent", "shape": ["B", "T"], "over": ["l in range(L)", "t in range(T)"]}
    | {"at": ["a[l]", "t"], "expr": "flow[l, t]"},
    "loss = sum((sent - load)**2)",
)
def power_flow(xp: Any, angle: Array, volts: Array, line: Array, a: Array, b: Array, load: Array) -> Array:
    turn = angle[a] - angle[b]
    flow = volts[a] * volts[b] * (line[:, :1] * xp.cos(turn) + line[:, 1:] * xp.sin(turn))
    return xp.sum((segment_sum(xp, flow, a, len(load)) - load) ** 2)


@draft(
    {"T": 730, "B": 500},
    {"rain": "T B; data", "room": "B", "power": "B", "drain": "B"},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {
        "stages": [{"name": "runoff", "expr": "max(rain[t], 0) * min(soil / exp(2 + room), 1)**exp(power)"}],
        "state": [
            {"name": "soil", "init": "ones(B)", "next": "0.95 * soil + max(rain[t], 0) - runoff + 0.01"},
            {"name": "river", "init": "zeros(B)", "next": "river * sigmoid(drain + 4) + runoff"},
        ],
    },
    "loss = sum(log1p(river)**2)",
)
def catchments(xp: Any, rain: Array, room: Array, power: Array, drain: Array) -> Array:
    def day(state: Array, fall: Array) -> Array:
        (soil, river), wet = state, xp.clip(fall, 0, None)
        runoff = wet * xp.clip(soil / xp.exp(2 + room), None, 1) ** xp.exp(power)
        return 0.95 * soil + wet - runoff + 0.01, river * sigmoid(xp, drain + 4) + runoff

    return xp.sum(xp.log1p(folded(xp, day, (xp.ones_like(room), xp.zeros_like(room)), rain)[1]) ** 2)


@draft(
    {"N": 2000, "K": 12},
    {"gap": "N; data", "zone": "N; < K", "base": "K", "trigger": "K K", "decay": ""},
    "time = cumsum(abs(gap))",
    "rate[i] of N = exp(base[zone[i]])"
    " + sum(exp(trigger[zone[i], zone[j]]) * (1 + time[i] - time[j])**(-1 - exp(decay)) for j in range(i))",
    "loss = sum(exp(base)) * time[N - 1] - sum(log(rate))",
)
def aftershocks(xp: Any, gap: Array, zone: Array, base: Array, trigger: Array, decay: Array) -> Array:
    time = xp.cumsum(abs(gap), 0)
    pull = xp.exp(trigger)[zone[:, None], zone] * (1 + abs(time[:, None] - time)) ** (-1 - xp.exp(decay))
    return xp.sum(xp.exp(base)) * time[-1] - xp.sum(xp.log(xp.exp(base[zone]) + xp.sum(xp.tril(pull, -1), axis=1)))


@draft(
    {"N": 2000, "R": 100, "J": 5, "P": 6},
    {"x": "N J P; data", "draw": "N R P; data", "chosen": "N; < J", "taste": "P", "spread": "P"},
    "share = softmax(einsum('njp,nrp->nrj', x, taste + spread * draw))",
    "loss = -sum(log(mean(share[n, r, chosen[n]] for r in range(R))) for n in range(N))",
)
def mixed_logit(xp: Any, x: Array, draw: Array, chosen: Array, taste: Array, spread: Array) -> Array:
    utility = xp.einsum("njp,nrp->nrj", x, taste + spread * draw)
    share = xp.exp(utility - logsumexp(xp, utility, 2)[..., None])
    return -xp.sum(xp.log(xp.mean(share[xp.arange(len(x)), :, chosen], axis=1)))


@draft(
    {"L": 64},
    {"a": "L L L", "b": "L L L", "c": "L L L"},
    "ab = cos(a + roll(b, -1, 0) - roll(a, -1, 1) - b)",
    "bc = cos(b + roll(c, -1, 1) - roll(b, -1, 2) - c)",
    "ca = cos(c + roll(a, -1, 2) - roll(c, -1, 0) - a)",
    "action = sum(3 - ab - bc - ca)",
)
def gauge_field(xp: Any, a: Array, b: Array, c: Array) -> Array:
    def plaquette(u: Array, v: Array, along: int, across: int) -> Array:
        return xp.cos(u + xp.roll(v, -1, along) - xp.roll(u, -1, across) - v)

    return xp.sum(3 - plaquette(a, b, 0, 1) - plaquette(b, c, 1, 2) - plaquette(c, a, 2, 0))


@draft(
    {"D": 1000, "K": 20, "V": 3000},
    {"counts": "D V; data", "mix": "D K", "words": "K V"},
    "loss = -sum(abs(counts) * log(softmax(mix) @ softmax(words)))",
)
def topics(xp: Any, counts: Array, mix: Array, words: Array) -> Array:
    mix, words = (xp.exp(x - logsumexp(xp, x, 1)[:, None]) for x in (mix, words))
    return -xp.sum(abs(counts) * xp.log(mix @ words))


@draft(
    {"S": 200, "P": 12, "W": 1000},
    {"centre": "P", "width": "S P", "height": "S P", "blend": "P", "seen": "S W; data"},
    "z = ((linspace(-1, 1, W)[:, None] - centre) * exp(3 - width[:, None]))**2",
    "line = lerp(exp(-z), 1 / (1 + z), sigmoid(blend))",
    "loss = sum((sum(height[:, None] * line, axis=2) - seen)**2)",
)
def spectral_lines(xp: Any, centre: Array, width: Array, height: Array, blend: Array, seen: Array) -> Array:
    z = ((xp.linspace(-1, 1, seen.shape[1])[:, None] - centre) * xp.exp(3 - width[:, None])) ** 2
    line = xp.exp(-z) + (1 / (1 + z) - xp.exp(-z)) * sigmoid(xp, blend)
    return xp.sum((xp.sum(height[:, None] * line, axis=2) - seen) ** 2)


@draft(
    {"B": 256, "T": 64, "J": 7, "O": 8},
    {"joints": "B T J", "post": "O 2; data"},
    "heading = cumsum(joints, axis=2)",
    "x = cumsum(cos(heading), axis=2) / J",
    "y = cumsum(sin(heading), axis=2) / J",
    "gap = sqrt((x[..., None] - post[:, 0])**2 + (y[..., None] - post[:, 1])**2)",
    "cost = sum(max(0.5 - gap, 0)**2) + sum(diff(joints, 2, 1)**2)",
)
def robot_arm(xp: Any, joints: Array, post: Array) -> Array:
    heading = xp.cumsum(joints, 2)
    x, y = (xp.cumsum(along(heading), 2) / joints.shape[2] for along in (xp.cos, xp.sin))
    gap = xp.sqrt((x[..., None] - post[:, 0]) ** 2 + (y[..., None] - post[:, 1]) ** 2)
    return xp.sum(xp.clip(0.5 - gap, 0, None) ** 2) + xp.sum(xp.diff(joints, 2, 1) ** 2)
