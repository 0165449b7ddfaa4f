"""Drafts that nobody has tuned on. One that leads to a change in the compiler moves to `studied`."""

import math
from typing import Any

from benchmarks.race.drafts.notation import draft
from benchmarks.race.drafts.portable import Array, folded, logsumexp, segment_sum, sigmoid


@draft(
    {"N": 500, "D": 6},
    {"x": "N D; data", "y": "N; data", "length": "D", "signal": "", "noise": ""},
    "z = x / exp(length)",
    "kernel = exp(signal - sum((z[:, None] - z)**2, axis=2) / 2) + exp(noise - 1) * eye(N)",
    "loss = (y @ solve(kernel, y) + logdet(kernel)) / 2",
)
def kriging(xp: Any, x: Array, y: Array, length: Array, signal: Array, noise: Array) -> Array:
    z = x / xp.exp(length)
    kernel = xp.exp(signal - xp.sum((z[:, None] - z) ** 2, axis=2) / 2) + xp.exp(noise - 1) * xp.eye(len(x))
    return (y @ xp.linalg.solve(kernel, y) + xp.linalg.slogdet(kernel)[1]) / 2


@draft(
    {"N": 1024, "D": 64, "V": 1000},
    {"hidden": "N D", "head": "D V", "teacher": "N V; data", "word": "N; < V"},
    "logits = hidden @ head",
    "soft = sum(softmax(teacher / 2) * (log_softmax(teacher / 2) - log_softmax(logits / 2))) / N",
    "loss = 4 * soft - mean(log_softmax(logits)[arange(N), word])",
)
def distillation(xp: Any, hidden: Array, head: Array, teacher: Array, word: Array) -> Array:
    logits = hidden @ head
    taught, learnt, plain = (x - logsumexp(xp, x, 1)[:, None] for x in (teacher / 2, logits / 2, logits))
    return 4 * xp.sum(xp.exp(taught) * (taught - learnt)) / len(word) - xp.mean(plain[xp.arange(len(word)), word])


@draft(
    {"H": 400, "W": 400},
    {"depth": "H W", "albedo": "H W 3", "light": "4 3", "photos": "H W 4 3; data"},
    "normal[i, j, d] of H - 2, W - 2, 3 = "
    "(depth[i, j+1] - depth[i+2, j+1]) / 2 if d == 0 else (depth[i+1, j] - depth[i+1, j+2]) / 2 if d == 1 else 1",
    "shade[i, j, l] = max(sum(normal[i, j, d] * light[l, d] for d in range(3)), 0) / norm(normal[i, j])",
    "loss = mean((sigmoid(albedo[i+1, j+1, c]) * shade[i, j, l] - photos[i+1, j+1, l, c])**2"
    " for i in range(H - 2) for j in range(W - 2) for l in range(4) for c in range(3))",
)
def shading(xp: Any, depth: Array, albedo: Array, light: Array, photos: Array) -> Array:
    down, across = (depth[:-2, 1:-1] - depth[2:, 1:-1]) / 2, (depth[1:-1, :-2] - depth[1:-1, 2:]) / 2
    normal = xp.stack([down, across, xp.ones_like(down)], 2)
    shade = xp.clip(normal @ light.T, 0, None) / xp.sqrt(xp.sum(normal**2, axis=2, keepdims=True))
    return xp.mean((sigmoid(xp, albedo[1:-1, 1:-1, None]) * shade[..., None] - photos[1:-1, 1:-1]) ** 2)


@draft(
    {"T": 300, "R": 64, "C": 50},
    {"start": "R C; data", "eager": "R C", "headway": "R C", "jolt": "T R; data"},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {
        "stages": [
            {"name": "closing", "expr": "v - concatenate([10 + jolt[t][:, None], v[:, :-1]], axis=1)"},
            {"name": "wanted", "expr": "2 + v * (1.5 + 0.2 * headway) + v * closing / 4"},
            {"name": "push", "expr": "exp(eager / 2) * (1 - (v / 30)**4 - (wanted / gap)**2)"},
        ],
        "state": [
            {"name": "gap", "init": "20 + 2 * start", "next": "gap - 0.1 * closing"},
            {"name": "v", "init": "10 * ones((R, C))", "next": "max(v + 0.1 * push, 0)"},
        ],
        "results": [{"name": "fuel", "of": "sum(push**2)", "mode": "sum"}],
    },
    "loss = fuel / T + mean(gap)",
)
def traffic(xp: Any, start: Array, eager: Array, headway: Array, jolt: Array) -> Array:
    def step(state: Array, lead: Array) -> Array:
        gap, v, fuel = state
        closing = v - xp.hstack([10 + lead[:, None], v[:, :-1]])
        wanted = 2 + v * (1.5 + 0.2 * headway) + v * closing / 4
        push = xp.exp(eager / 2) * (1 - (v / 30) ** 4 - (wanted / gap) ** 2)
        return gap - 0.1 * closing, xp.clip(v + 0.1 * push, 0, None), fuel + xp.sum(push**2)

    gap, _, fuel = folded(xp, step, (20 + 2 * start, xp.full_like(start, 10), xp.zeros(())), jolt)
    return fuel / len(jolt) + xp.mean(gap)


@draft(
    {"T": 200, "B": 64, "L": 60, "V": 40},
    {"logits": "T B V", "phone": "B L; < V"},
    "emit = log_softmax(logits)",
    {"kind": "scan", "name": "path", "index": ["t", "b", "l"], "shape": ["T", "B", "L"]}
    | {
        "expr": "emit[t, b, phone[b, l]] + (logaddexp(path[t-1, b, l], path[t-1, b, l-1] if l > 0 else -1e4)"
        " if t > 0 else 0 if l == 0 else -1e4)"
    },
    "loss = -mean(path[T - 1, b, L - 1] for b in range(B))",
)
def forced_alignment(xp: Any, logits: Array, phone: Array) -> Array:
    emit = (logits - logsumexp(xp, logits, 2)[..., None])[:, xp.arange(len(phone))[:, None], phone]
    never = xp.full((len(phone), 1), -1e4)

    def frame(path: Array, heard: Array) -> Array:
        return heard + xp.logaddexp(path, xp.hstack([never, path[:, :-1]]))

    first = emit[0] + xp.where(xp.arange(phone.shape[1]) == 0, 0, -1e4)
    return -xp.mean(folded(xp, frame, first, emit[1:])[:, -1])


@draft(
    {"N": 30_000, "E": 400_000},
    {"weight": "E", "src": "E; < N", "dst": "E; < N", "wanted": "N; data"},
    {"kind": "scatter", "name": "out", "shape": ["N"], "over": ["e in range(E)"]}
    | {"at": ["src[e]"], "expr": "exp(weight[e])"},
    "chance[e] = exp(weight[e]) / out[src[e]]",
    {"kind": "loop", "steps": 10}
    | {
        "stages": [
            {"kind": "scatter", "name": "arriving", "shape": ["N"], "over": ["e in range(E)"]}
            | {"at": ["dst[e]"], "expr": "chance[e] * rank[src[e]]"}
        ],
        "state": [{"name": "rank", "init": "ones(N)", "next": "0.15 + 0.85 * arriving"}],
    },
    "loss = sum((log(rank) - wanted)**2)",
)
def page_rank(xp: Any, weight: Array, src: Array, dst: Array, wanted: Array) -> Array:
    chance = xp.exp(weight) / segment_sum(xp, xp.exp(weight), src, len(wanted))[src]

    def surf(rank: Array, _: Array) -> Array:
        return 0.15 + 0.85 * segment_sum(xp, chance * rank[src], dst, len(wanted))

    return xp.sum((xp.log(folded(xp, surf, xp.ones_like(wanted), xp.arange(10))) - wanted) ** 2)


@draft(
    {"N": 750, "K": 4},
    {"x": "N 3", "kind": "N; < K", "well": "K K", "charge": "N"},
    "r[i, j] of N, N = sqrt(0.8 + sum((8 * (x[i, d] - x[j, d] - round(x[i, d] - x[j, d])))**2 for d in range(3)))",
    "energy = sum(exp(well[kind[i], kind[j]]) * (r[i, j]**-12 - r[i, j]**-6) + charge[i] * charge[j] / r[i, j]"
    " for i in range(N) for j in range(i) if r[i, j] < 3)",
)
def lennard_jones(xp: Any, x: Array, kind: Array, well: Array, charge: Array) -> Array:
    apart = x[:, None] - x
    r = xp.sqrt(0.8 + xp.sum((8 * (apart - xp.round(apart))) ** 2, axis=2))
    pair = xp.exp(well)[kind[:, None], kind] * (r**-12 - r**-6) + charge[:, None] * charge / r
    return xp.sum(xp.tril(xp.where(r < 3, pair, 0), -1))


@draft(
    {"R": 8192, "S": 64},
    {"density": "R S", "colour": "R S 3", "spacing": "R S; data", "pixel": "R 3; data"},
    "alpha = 1 - exp(-softplus(density) * abs(spacing) / 4)",
    "through = cumprod(concatenate([ones((R, 1)), 1 - alpha[:, :-1]], axis=1), axis=1)",
    "weight = alpha * through",
    "shown = sum(weight[..., None] * sigmoid(colour), axis=1) + 1 - sum(weight, axis=1, keepdims=True)",
    "loss = mean((shown - pixel)**2)",
)
def volume_render(xp: Any, density: Array, colour: Array, spacing: Array, pixel: Array) -> Array:
    alpha = 1 - xp.exp(-xp.log1p(xp.exp(density)) * abs(spacing) / 4)
    weight = alpha * xp.cumprod(xp.hstack([xp.ones((len(alpha), 1)), 1 - alpha[:, :-1]]), 1)
    shown = xp.sum(weight[..., None] * sigmoid(xp, colour), axis=1) + 1 - xp.sum(weight, axis=1, keepdims=True)
    return xp.mean((shown - pixel) ** 2)


@draft(
    {"B": 64, "T": 2000, "K": 32},
    {"x": "B T", "wanted": "B K; data"},
    "centred[b, t] = x[b, t] - mean(x[b])",
    "lagged[b, k] of B, K = sum(centred[b, t] * centred[b, t + k] for t in range(T - k)) / (T - k)",
    "loss = sum((lagged[b, k] / lagged[b, 0] - wanted[b, k])**2 for b in range(B) for k in range(1, K))",
)
def autocorrelation(xp: Any, x: Array, wanted: Array) -> Array:
    centred, t = x - xp.mean(x, axis=1, keepdims=True), x.shape[1]
    lagged = xp.stack([xp.mean(centred[:, : t - k] * centred[:, k:], axis=1) for k in range(wanted.shape[1])], 1)
    return xp.sum((lagged[:, 1:] / lagged[:, :1] - wanted[:, 1:]) ** 2)


@draft(
    {"P": 5000, "T": 30, "H": 16},
    {"shock": "P T; data", "w1": "2 H", "b1": "H", "w2": "H"},
    "spot = concatenate([ones((P, 1)), cumprod(1 + 0.04 * shock, axis=1)], axis=1)",
    "seen = stack([10 * log(spot[:, :-1]), broadcast_to(linspace(1, 0, T), (P, T))], axis=2)",
    "held = sigmoid(tanh(seen @ w1 + b1) @ w2)",
    "fees = 0.002 * sum(sqrt(diff(held, axis=1)**2 + 1e-6) * spot[:, 1:-1], axis=1)",
    "profit = sum(held * diff(spot, axis=1), axis=1) - fees - max(spot[:, T] - 1, 0)",
    "risk = logsumexp(-10 * profit) - log(P)",
)
def hedging(xp: Any, shock: Array, w1: Array, b1: Array, w2: Array) -> Array:
    spot = xp.hstack([xp.ones((len(shock), 1)), xp.cumprod(1 + 0.04 * shock, 1)])
    seen = xp.stack([10 * xp.log(spot[:, :-1]), xp.broadcast_to(xp.linspace(1, 0, shock.shape[1]), shock.shape)], 2)
    held = sigmoid(xp, xp.tanh(seen @ w1 + b1) @ w2)
    fees = 0.002 * xp.sum(xp.sqrt(xp.diff(held) ** 2 + 1e-6) * spot[:, 1:-1], axis=1)
    profit = xp.sum(held * xp.diff(spot), axis=1) - fees - xp.clip(spot[:, -1] - 1, 0, None)
    return logsumexp(xp, -10 * profit, 0) - math.log(len(shock))
