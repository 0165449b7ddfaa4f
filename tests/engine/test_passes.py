"""For every switch of the compiler, a program on which it acts.

The result must be that of no passes at all, at sizes other than the estimated too.
"""

from dataclasses import replace

import numpy as np
import pytest
from programs import OPTIONAL, compiled_without, compiler, pipeline

from gradpipe.cpu.host import host
from gradpipe.ir.printer import show
from gradpipe.passes.machine import Machine
from gradpipe.runtime.buffers import release_idle
from gradpipe.runtime.compiler import with_deep_stack
from gradpipe.runtime.variants import Variant


def mapped(index, shape, expr, **more):
    return {"index": list(index), "shape": list(shape), "expr": expr, **more}


def bounded(boundary, *shape):
    return {"shape": list(shape), "boundary": boundary}


WARP = (
    {"x": bounded("zero", "H", "W", "C"), "shift": ["H", "W"]},
    {
        "top": mapped("ij", "HW", "i + int32(floor(3 * shift[i,j]))"),
        "y": mapped("ijc", "HWC", "lerp(x[top[i,j], j, c], x[top[i,j] + 1, j + 1, c], shift[i,j])"),
    },
    {"H": 512, "W": 512, "C": 8},
    [(301, 67, 8), (150, 70, 5), (1, 1, 8), (0, 3, 8), (4, 4, 0)],
)
SLICE = (
    {"grid": bounded("clamp", 6, 5, 12), "u": ["N"], "v": ["N"]},
    {
        "p": "int32(floor(u))",
        "q": "int32(floor(v))",
        "y": mapped(
            "nc",
            ["N", 12],
            "sum(abs(a - u[n] + p[n]) * abs(b - v[n] + q[n]) * grid[p[n] + a, q[n] + b, c]"
            " for a in range(2) for b in range(2))",
        ),
    },
    {"N": 100_000},
    [(5001,), (127,), (1,), (0,)],
)
PAIRS = (
    {"x": ["N", 2], "z": ["M", 2]},
    {"y": mapped("i", "N", "sum(exp(-(x[i,0] - z[j,0])**2 - (x[i,1] - z[j,1])**2) for j in range(M))")},
    {"N": 4096, "M": 4096},
    [(333, 517), (17, 128), (1, 1), (3, 0), (0, 3)],
)
SOFTMAX = (
    {"x": ["N", "C"]},
    {"y": mapped("n", "N", "logsumexp(x[n,c] for c in range(C))")},
    {"N": 4096, "C": 1000},
    [(203, 1001), (1, 1), (0, 5)],
)
COLUMNS = (
    {"x": ["B", "N", "T"], "w": ["K", "N"]},
    {
        "h": mapped("bnt", "BNT", "tanh(x[b,n,t])"),
        "z": mapped("bkt", "BKT", "sum(w[k,n] * h[b,n,t] for n in range(N))"),
        "y": mapped("k", "K", "sum(sin(z[b,k,t]) for t in range(T) for b in range(B))"),
    },
    {"B": 8, "N": 48, "T": 2000, "K": 48},
    [(3, 47, 1001, 37), (1, 1, 1, 1), (0, 2, 3, 4)],
)
BLUR = (
    {"x": bounded("clamp", "H", "W"), "w": [5, 5]},
    {"y": mapped("ij", "HW", "sum(w[r,s] * x[i+r-2, j+s-2] for r in range(5) for s in range(5))")},
    {"H": 1024, "W": 1024},
    [(131, 203), (7, 3), (1, 1), (0, 4)],
)
PATCHES = (
    {"x": bounded("reflect", "H", "W")},
    {
        "near": mapped("ijrs", ["H", "W", 5, 5], "exp(-(x[i+r-2, j+s-2] - x[i,j])**2)"),
        "y": mapped(
            "ij",
            "HW",
            "sum(near[i,j,r,s] * x[i+r-2, j+s-2] for r in range(5) for s in range(5))"
            " / sum(near[i,j,r,s] for r in range(5) for s in range(5))",
        ),
    },
    {"H": 512, "W": 512},
    [(45, 83), (2, 3), (0, 4)],
)
RECURRENCE = (
    {"keep": ["B", "T"], "x": ["B", "T", 2]},
    {"y": mapped("bt", "BT", "x[b,t,0] * x[b,t,1] + (tanh(keep[b,t] * y[b,t-1]) if t > 0 else 0)", kind="scan")},
    {"B": 512, "T": 2048},
    [(131, 517), (16, 16), (3, 40), (1, 1), (0, 4), (4, 0)],
)
SCALED = (
    {"x": ["N", "K", "D"], "scale": ["K", "D"]},
    {"y": mapped("nk", "NK", "sum((exp(scale[k,d]) * x[n,k,d])**2 / log(2 + d) for d in range(D))")},
    {"N": 4000, "K": 25, "D": 40},
    [(101, 7, 41), (1, 1, 1), (0, 2, 3), (3, 0, 2), (3, 2, 0)],
)
MASKED = (
    {"q": ["T", "D"], "k": ["T", "D"]},
    {
        "s": mapped("ij", "TT", "sum(q[i,d] * k[j,d] / D for d in range(D)) if j <= i else -inf"),
        "y": mapped("id", "TD", "sum(exp(s[i,j]) * q[j,d] for j in range(T))"),
    },
    {"T": 512, "D": 64},
    [(301, 47), (1, 1), (0, 3)],
)
PRODUCT = (
    {"a": ["N", "K"], "b": ["M", "K"], "shift": ["K"]},
    {"y": mapped("ij", "NM", "sum((a[i,k] - shift[k]) * b[j,k] for k in range(K))")},
    {"N": 512, "M": 512, "K": 512},
    [(131, 277, 301), (2, 3, 0)],
)
OFFSETS = (
    {"x": ["N", "D"], "a": ["D", "E"], "centre": ["E"]},
    {"y": mapped("nd", "ND", "x[n,d] * sum(a[d,e] * centre[e] * x[n,d] for e in range(E))")},
    {"N": 4000, "D": 40, "E": 40},
    [(301, 7, 41), (0, 2, 3)],
)
SERIES = (
    {"x": ["N"]},
    [
        {
            "kind": "loop",
            "counter": "k",
            "steps": 40,
            "state": [{"name": "term", "init": "x", "next": "-term * x * x / ((2 * k + 2) * (2 * k + 3))"}],
            "while": "any(term * term > 1e-12)",
            "results": [{"name": "y", "of": "term", "mode": "sum"}],
        }
    ],
    {"N": 100_000},
    [(5001,), (1,), (0,)],
)
NEAREST = (
    {"x": ["N", 2], "z": ["M", 2]},
    {
        "apart": mapped("ij", "NM", "sum((x[i,d] - z[j,d])**2 for d in range(2))"),
        "y": mapped("i", "N", "min(apart[i,j] for j in range(M))"),
    },
    {"N": 4096, "M": 4096},
    [(333, 517), (1, 1)],
)
ENERGY = (
    {"x": ["N", "D"]},
    {"y": "log(sum(exp(-sum((x[i,d] - x[j,d])**2 for d in range(D)) / 3) for i in range(N) for j in range(N)))"},
    {"N": 4000, "D": 3},
    [(333, 3), (1, 1)],
)
CHOICE = (
    {"x": ["N"], "z": ["M"]},
    {
        "unused": "2 * z",
        "y": mapped("ik", ["N", 14], " else ".join(f"z[i] * x[i]**(k % 3) if k == {k}" for k in range(13)) + " else 0"),
    },
    {"N": 1000, "M": 1000},
    [(37, 40), (0, 0)],
)
WINDOW = (
    {"x": ["N", "D"], "w": ["D", "D"]},
    {"z": "tanh(x @ w) @ w", "y": "sum(z[2:-3, 1:] * z[3:-2, :-1]) + sum(tanh(x @ w.T)[:1])"},
    {"N": 300, "D": 40},
    [(41, 7), (5, 3), (6, 1)],
)
HAZARD = (
    {"x": ["N", "T"]},
    {"y": mapped("nt", "NT", "exp(-sum(x[n,s]**2 for s in range(t)))")},
    {"N": 64, "T": 500},
    [(35, 41), (1, 1), (3, 0)],
)
RING = (
    {"x": ["H", "W"]},
    {
        "y": mapped(
            "ij",
            "HW",
            "x[(i + H - 1) % H, (j + 2) % W] * x[max(i - 1, 0), min(j + 3, W - 1)] + x[clamp(i - j, 0, H - 1), j]"
            " + sum(x[i, u % W] * u for u in range(j - 1, j + 2))",
        )
    },
    {"H": 200, "W": 200},
    [(35, 41), (1, 1), (3, 0), (2, 17)],
)
MEMORY = (
    {"x": ["B", "T", "H"], "w": ["H", "H"]},
    {
        "y": mapped(
            "btj",
            "BTH",
            "tanh(x[b,t,j] + (sum(y[b,t-1,k] * w[k,j] for k in range(H)) / 9 if t > 0 else 0))",
            kind="scan",
        )
    },
    {"B": 32, "T": 50, "H": 64},
    [(19, 5, 33), (1, 1, 1), (0, 3, 2), (3, 0, 2)],
)
GROUPS = (
    {"x": ["N", "C", "W"], "g": ["C"]},
    {
        "z": "softmax(reshape(x, (N, 2, C // 2 * W)))",
        "y": "reshape(reshape(z, (N, C, W)) * g[:, None], (-1, C // 2))",
    },
    {"N": 60, "C": 16, "W": 100},
    [(9, 6, 37), (1, 2, 1)],
)
DIFFUSION = (
    {"x": ["H", "W"], "c": ["H", "W"]},
    [
        {
            "kind": "loop",
            "steps": 3,
            "state": [{"name": "y", "init": "x", "next": "y + sigmoid(c) * (roll(y, 2, 0) - roll(y, -19, 1))"}],
        }
    ],
    {"H": 100, "W": 100},
    [(5, 43), (1, 2), (3, 0)],
)
REPEATS = (
    {"x": ["N", "W"], "z": ["N", "W"]},
    {
        "u": mapped("ij", "NW", "x[i, j // 3] * z[i, j] + j % 3"),
        "y": mapped("ij", "NW", "u[i, j] / sum(u[i, k]**2 * x[i, k // (W // 4 + 1)]**2 for k in range(W))"),
    },
    {"N": 100, "W": 300},
    [(7, 200), (2, 6), (1, 2)],
)
FILTERS = (
    {"x": {"shape": ["B", "C", "H", "H"], "boundary": "zero"}, "w": ["K", "C", 3, 3]},
    {
        "z": mapped(
            "bkij",
            "BKHH",
            "sum(x[b,c,i+r-1,j+s-1] * w[k,c,r,s] for c in range(C) for r in range(3) for s in range(3))",
        ),
        "y": "sum(tanh(z / 9))",
    },
    {"B": 8, "C": 64, "H": 14, "K": 64},
    [(5, 35, 6, 67), (1, 1, 1, 1)],
)
PLANES = (
    {"g": bounded("clamp", "C", "H"), "p": ["N"]},
    {"y": mapped("nc", "NC", "g[c, int32(floor(4 * p[n]))] * p[n]")},
    {"C": 16, "H": 20, "N": 5000},
    [(19, 7, 3000), (1, 1, 1), (3, 2, 0)],
)
JOINED = (
    {"a": ["N", "K"], "b": ["N", "M"]},
    {"y": "tanh(concatenate([a, a * a, b], axis=1))"},
    {"N": 1000, "K": 40, "M": 100},
    [(31, 37, 50), (3, 1, 70), (3, 70, 0), (2, 0, 3), (0, 5, 5)],
)
PROGRAMS = {
    "warp": (WARP, "span_copies take_turns use_threads fuse_rows make_kernels vectorise"),
    "slice": (SLICE, "lift_uniform unroll_reductions"),
    "pairs": (PAIRS, "narrow_sums hoist_signs merge_nests widen_sums promote_sums"),
    "softmax": (SOFTMAX, "share_values drop_fills distribute inline assemble"),
    "blur": (BLUR, "jam_loops pad_boundaries scatter_to_gather"),
    "patches": (PATCHES, "lay_out"),
    "planes": (PLANES, "lay_out"),
    "recurrence": (RECURRENCE, "stage_rows share_conditions simplify"),
    "groups": (GROUPS, "collapse_loops"),
    "repeats": (REPEATS, "split_loops"),
    "joined": (JOINED, "split_loops"),
    "filters": (FILTERS, "transpose_operands"),
    "diffusion": (DIFFUSION, "name_invariants"),
    "columns": (COLUMNS, "order_loops"),
    "scaled": (SCALED, "tabulate drop_copies"),
    "masked": (MASKED, "spread_masks normalise_contractions"),
    "hazard": (HAZARD, "reindex_sums"),
    "ring": (RING, "respell"),
    "memory": (MEMORY, "distribute"),
    "window": (WINDOW, "crop"),
    "product": (PRODUCT, "pack_factors pack_panels"),
    "offsets": (OFFSETS, "sum_factors_first"),
    "series": (SERIES, "sink_loops guess_steps shorten_recurrences merge_replays forward_scalars"),
    "nearest": (NEAREST, "inline_picks"),
    "energy": (ENERGY, "recompute_pairs use_reciprocals"),
    "choice": (CHOICE, "cut_deep_choices multiply_out_powers hoist_checks remove_dead_code"),
}
SPECIALISED = "warp", "ring", "masked", "product"
# What the programs were sized for. With other vectors the cost model may rightly prefer other plans.
MACHINE = Machine(vector_bytes=64, registers=32, cheap_masks=True, cache_bytes=2**20, cores=2, reruns=True)


def test_every_switch_has_a_program():
    assert sorted({name for _, names in PROGRAMS.values() for name in names.split()}) == OPTIONAL


@pytest.mark.parametrize("name", PROGRAMS)
def test_each_switch_acts(name):
    (inputs, stages, estimates, _), switches = PROGRAMS[name]
    built = compiler(inputs, stages, ["y"], estimates=estimates)

    def scheduled(*without):
        setting = replace(built.setting, machine=MACHINE, without=frozenset(without), may_assume=True)
        derived = built.derived(
            Variant(tuple(inputs), ("y",)), replace(setting, observer=lambda step, *_: acted.add(step))
        )
        return with_deep_stack(lambda: show(built.target.schedule(*derived)))

    acted = set()
    usual = scheduled()
    assert [switch for switch in switches.split() if switch not in set(acted) and scheduled(switch) == usual] == []


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_passes_change_no_result(name):
    inputs, stages, estimates, trials = PROGRAMS[name][0]
    source = pipeline(inputs, stages, ["y"], estimates=estimates)
    general, bare = (compiled_without(source, names, specialise=False) for names in ([], OPTIONAL))
    random = np.random.default_rng(0)
    for trial in trials:
        sizes = dict(zip(estimates, trial, strict=True))
        arrays = {
            spec["name"]: random.normal(size=[sizes.get(extent, extent) for extent in spec["shape"]])
            for spec in source["inputs"]
        }
        seed = {"y": random.normal(size=bare.forward(arrays).outputs["y"].shape)}
        wanted = bare.gradient(arrays, seed)
        # The first trial is large enough to get code for its own sizes.
        for program in [general, compiled_without(source)][: 1 + (trial is trials[0] and name in SPECIALISED)]:
            result = program.gradient(arrays, seed)
            for key, array in (wanted.outputs | wanted.gradients).items():
                margin = 1e-4 * np.abs(array).max(initial=0.01)
                actual = (result.outputs | result.gradients)[key]
                np.testing.assert_allclose(actual, array, 0, margin, False, f"{key} {trial}")


@pytest.mark.parametrize("boundary", ["zero", "clamp", "wrap"])
def test_a_stencil_is_right_at_every_width_around_its_interior(boundary):
    stencil = mapped("ij", "HW", "x[i, j-17] + 2 * x[i, j+1] + 4 * x[i-1, j] + (8 if j == W // 2 else 0)")
    program = compiled_without(pipeline({"x": bounded(boundary, "H", "W")}, {"y": stencil}, estimates={"W": 4096}))
    mode = {"zero": "constant", "clamp": "edge", "wrap": "wrap"}[boundary]
    for width in range(1, 150):
        x = np.random.default_rng(width).integers(-9, 9, (3, width))
        padded = np.pad(x, ((1, 0), (17, 1)), mode)
        expected = (
            padded[1:, :width] + 2 * padded[1:, 18:] + 4 * padded[:-1, 17:-1] + 8 * (np.arange(width) == width // 2)
        )
        np.testing.assert_array_equal(program.forward({"x": x}).outputs["y"], expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_transpose_in_square_tiles(dtype):
    source = pipeline(
        {"x": ["H", "W"]}, {"y": mapped("ji", "WH", "x[i,j]")}, dtype=dtype, estimates={"H": 999, "W": 999}
    )
    program = compiled_without(source)
    for shape in (16, 16), (67, 49), (5, 100), (100, 5), (0, 20):
        x = np.arange(np.prod(shape)).reshape(shape)
        result = program.gradient({"x": x}, {"y": -x.T})
        np.testing.assert_array_equal(result.outputs["y"], x.T)
        np.testing.assert_array_equal(result.gradients["x"], -x)


@pytest.mark.parametrize("width", [1024, 1001])
def test_a_result_that_is_written_past_the_cache(width):
    program = compiled_without(pipeline({"x": ["H", "W"], "z": ["W"]}, {"y": "2 * x + z"}, estimates={"W": 1024}))
    machine = host().machine
    rows = max(machine.cache_bytes * machine.cores, 2**22) // 3000
    x = np.random.default_rng(0).integers(-9, 9, (rows, width)).astype(np.float32)
    result = program.gradient({"x": x, "z": x[0]}, {"y": x})
    np.testing.assert_array_equal(result.outputs["y"], 2 * x + x[0])
    np.testing.assert_array_equal(result.gradients["x"], 2 * x)


@pytest.mark.parametrize("columns", [32, 5, 0])
def test_a_sparse_matrix_times_a_dense_one(columns):
    indices = {"start": {"shape": ["R + 1"], "dtype": "int32"}, "at": {"shape": ["E"], "dtype": "int32"}}
    product = mapped("rk", "RK", "sum(v[e] * x[at[e], k] for e in range(start[r], start[r+1]))")
    estimates = {"R": 20_000, "E": 400_000, "K": 32}
    program = compiled_without(pipeline(indices | {"v": ["E"], "x": ["R", "K"]}, {"y": product}, estimates=estimates))
    random = np.random.default_rng(0)
    row, at = np.sort(random.integers(900, size=9000)), random.integers(900, size=9000)
    v, x, seed = (random.integers(-3, 4, shape) for shape in (9000, (900, columns), (900, columns)))
    matrix = np.zeros((900, 900))
    np.add.at(matrix, (row, at), v)
    result = program.gradient({"start": np.searchsorted(row, range(901)), "at": at, "v": v, "x": x}, {"y": seed})
    np.testing.assert_array_equal(result.outputs["y"], matrix @ x)
    np.testing.assert_array_equal(result.gradients["x"], matrix.T @ seed)
    np.testing.assert_array_equal(result.gradients["v"], (seed[row] * x[at]).sum(1))


@pytest.mark.parametrize(
    "expr",
    [
        "sum(abs(w[k] - exp(x[i,0] * x[j,1])) for i in range(N) for j in range(N))",
        "sum(abs(w[k] - exp(-0.1 * n)) for n in range(N * N)) if w[k] < 0 else 0",
    ],
)
def test_a_table_is_no_larger_than_the_data(expr):
    source = pipeline({"x": ["N", 2], "w": ["K"]}, {"y": mapped("k", "K", expr)}, estimates={"N": 2000, "K": 999})
    release_idle()
    result = compiled_without(source, max_memory_bytes=2**23).forward({"x": np.zeros((2000, 2)), "w": [1, 1]})
    np.testing.assert_array_equal(result.outputs["y"], [0, 0])


def test_a_scatter_whose_subscript_shares_a_dear_value():
    dear = "erf(sin(tanh(cos(lgamma(1 + share[i,c]))))) * erfc(atan(share[i,c]))"
    counts = {"kind": "scatter", "shape": ["N"], "over": ["i in range(N)", "c in range(C)"]}
    stages = {
        "total": mapped("i", "N", "sum(exp(x[i,c]) for c in range(C))"),
        "share": mapped("ic", "NC", "exp(x[i,c]) / total[i]"),
        "y": counts | {"at": ["int64(exp(x[i,c])) % N"], "expr": dear},
    }
    source = pipeline({"x": ["N", "C"]}, stages, ["share", "y"], estimates={"N": 10**6, "C": 1000})
    x = np.random.default_rng(0).normal(size=(300, 200))
    result = compiled_without(source).forward({"x": x})
    np.testing.assert_allclose(result.outputs["share"], np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)


def test_narrow_sums_whose_subscripts_overlap():
    stage = mapped("jic", ["K", "M", 6], "tanh(x[i+1,c] * z[j,i,c] - x[i,c])")
    source = pipeline({"x": ["N", 6], "z": ["K", "M", 6]}, {"y": stage}, estimates={"N": 400, "K": 100_000, "M": 100})
    random = np.random.default_rng(0)
    arrays, seed = {"x": random.normal(size=(30, 6)), "z": random.normal(size=(300, 20, 6))}, np.ones((300, 20, 6))
    result, wanted = (compiled_without(source, names).gradient(arrays, {"y": seed}) for names in ([], OPTIONAL))
    np.testing.assert_allclose(result.gradients["x"], wanted.gradients["x"], atol=1e-3)
