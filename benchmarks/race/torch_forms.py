"""Each workload as a PyTorch user would write it.

torch.compile unrolls a Python loop, which takes minutes. So a form with a loop takes `jit`, and applies it to one step.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Jit = Callable[[Callable[..., Any]], Callable[..., Any]]


def focal_loss(logit: Tensor, label: Tensor) -> Tensor:
    margin = torch.where(label, logit, -logit)
    return torch.mean(torch.where(label, -0.25, -0.75) * torch.sigmoid(-margin) ** 2 * functional.logsigmoid(margin))


def layer_norm(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, gain.shape, gain, bias)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    # The fused kernel needs a batch axis.
    return functional.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True).squeeze(0)


def autoencoder(x: Tensor, w1: Tensor, b1: Tensor, w2: Tensor, b2: Tensor, w3: Tensor, b3: Tensor) -> Tensor:
    code = torch.tanh(b2.addmm(functional.gelu(b1.addmm(x, w1)), w2))
    return functional.mse_loss(b3.addmm(code, w3), x)


def conv_pool(x: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
    z = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), bias, padding=1)
    return functional.avg_pool2d(functional.silu(z), 2).permute(0, 2, 3, 1)


def ssim(x: Tensor, y: Tensor, window: Tensor) -> Tensor:
    height, width = x.shape

    def blur(image: Tensor) -> Tensor:
        across = sum(window[t] * image[:, t : width - 6 + t] for t in range(7))
        return sum(window[t] * across[t : height - 6 + t] for t in range(7))

    mx, my = blur(x), blur(y)
    vx, vy, vxy = blur(x * x) - mx * mx, blur(y * y) - my * my, blur(x * y) - mx * my
    return torch.mean((2 * mx * my + 1e-4) * (2 * vxy + 9e-4) / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4)))


def trilinear(volume: Tensor, point: Tensor) -> Tensor:
    grid = point.flip(1) * (2 / (len(volume) - 1)) - 1
    options = {"padding_mode": "border", "align_corners": True}
    return functional.grid_sample(volume[None, None], grid[None, None, None], **options).flatten()


def joint_entropy(u: Tensor, v: Tensor) -> Tensor:
    cell = 32 * u.long() + v.long()
    down, across = (1 - u.frac(), u.frac()), (1 - v.frac(), v.frac())
    counts = u.new_zeros(32 * 32)
    for a, b in itertools.product(range(2), repeat=2):
        counts = counts.scatter_add(0, cell + (32 * a + b), down[a] * across[b])
    p = counts / len(u)
    return -torch.sum(p * torch.log(p + 1e-9))


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return sum((a[:, c, None] - b[:, c]) ** 2 for c in range(3))


def nbody(position: Tensor, mass: Tensor) -> Tensor:
    closeness = torch.rsqrt(squared_distances(position, position) + 0.01)
    return -0.5 * mass @ closeness.masked_fill(torch.eye(len(mass), dtype=torch.bool), 0) @ mass


def chamfer(a: Tensor, b: Tensor) -> Tensor:
    # The search needs no derivative: only the nearest pairs do.
    squared = squared_distances(a.detach(), b.detach())
    nearest_b, nearest_a = squared.min(1).indices, squared.min(0).indices
    return torch.sum((a - b[nearest_b]) ** 2) / len(a) + torch.sum((b - a[nearest_a]) ** 2) / len(b)


def student_mixture(x: Tensor, logit: Tensor, centre: Tensor, log_scale: Tensor, freedom: Tensor) -> Tensor:
    depth = x.shape[1]
    norm = torch.lgamma((freedom + depth) / 2) - torch.lgamma(freedom / 2) - depth / 2 * torch.log(math.pi * freedom)
    offset = logit.log_softmax(0) + norm - log_scale.sum(1)
    squared = torch.sum(((x[:, None] - centre) * torch.exp(-log_scale)) ** 2, dim=2)
    return torch.logsumexp(offset - (freedom + depth) / 2 * torch.log1p(squared / freedom), dim=1).sum()


def csr_residual(start: Tensor, column: Tensor, value: Tensor, x: Tensor, b: Tensor) -> Tensor:
    row = torch.repeat_interleave(start.diff().long(), output_size=len(value))
    product = torch.zeros_like(b).scatter_add(0, row, value * x.index_select(0, column))
    return torch.sum((product - b) ** 2)


def biquad(x: Tensor, b: Tensor, a: Tensor, jit: Jit) -> Tensor:
    @jit
    def steps(drive: Tensor, older: Tensor, old: Tensor, a1: Tensor, a2: Tensor) -> list[Tensor]:
        y = [older, old]
        for now in drive:
            y.append(now - a1 * y[-1] - a2 * y[-2])
        return y[2:]

    padded = functional.pad(x, (2, 0)).T.contiguous()
    drive = b[:, 0] * padded[2:] + b[:, 1] * padded[1:-1] + b[:, 2] * padded[:-2]
    y = [x.new_zeros(len(x), requires_grad=True) for _ in range(2)]
    a1, a2 = a.T.contiguous()
    for chunk in drive.split(8):  # one step would cost less than a call of compiled code
        y += steps(chunk, y[-2], y[-1], a1, a2)
    return torch.stack(y[2:], dim=1)


def hmm(symbol: Tensor, log_start: Tensor, log_move: Tensor, log_emit: Tensor, jit: Jit) -> Tensor:
    step = jit(lambda alpha, emitted: emitted + torch.logsumexp(alpha[:, :, None] + log_move, dim=1))
    first, *rest = functional.embedding(symbol.T, log_emit)
    alpha = log_start + first
    for emitted in rest:
        alpha = step(alpha, emitted)
    return torch.logsumexp(alpha, dim=1).sum()


def gray_scott(u0: Tensor, v0: Tensor, feed: Tensor, kill: Tensor, pattern: Tensor, steps: int, jit: Jit) -> Tensor:
    def spread(z: Tensor) -> Tensor:
        return z.roll(1, 0) + z.roll(-1, 0) + z.roll(1, 1) + z.roll(-1, 1) - 4 * z

    @jit
    def step(u: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        reaction = u * v * v
        return u + 0.16 * spread(u) - reaction + feed * (1 - u), v + 0.08 * spread(v) + reaction - (feed + kill) * v

    u, v = u0, v0
    for _ in range(steps):
        u, v = step(u, v)
    return functional.mse_loss(v, pattern)


def rnn(x: Tensor, w_in: Tensor, w_back: Tensor, bias: Tensor, jit: Jit) -> Tensor:
    step = jit(lambda h, now: torch.tanh(now.addmm(h, w_back)))
    drive = x @ w_in + bias
    h = torch.zeros_like(drive[0], requires_grad=True)  # like the later states, so that the step compiles once
    for now in drive:
        h = step(h, now)
    return h


def kepler(mean_anomaly: Tensor, eccentricity: Tensor, jit: Jit) -> Tensor:
    newton = jit(lambda at: (at - eccentricity * at.sin() - mean_anomaly) / (1 - eccentricity * at.cos()))
    anomaly = mean_anomaly.clone()
    for _ in range(50):
        change = newton(anomaly)
        anomaly = anomaly - change
        if change.abs().max() <= 1e-12:
            break
    return 1 - eccentricity * anomaly.cos()
