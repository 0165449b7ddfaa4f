"""Each workload as a JAX user would write it. Integer scalars arrive as Python ints, fixed at compile time."""

import itertools

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.ndimage import map_coordinates
from jax.scipy.special import gammaln, logsumexp

# JAX cannot reverse a while loop, so it takes a fixed number of steps: the most that any element needs.
NEWTON_STEPS = 6


def focal_loss(logit: Array, label: Array) -> Array:
    margin = jnp.where(label, logit, -logit)
    return jnp.mean(jnp.where(label, 0.25, 0.75) * jax.nn.sigmoid(-margin) ** 2 * jax.nn.softplus(-margin))


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return (x - x.mean(1, keepdims=True)) * lax.rsqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


def attention(q: Array, k: Array, v: Array) -> Array:
    _, length, depth = q.shape
    score = q @ k.mT * depth**-0.5
    return jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), score, -jnp.inf)) @ v


def autoencoder(x: Array, w1: Array, b1: Array, w2: Array, b2: Array, w3: Array, b3: Array) -> Array:
    code = jnp.tanh(jax.nn.gelu(x @ w1 + b1, approximate=False) @ w2 + b2)
    return jnp.mean((code @ w3 + b3 - x) ** 2)


def conv_pool(x: Array, kernel: Array, bias: Array) -> Array:
    z = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")) + bias
    images, height, width, channels = z.shape
    return jax.nn.silu(z).reshape(images, height // 2, 2, width // 2, 2, channels).mean((2, 4))


def ssim(x: Array, y: Array, window: Array) -> Array:
    height, width = x.shape

    def blur(image: Array) -> Array:
        across = sum(window[t] * image[:, t : width - 6 + t] for t in range(7))
        return sum(window[t] * across[t : height - 6 + t] for t in range(7))

    mx, my = blur(x), blur(y)
    vx, vy, vxy = blur(x * x) - mx * mx, blur(y * y) - my * my, blur(x * y) - mx * my
    return jnp.mean((2 * mx * my + 1e-4) * (2 * vxy + 9e-4) / ((mx * mx + my * my + 1e-4) * (vx + vy + 9e-4)))


def trilinear(volume: Array, point: Array) -> Array:
    return map_coordinates(volume, list(point.T), order=1, mode="nearest")


def joint_entropy(u: Array, v: Array) -> Array:
    row, column = u.astype(jnp.int32), v.astype(jnp.int32)
    down, across = (1 - (u - row), u - row), (1 - (v - column), v - column)
    counts = jnp.zeros((32, 32), u.dtype)
    for a, b in itertools.product(range(2), repeat=2):
        counts = counts.at[row + a, column + b].add(down[a] * across[b])
    p = counts / len(u)
    return -jnp.sum(p * jnp.log(p + 1e-9))


def squared_distances(a: Array, b: Array) -> Array:
    # One coordinate at a time, since XLA is slow on a last axis of three.
    return sum((a[:, c, None] - b[:, c]) ** 2 for c in range(3))


def nbody(position: Array, mass: Array) -> Array:
    closeness = lax.rsqrt(squared_distances(position, position) + 0.01)
    return -0.5 * mass @ jnp.where(jnp.eye(len(mass), dtype=bool), 0, closeness) @ mass


def chamfer(a: Array, b: Array) -> Array:
    # The search needs no derivative: only the nearest pairs do.
    squared = lax.stop_gradient(squared_distances(a, b))
    return jnp.sum((a - b[squared.argmin(1)]) ** 2) / len(a) + jnp.sum((b - a[squared.argmin(0)]) ** 2) / len(b)


def student_mixture(x: Array, logit: Array, centre: Array, log_scale: Array, freedom: Array) -> Array:
    depth = x.shape[1]
    norm = gammaln((freedom + depth) / 2) - gammaln(freedom / 2) - depth / 2 * jnp.log(jnp.pi * freedom)
    offset = jax.nn.log_softmax(logit) + norm - log_scale.sum(1)
    squared = jnp.sum(((x[:, None] - centre) * jnp.exp(-log_scale)) ** 2, axis=2)
    return logsumexp(offset - (freedom + depth) / 2 * jnp.log1p(squared / freedom), axis=1).sum()


def csr_residual(start: Array, column: Array, value: Array, x: Array, b: Array) -> Array:
    row = jnp.repeat(jnp.arange(len(b)), jnp.diff(start), total_repeat_length=len(value))
    product = jax.ops.segment_sum(value * x[column], row, len(b), indices_are_sorted=True)
    return jnp.sum((product - b) ** 2)


def biquad(x: Array, b: Array, a: Array) -> Array:
    def step(past: tuple[Array, Array], drive: Array) -> tuple[tuple[Array, Array], Array]:
        y = drive - a[:, 0] * past[0] - a[:, 1] * past[1]
        return (y, past[0]), y

    padded = jnp.pad(x.T, ((2, 0), (0, 0)))
    drive = b[:, 0] * padded[2:] + b[:, 1] * padded[1:-1] + b[:, 2] * padded[:-2]
    rest = jnp.zeros_like(drive[0])
    return lax.scan(step, (rest, rest), drive)[1].T


def hmm(symbol: Array, log_start: Array, log_move: Array, log_emit: Array) -> Array:
    def step(alpha: Array, emitted: Array) -> tuple[Array, None]:
        return emitted + logsumexp(alpha[:, :, None] + log_move, axis=1), None

    emitted = log_emit[symbol.T]
    alpha, _ = lax.scan(step, log_start + emitted[0], emitted[1:])
    return logsumexp(alpha, axis=1).sum()


def gray_scott(u0: Array, v0: Array, feed: Array, kill: Array, pattern: Array, steps: int) -> Array:
    def spread(z: Array) -> Array:
        return jnp.roll(z, 1, 0) + jnp.roll(z, -1, 0) + jnp.roll(z, 1, 1) + jnp.roll(z, -1, 1) - 4 * z

    @jax.checkpoint  # records the state alone, which is faster than recording each product
    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        u, v = state
        reaction = u * v * v
        return u + 0.16 * spread(u) - reaction + feed * (1 - u), v + 0.08 * spread(v) + reaction - (feed + kill) * v

    _, v = lax.fori_loop(0, steps, step, (u0, v0))
    return jnp.mean((v - pattern) ** 2)


def rnn(x: Array, w_in: Array, w_back: Array, bias: Array) -> Array:
    drive = x @ w_in + bias
    return lax.scan(lambda h, now: (jnp.tanh(now + h @ w_back), None), jnp.zeros_like(drive[0]), drive)[0]


def kepler(mean_anomaly: Array, eccentricity: Array) -> Array:
    def step(_: Array, anomaly: Array) -> Array:
        excess = anomaly - eccentricity * jnp.sin(anomaly) - mean_anomaly
        return anomaly - excess / (1 - eccentricity * jnp.cos(anomaly))

    return 1 - eccentricity * jnp.cos(lax.fori_loop(0, NEWTON_STEPS, step, mean_anomaly))
