"""Drafts that the compiler has since been tuned on. They guard against a relapse, and prove nothing else."""

import math
from importlib import import_module
from typing import Any

from benchmarks.race.drafts.notation import draft
from benchmarks.race.drafts.portable import Array, convolved, folded, is_torch, logsumexp, segment_sum, sigmoid


@draft(
    {"V": 20_000, "E": 200_000, "F": 32},
    {"h": "V F", "w": "F F", "src": "E; < V", "dst": "E; < V"},
    "m = h @ w",
    {"kind": "scatter", "name": "total", "shape": ["V", "F"], "over": ["e in range(E)", "f in range(F)"]}
    | {"at": ["dst[e]", "f"], "expr": "m[src[e], f]"},
    "loss = sum(tanh(total)**2)",
)
def graph_convolution(xp: Any, h: Array, w: Array, src: Array, dst: Array) -> Array:
    return xp.sum(xp.tanh(segment_sum(xp, (h @ w)[src], dst, len(h))) ** 2)


@draft(
    {"N": 1024, "D": 128},
    {"a": "N D", "b": "N D"},
    "u = a / norm(a, axis=1, keepdims=True)",
    "v = b / norm(b, axis=1, keepdims=True)",
    "s = u @ v.T / 0.07",
    "loss = mean(logsumexp(s, axis=1) + logsumexp(s, axis=0) - 2 * diag(s))",
)
def contrastive(xp: Any, a: Array, b: Array) -> Array:
    u, v = (x / xp.sqrt(xp.sum(x * x, axis=1, keepdims=True)) for x in (a, b))
    s = u @ v.T / 0.07
    return xp.mean(logsumexp(xp, s, 1) + logsumexp(xp, s, 0) - 2 * xp.diag(s))


@draft(
    {"B": 8, "C": 32, "H": 56, "W": 56},
    {"x": "B C H W; zero", "w": "C 3 3"},
    "y[b, c, i, j] of B, C, H, W = sum(w[c, r, s] * x[b, c, i+r-1, j+s-1] for r in range(3) for s in range(3))",
    "loss = mean(tanh(y)**2)",
)
def depthwise(xp: Any, x: Array, w: Array) -> Array:
    return xp.mean(xp.tanh(convolved(xp, x, w[:, None], 1, groups=len(w))) ** 2)


@draft(
    {"B": 8, "C": 48, "K": 48, "T": 2000},
    {"x": "B C T; zero", "w": "K C 5"},
    "y[b, k, t] of B, K, T = sum(w[k, c, r] * x[b, c, t + 4*(r-2)] for c in range(C) for r in range(5))",
    "loss = mean(tanh(y / 4)**2)",
)
def dilated_audio(xp: Any, x: Array, w: Array) -> Array:
    return xp.mean(xp.tanh(convolved(xp, x, w, 8, 4) / 4) ** 2)


@draft(
    {"I": 100, "J": 90, "K": 80, "R": 16},
    {"t": "I J K; data", "a": "I R", "b": "J R", "c": "K R"},
    "fit[i, j, k] = sum(a[i, r] * b[j, r] * c[k, r] for r in range(R))",
    "loss = sum((fit - t)**2)",
)
def tensor_factors(xp: Any, t: Array, a: Array, b: Array, c: Array) -> Array:
    return xp.sum((xp.einsum("ir,jr,kr->ijk", a, b, c) - t) ** 2)


@draft(
    {"N": 200_000, "P": 30, "G": 85},
    {"x": "N P; data", "y": "N; data", "group": "N; < G", "beta": "P", "offset": "G"},
    "rate[n] = offset[group[n]] + sum(x[n, p] * beta[p] for p in range(P)) / 4",
    "loss = sum(exp(rate) - abs(y) * rate) + sum(offset**2)",
)
def grouped_counts(xp: Any, x: Array, y: Array, group: Array, beta: Array, offset: Array) -> Array:
    rate = offset[group] + x @ beta / 4
    return xp.sum(xp.exp(rate) - xp.abs(y) * rate) + xp.sum(offset**2)


@draft(
    {"N": 20_000, "K": 100, "D": 50},
    {"x": "N D; data", "centres": "K D"},
    "gap[n, k] = sum((x[n, d] - centres[k, d])**2 for d in range(D))",
    "loss = -sum(logsumexp(-gap[n, k] for k in range(K)) for n in range(N))",
)
def soft_means(xp: Any, x: Array, centres: Array) -> Array:
    return -xp.sum(logsumexp(xp, -xp.sum((x[:, None] - centres) ** 2, axis=2), 1))


@draft(
    {"T": 100, "P": 20_000},
    {"noise": "T P; data", "vol": "", "kappa": ""},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {
        "state": [
            {"name": "s", "shape": ["P"], "init": "0", "next": "s - 0.01*kappa*s + 0.1*vol*sqrt(1 + s*s)*noise[t]"}
        ]
    },
    "price = mean(softplus(exp(s) - 1))",
)
def option_paths(xp: Any, noise: Array, vol: Array, kappa: Array) -> Array:
    s = folded(xp, lambda s, z: s - 0.01 * kappa * s + 0.1 * vol * xp.sqrt(1 + s * s) * z, 0 * noise[0], noise)
    return xp.mean(xp.log1p(xp.exp(xp.exp(s) - 1)))


@draft(
    {"X": 96, "Y": 96, "Z": 96},
    {"u": "X Y Z", "f": "X Y Z; data"},
    "dx = u[1:, 1:, 1:] - u[:-1, 1:, 1:]",
    "dy = u[1:, 1:, 1:] - u[1:, :-1, 1:]",
    "dz = u[1:, 1:, 1:] - u[1:, 1:, :-1]",
    "loss = sum(sqrt(dx**2 + dy**2 + dz**2 + 0.001)) + sum((u - f)**2)",
)
def total_variation(xp: Any, u: Array, f: Array) -> Array:
    dx, dy, dz = (u[1:, 1:, 1:] - other for other in (u[:-1, 1:, 1:], u[1:, :-1, 1:], u[1:, 1:, :-1]))
    return xp.sum(xp.sqrt(dx**2 + dy**2 + dz**2 + 0.001)) + xp.sum((u - f) ** 2)


@draft(
    {"G": 200, "H": 128, "W": 128},
    {"centre": "G 2", "width": "G", "colour": "G 3", "target": "H W 3; data"},
    "weight[i, j, g] of H, W, G = "
    "exp(-((i/H - 0.5 - centre[g, 0])**2 + (j/W - 0.5 - centre[g, 1])**2) * exp(2 + width[g]))",
    "image[i, j, c] = sum(weight[i, j, g] * colour[g, c] for g in range(G))",
    "loss = mean((image - target)**2)",
)
def splats(xp: Any, centre: Array, width: Array, colour: Array, target: Array) -> Array:
    i, j = (xp.arange(n) / n - 0.5 for n in target.shape[:2])
    apart = (i[:, None, None] - centre[:, 0]) ** 2 + (j[:, None] - centre[:, 1]) ** 2
    return xp.mean((xp.exp(-apart * xp.exp(2 + width)) @ colour - target) ** 2)


@draft(
    {"B": 16, "T": 128, "H": 4, "D": 32},
    {"q": "B T H D", "k": "B T H D", "v": "B T H D"},
    "p = softmax(einsum('bihd,bjhd->bhij', q, k) / sqrt(D))",
    "loss = sum(tanh(einsum('bhij,bjhd->bihd', p, v)))",
)
def interleaved_heads(xp: Any, q: Array, k: Array, v: Array) -> Array:
    s = xp.einsum("bihd,bjhd->bhij", q, k) / math.sqrt(q.shape[-1])
    return xp.sum(xp.tanh(xp.einsum("bhij,bjhd->bihd", xp.exp(s - logsumexp(xp, s, 3)[..., None]), v)))


@draft(
    {"B": 16, "C": 16, "K": 32, "H": 32, "W": 32},
    {"x": "B C H W; zero", "w": "K C 3 3"},
    "y[b, k, i, j] of B, K, H, W = "
    "sum(w[k, c, r, s] * x[b, c, i+r-1, j+s-1] for c in range(C) for r in range(3) for s in range(3))",
    "pooled[b, k, i, j] of B, K, H // 2, W // 2 = max(y[b, k, 2*i+r, 2*j+s] for r in range(2) for s in range(2))",
    "loss = mean(pooled**2)",
)
def max_pool(xp: Any, x: Array, w: Array) -> Array:
    y = convolved(xp, x, w, 1)
    return xp.mean(xp.amax(y.reshape(*y.shape[:2], y.shape[2] // 2, 2, -1, 2), (3, 5)) ** 2)


@draft(
    {"V": 30_000, "F": 60_000},
    {"p": "V 3", "a": "F; < V", "b": "F; < V", "c": "F; < V"},
    "u[f, d] = p[b[f], d] - p[a[f], d]",
    "v[f, d] = p[c[f], d] - p[a[f], d]",
    "normal[f, d] of F, 3 = u[f, (d+1) % 3] * v[f, (d+2) % 3] - u[f, (d+2) % 3] * v[f, (d+1) % 3]",
    "area = sum(sqrt(sum(normal**2, axis=1) + 0.001))",
)
def mesh_area(xp: Any, p: Array, a: Array, b: Array, c: Array) -> Array:
    return xp.sum(xp.sqrt(xp.sum(xp.linalg.cross(p[b] - p[a], p[c] - p[a]) ** 2, axis=1) + 0.001))


@draft(
    {"N": 3000},
    {"risk": "N", "time": "N; data"},
    "at_risk[i] of N = sum(exp(risk[j]) for j in range(N) if time[j] >= time[i])",
    "loss = sum(log(at_risk) - risk)",
)
def survival(xp: Any, risk: Array, time: Array) -> Array:
    return xp.sum(xp.log(xp.sum(xp.where(time >= time[:, None], xp.exp(risk), 0), axis=1)) - risk)


@draft(
    {"N": 8192, "H": 64},
    {"x": "N 2; data", "w1": "2 H", "b1": "H", "w2": "H H", "w3": "H", "y": "N; data"},
    "loss = mean((sin(sin(x @ w1 + b1) @ w2 / 4) @ w3 - y)**2)",
)
def coordinate_network(xp: Any, x: Array, w1: Array, b1: Array, w2: Array, w3: Array, y: Array) -> Array:
    return xp.mean((xp.sin(xp.sin(x @ w1 + b1) @ w2 / 4) @ w3 - y) ** 2)


@draft(
    {"T": 200, "N": 256},
    {"drive": "T N; data", "coupling": "N N"},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {"state": [{"name": "r", "init": "zeros(N)", "next": "0.9 * r + 0.1 * tanh(coupling @ r / 16 + drive[t])"}]},
    "loss = sum(r**2)",
)
def rate_neurons(xp: Any, drive: Array, coupling: Array) -> Array:
    return xp.sum(folded(xp, lambda r, u: 0.9 * r + 0.1 * xp.tanh(coupling @ r / 16 + u), 0 * drive[0], drive) ** 2)


@draft(
    {"T": 2000, "A": 300},
    {"returns": "T A; data", "tilt": "T A"},
    "wealth = cumsum(sum(softmax(tilt) * returns, axis=1))",
    "loss = std(diff(wealth)) + mean(wealth**2)",
)
def portfolio(xp: Any, returns: Array, tilt: Array) -> Array:
    wealth = xp.cumsum(xp.sum(xp.exp(tilt - logsumexp(xp, tilt, 1)[:, None]) * returns, axis=1), 0)
    steps = xp.diff(wealth)
    return xp.sqrt(xp.mean((steps - xp.mean(steps)) ** 2)) + xp.mean(wealth**2)


@draft(
    {"N": 20_000, "D": 40},
    {"x": "N D", "target": "D D; data"},
    "centred = x - mean(x, axis=0)",
    "loss = sum((centred.T @ centred / N - target)**2)",
)
def covariance(xp: Any, x: Array, target: Array) -> Array:
    centred = x - xp.mean(x, axis=0)
    return xp.sum((centred.T @ centred / len(x) - target) ** 2)


@draft(
    {"Q": 1000, "A": 2000},
    {"q": "Q 3; data", "atoms": "A 3", "seen": "Q; data"},
    "phase[k, a] = sum(q[k, d] * atoms[a, d] for d in range(3))",
    "loss = sum((sqrt(sum(cos(phase), axis=1)**2 + sum(sin(phase), axis=1)**2) / A - seen)**2)",
)
def diffraction(xp: Any, q: Array, atoms: Array, seen: Array) -> Array:
    phase = q @ atoms.T
    amplitude = xp.sqrt(xp.sum(xp.cos(phase), axis=1) ** 2 + xp.sum(xp.sin(phase), axis=1) ** 2)
    return xp.sum((amplitude / len(atoms) - seen) ** 2)


@draft(
    {"N": 100_000},
    {"m": "N 3 3", "u": "N 3; data"},
    "strain = m.mT @ m - eye(3)",
    "energy = sum(strain**2) + sum(einsum('ni,nij,nj->n', u, strain, u)**2)",
)
def elasticity(xp: Any, m: Array, u: Array) -> Array:
    strain = m.mT @ m - xp.eye(3)
    return xp.sum(strain**2) + xp.sum(xp.sum(u[:, :, None] * strain * u[:, None], axis=(1, 2)) ** 2)


@draft(
    {"K": 400, "T": 250},
    {"vol": "T K", "quoted": "T K; data"},
    "spread = (0.1 + softplus(vol)) * sqrt(linspace(0.1, 2, T))[:, None]",
    "moneyness = linspace(-0.5, 0.5, K)",
    "d = spread / 2 - moneyness / spread",
    "price = (1 + erf(d / sqrt(2))) / 2 - exp(moneyness) * (1 + erf((d - spread) / sqrt(2))) / 2",
    "loss = mean((price - quoted)**2) + mean(diff(vol, 2, 1)**2)",
)
def option_surface(xp: Any, vol: Array, quoted: Array) -> Array:
    erf = xp.erf if is_torch(xp) else import_module("jax.lax").erf
    spread = (0.1 + xp.log1p(xp.exp(vol))) * xp.sqrt(xp.linspace(0.1, 2, len(vol)))[:, None]
    moneyness = xp.linspace(-0.5, 0.5, vol.shape[1])
    d = spread / 2 - moneyness / spread
    price = (1 + erf(d / math.sqrt(2))) / 2 - xp.exp(moneyness) * (1 + erf((d - spread) / math.sqrt(2))) / 2
    return xp.mean((price - quoted) ** 2) + xp.mean(xp.diff(vol, 2, 1) ** 2)


@draft(
    {"T": 150, "R": 300, "A": 9},
    {"contact": "A A", "seed": "R A", "easing": "T R"},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {"stages": [{"name": "new", "expr": "s * (1 - exp(-0.04 * exp(easing[t])[:, None] * (i @ exp(contact))))"}]}
    | {
        "state": [
            {"name": "s", "init": "ones((R, A))", "next": "s - new"},
            {"name": "i", "init": "0.001 * exp(seed)", "next": "0.7 * i + new"},
        ]
    },
    "loss = sum((1 - s)**2)",
)
def epidemic(xp: Any, contact: Array, seed: Array, easing: Array) -> Array:
    def day(state: Array, ease: Array) -> Array:
        s, i = state
        new = s * (1 - xp.exp(-0.04 * xp.exp(ease)[:, None] * (i @ xp.exp(contact))))
        return s - new, 0.7 * i + new

    return xp.sum((1 - folded(xp, day, (xp.ones_like(seed), 0.001 * xp.exp(seed)), easing)[0]) ** 2)


@draft(
    {"L": 40, "W": 4000},
    {"depth": "L", "index": "L", "wanted": "W; data"},
    "mirror = 0.3 * tanh(index)",
    {"kind": "loop", "steps": "L", "counter": "l"}
    | {"stages": [{"name": "back", "expr": "r * exp(1j * exp(depth[l]) * linspace(1, 3, W))"}]}
    | {"state": [{"name": "r", "init": "0j * wanted", "next": "(mirror[l] + back) / (1 + mirror[l] * back)"}]},
    "loss = mean((r.real**2 + r.imag**2 - wanted)**2)",
)
def thin_films(xp: Any, depth: Array, index: Array, wanted: Array) -> Array:
    def layer(r: Array, film: Array) -> Array:
        back = r * xp.exp(1j * xp.exp(film[0]) * xp.linspace(1, 3, len(wanted)))
        return (film[1] + back) / (1 + film[1] * back)

    r = folded(xp, layer, 0j * wanted, xp.stack([depth, 0.3 * xp.tanh(index)], 1))
    return xp.mean((r.real**2 + r.imag**2 - wanted) ** 2)


@draft(
    {"V": 7000, "J": 24, "B": 8},
    {"weights": "V J", "bones": "B J 3 4", "rest": "V 4; data", "scan": "B V 3; data"},
    "blend = einsum('vj,bjrc->bvrc', softmax(weights), bones)",
    "loss = sum((einsum('bvrc,vc->bvr', blend, rest) - scan)**2)",
)
def skinning(xp: Any, weights: Array, bones: Array, rest: Array, scan: Array) -> Array:
    blend = xp.einsum("vj,bjrc->bvrc", xp.exp(weights - logsumexp(xp, weights, 1)[:, None]), bones)
    return xp.sum((xp.sum(blend * rest[:, None], axis=3) - scan) ** 2)


@draft(
    {"N": 500, "L": 200, "M": 8, "W": 12},
    {"bases": "N L; < 4", "motif": "M W 4", "bound": "N M; data"},
    "score[n, m, p] of N, M, L - W + 1 = sum(motif[m, w, bases[n, p + w]] for w in range(W))",
    "loss = sum((logsumexp(score, axis=2) - bound)**2)",
)
def motifs(xp: Any, bases: Array, motif: Array, bound: Array) -> Array:
    one_hot = xp.where(bases[:, None] == xp.arange(4)[:, None], 1.0, 0.0)
    return xp.sum((logsumexp(xp, convolved(xp, one_hot, motif.mT, 0), 2) - bound) ** 2)


@draft(
    {"T": 30, "N": 64},
    {"start": "N N 3", "wind": "T 3"},
    {"kind": "loop", "steps": "T", "counter": "t"}
    | {
        "stages": [
            {"name": "a", "expr": "diff(x, axis=0)"},
            {"name": "b", "expr": "diff(x, axis=1)"},
            {"name": "fa", "expr": "a * (1 - 1 / sqrt(1 + sum(a * a, axis=2, keepdims=True)))"},
            {"name": "fb", "expr": "b * (1 - 1 / sqrt(1 + sum(b * b, axis=2, keepdims=True)))"},
            {"name": "f", "expr": "diff(fa, 1, 0, prepend=0, append=0) + diff(fb, 1, 1, prepend=0, append=0)"},
        ],
        "state": [{"name": "x", "init": "start", "next": "x + 0.1 * (f + wind[t])"}],
    },
    "loss = sum(x**2)",
)
def cloth(xp: Any, start: Array, wind: Array) -> Array:
    def pull(x: Array, axis: int) -> Array:
        edge = xp.diff(x, 1, axis)
        force = edge * (1 - 1 / xp.sqrt(1 + xp.sum(edge * edge, axis=2, keepdims=True)))
        free = xp.zeros_like(x[:, :1] if axis else x[:1])
        return xp.diff(force, 1, axis, prepend=free, append=free)

    return xp.sum(folded(xp, lambda x, gust: x + 0.1 * (pull(x, 0) + pull(x, 1) + gust), start, wind) ** 2)


@draft(
    {"P": 10_000, "S": 10},
    {"ray": "P 3; data", "centre": "S 3", "size": "S", "seen": "P; data"},
    {"kind": "loop", "steps": 16}
    | {"stages": [{"name": "gap", "expr": "norm(t[:, None, None] * ray[:, None] - centre - 1, axis=2) - size / 4"}]}
    | {"state": [{"name": "t", "init": "zeros(P)", "next": "t - 0.05 * logsumexp(-4 * gap, axis=1)"}]},
    "loss = mean((exp(-t) - seen)**2)",
)
def ray_marching(xp: Any, ray: Array, centre: Array, size: Array, seen: Array) -> Array:
    def march(t: Array, _: Array) -> Array:
        gap = xp.sqrt(xp.sum((t[:, None, None] * ray[:, None] - centre - 1) ** 2, axis=2)) - size / 4
        return t - 0.05 * logsumexp(xp, -4 * gap, 1)

    return xp.mean((xp.exp(-folded(xp, march, 0 * seen, xp.arange(16))) - seen) ** 2)


@draft(
    {"N": 64_384, "F": 500, "K": 257, "M": 40},
    {"sound": "N", "bank": "K M; data", "heard": "F M; data"},
    "frames[f, n] of F, 512 = sound[128 * f + n] * sin(3.14159265 * n / 512)**2",
    "loss = mean(abs(log(abs(rfft(frames))**2 @ bank**2) - heard))",
)
def spectrogram(xp: Any, sound: Array, bank: Array, heard: Array) -> Array:
    n = xp.arange(512)
    frames = sound[128 * xp.arange(len(heard))[:, None] + n] * xp.sin(math.pi * n / 512) ** 2
    return xp.mean(abs(xp.log(abs(xp.fft.rfft(frames)) ** 2 @ bank**2) - heard))


@draft(
    {"N": 4096, "L": 6, "H": 32},
    {"x": "N 8; data", "w1": "L 4 H", "w2": "L H 8"},
    {"kind": "loop", "steps": "L", "counter": "l"}
    | {
        "stages": [{"name": "h", "expr": "tanh(z[:, :4] @ w1[l]) @ w2[l] / 8"}],
        "state": [
            {"name": "z", "init": "x", "next": "concatenate([z[:, 4:] * exp(h[:, :4]) + h[:, 4:], z[:, :4]], axis=1)"},
            {"name": "volume", "init": "0.0", "next": "volume + sum(h[:, :4])"},
        ],
    },
    "loss = sum(z**2) / 2 - volume",
)
def coupling_flow(xp: Any, x: Array, w1: Array, w2: Array) -> Array:
    volume = 0
    for first, second in zip(w1, w2, strict=True):
        h = xp.tanh(x[:, :4] @ first) @ second / 8
        x, volume = xp.hstack([x[:, 4:] * xp.exp(h[:, :4]) + h[:, 4:], x[:, :4]]), volume + xp.sum(h[:, :4])
    return xp.sum(x**2) / 2 - volume


@draft(
    {"N": 500, "L": 50, "Q": 21},
    {"residue": "N L; < Q", "coupling": "L Q L Q", "field": "L Q"},
    "energy[n, i, a] of N, L, Q = field[i, a] + sum(coupling[j, residue[n, j], i, a] for j in range(L) if j != i)",
    "loss = sum(logsumexp(energy[n, i]) - energy[n, i, residue[n, i]] for n in range(N) for i in range(L))",
)
def potts(xp: Any, residue: Array, coupling: Array, field: Array) -> Array:
    one_hot = xp.where(residue[:, :, None] == xp.arange(field.shape[1]), 1.0, 0.0)
    energy = field + xp.einsum("njb,jbia->nia", one_hot, coupling * (1 - xp.eye(len(field)))[:, None, :, None])
    return xp.sum(logsumexp(xp, energy, 2)) - xp.sum(energy * one_hot)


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
    {"D": 1000, "K": 20, "V": 3000},
    {"counts": "D V; data", "mix": "D K", "words": "K V"},
    "loss = -sum(abs(counts) * log(softmax(mix) @ softmax(words)))",
)
def topics(xp: Any, counts: Array, mix: Array, words: Array) -> Array:
    mix, words = (xp.exp(x - logsumexp(xp, x, 1)[:, None]) for x in (mix, words))
    return -xp.sum(abs(counts) * xp.log(mix @ words))


@draft(
    {"N": 10_000, "T": 120},
    {"term": "N; < T", "coupon": "N; data", "risk": "N", "rates": "T", "eager": "", "quoted": "N; data"},
    "kept[n] of N = prod(1 - sigmoid(risk[n] + eager * (coupon[n] - rates[t]) - 5) for t in range(term[n]))",
    "discount = exp(-cumsum(0.003 * exp(rates)))",
    "price[n] of N = kept[n] * discount[term[n]] + sum(0.004 * exp(coupon[n]) * discount[t] for t in range(term[n]))",
    "loss = sum((price - 1 - 0.1 * quoted)**2)",
)
def loan_book(xp: Any, term: Array, coupon: Array, risk: Array, rates: Array, eager: Array, quoted: Array) -> Array:
    live, discount = xp.arange(len(rates)) < term[:, None], xp.exp(-xp.cumsum(0.003 * xp.exp(rates), 0))
    kept = xp.prod(xp.where(live, 1 - sigmoid(xp, risk[:, None] + eager * (coupon[:, None] - rates) - 5), 1), 1)
    price = kept * discount[term] + 0.004 * xp.exp(coupon) * xp.sum(xp.where(live, discount, 0), axis=1)
    return xp.sum((price - 1 - 0.1 * quoted) ** 2)


@draft(
    {"B": 32, "C": 64, "H": 32, "W": 32, "R": 16},
    {"x": "B C H W", "scale": "C", "shift": "C", "squeeze": "C R", "excite": "R C"},
    "g = reshape(x, (B, 8, C // 8 * H * W))",
    "unit = (g - mean(g, axis=2, keepdims=True)) / sqrt(var(g, axis=2, keepdims=True) + 1e-5)",
    "y = relu(reshape(unit, (B, C, H, W)) * scale[:, None, None] + shift[:, None, None])",
    "gate = sigmoid(tanh(mean(y, axis=(2, 3)) @ squeeze) @ excite)",
    "loss = mean((x + y * gate[:, :, None, None])**2)",
)
def squeeze_excite(xp: Any, x: Array, scale: Array, shift: Array, squeeze: Array, excite: Array) -> Array:
    g = x.reshape(len(x), 8, -1)
    centred = g - xp.mean(g, axis=2, keepdims=True)
    unit = centred / xp.sqrt(xp.mean(centred**2, axis=2, keepdims=True) + 1e-5)
    y = xp.clip(unit.reshape(x.shape) * scale[:, None, None] + shift[:, None, None], 0, None)
    gate = sigmoid(xp, xp.tanh(xp.mean(y, axis=(2, 3)) @ squeeze) @ excite)
    return xp.mean((x + y * gate[:, :, None, None]) ** 2)


@draft(
    {"N": 100_000},
    {"turn": "N 4", "move": "N 3", "felt": "N 3; data", "odometer": "N 3; data"},
    "q = turn / norm(turn, axis=1, keepdims=True)",
    "w = q[:-1, :1]",
    "u = q[:-1, 1:]",
    "step = diff(move, axis=0)",
    "cross = roll(u, -1, 1) * roll(step, 1, 1) - roll(u, 1, 1) * roll(step, -1, 1)",
    "local = (2 * w**2 - 1) * step + 2 * u * sum(u * step, axis=1, keepdims=True) - 2 * w * cross",
    "loss = sum((local - odometer[1:])**2) + sum(1 - sum(q[1:] * q[:-1], axis=1)**2) + sum((q[:, 1:] - felt)**2)",
)
def pose_chain(xp: Any, turn: Array, move: Array, felt: Array, odometer: Array) -> Array:
    q = turn / xp.sqrt(xp.sum(turn**2, axis=1, keepdims=True))
    w, u, step = q[:-1, :1], q[:-1, 1:], move[1:] - move[:-1]
    local = (2 * w**2 - 1) * step + 2 * u * xp.sum(u * step, axis=1, keepdims=True) - 2 * w * xp.linalg.cross(u, step)
    twist = xp.sum(1 - xp.sum(q[1:] * q[:-1], axis=1) ** 2)
    return xp.sum((local - odometer[1:]) ** 2) + twist + xp.sum((q[:, 1:] - felt) ** 2)


@draft(
    {"F": 250, "K": 40, "S": 128},
    {"pitch": "F", "loud": "F K", "heard": "F S; data"},
    "speed = 0.1 * exp(pitch)",
    "onset = cumsum(speed) - speed",
    "sound[f, s] of F, S = sum(exp(loud[f, k]) / (k + 1) * sin((k + 1) * (onset[f] + speed[f] * s / S))"
    " for k in range(K) if (k + 1) * speed[f] < pi)",
    "loss = mean((sound - heard)**2)",
)
def harmonic_synth(xp: Any, pitch: Array, loud: Array, heard: Array) -> Array:
    speed, k, s = 0.1 * xp.exp(pitch), xp.arange(loud.shape[1]) + 1, heard.shape[1]
    phase = (xp.cumsum(speed, 0) - speed)[:, None] + speed[:, None] * xp.arange(s) / s
    level = xp.where(k * speed[:, None] < xp.pi, xp.exp(loud) / k, 0)
    return xp.mean((xp.sum(level[:, None] * xp.sin(k * phase[..., None]), axis=2) - heard) ** 2)
