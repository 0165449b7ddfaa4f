"""Kernels compile for sm_90, with no driver. The simulators know nothing of numba's types or of a GPU's limits."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from language.harness import pipeline
from pipelines.test_edge_values import EITHER, ON_FLOATS, ON_INTEGERS

from gradpipe.cuda import primitives
from gradpipe.cuda.geometry import HARDWARE
from gradpipe.cuda.kernels import Kernel
from gradpipe.cuda.plan import print_plan
from gradpipe.ir.dtypes import FLOATS
from gradpipe.runtime.compiler import with_deep_stack
from gradpipe.runtime.variants import Variant

from .devices import compiled, strict
from .test_mapping import REGULAR

assembler = pytest.importorskip("gradpipe.cuda.assembler", reason="needs gradpipe[cuda]", exc_type=ImportError)

SM_90 = 9, 0
ROOT = Path(__file__).parents[2]
DOCUMENTS = sorted([*ROOT.glob("examples/pipelines/*.json"), *ROOT.glob("benchmarks/*/pipelines/*.json")])


def ptx_of(document, variant=None, careful=False):
    """By default, of the gradient, whose kernels include the forward pass."""
    program = compiled(document, strict(HARDWARE))

    def build():
        scheduled = program._compiler.scheduled(variant or program._usual_variants()["gradient"][-1])
        return [assembler.to_ptx(kernel, SM_90) for kernel in print_plan(scheduled, HARDWARE, careful).kernels]

    return with_deep_stack(build)


def assemble(texts):
    assert texts
    for ptx in texts:
        assert ".target sm_90" in ptx
        assert assembler.to_cubin(ptx, SM_90).startswith(b"\x7fELF")


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_every_example_and_benchmark(path):
    texts = ptx_of(json.loads(path.read_text()))
    assemble([max(texts, key=len)])
    for ptx in texts:
        # The driver is handed 8 bytes for each parameter.
        (parameters,) = re.findall(r"\.entry kernel\(([^)]*)\)", ptx)
        assert set(re.findall(r"\.param \.(\w+)", parameters)) == {"u64"}


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
def test_every_operator_on_integers_and_every_cast(dtype):
    texts = EITHER + {"bool": ["a & ~b"], "float32": ON_FLOATS}.get(dtype, ON_INTEGERS)
    values = {"a": np.ones(3, dtype), "b": np.ones(3, dtype)}
    stages = [{"name": f"y{k}", "expr": text} for k, text in enumerate(texts)]
    assemble(ptx_of(pipeline(stages, values, outputs=[stage["name"] for stage in stages]), Variant()))


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_function_keeps_to_its_type(dtype):
    # Not sin, cos, tan or digamma, whose slow paths in libdevice use doubles.
    unary = (
        "exp expm1 log log1p log2 sqrt asin acos atan sinh cosh tanh erf erfc erfinv log_ndtr lgamma sigmoid softplus"
    )
    terms = [f"{name}(x)" for name in (*unary.split(), "floor", "ceil", "round")]
    terms += ["atan2(x, 2)", "x ** x", "x % 3", "logaddexp(x, 1)", "normal(1, int64(x))", "x / 3 + 0.1"]
    texts = ptx_of(pipeline(" + ".join(terms), {"x": np.ones(3, dtype)}), Variant(), careful=True)
    assemble(texts)
    other = "f64" if dtype == "float32" else "f32"
    arithmetic = re.findall(r"\b(?:add|sub|mul|fma|div)\.[\w.]*(f32|f64)", max(texts, key=len))
    assert arithmetic.count(other) < (1 if dtype == "float32" else len(arithmetic) / 10)


def test_teams_that_loop_for_different_numbers_of_steps():
    ptx = "".join(texts := ptx_of(REGULAR["loop"].pipeline, Variant(("x",), ("y",), batch=("x",))))
    assemble(texts)
    assert "bar.red.or" in ptx and "ld.volatile" in ptx


def test_every_atomic():
    dtypes = "int32", "uint32", "int64", *FLOATS
    lines = [f"    atomic_{op}({dtype}s, 1, {dtype}(2))\n" for op in primitives.COMBINERS for dtype in dtypes]
    kernel = Kernel(f"def kernel({', '.join(f'{dtype}s' for dtype in dtypes)}):\n{''.join(lines)}", dtypes, 1)
    ptx = assembler.to_ptx(kernel, SM_90)
    assemble([ptx])
    found = set(re.findall(r"\b(?:atom|red)\.(?:global\.)?(\w+\.\w+)", ptx))
    assert found >= {"add.f32", "add.f64", "add.u64", "min.s32", "max.u32", "max.s64", "cas.b32", "cas.b64"}


def test_a_device_and_the_simulator_have_the_same_primitives():
    assert set(assembler.NAMESPACE) == {"cuda", *primitives.namespace()}
