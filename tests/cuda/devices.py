"""The devices that the tests run on, and a pipeline on one beside the same on the CPU."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pytest
from pipelines.properties import assert_close, directions

from gradpipe import Error
from gradpipe.cuda.geometry import HARDWARE, SIMULATED, Geometry
from gradpipe.cuda.simulator import Simulator
from gradpipe.language.models import parse_pipeline
from gradpipe.runtime import targets
from gradpipe.runtime.compiled import CompiledPipeline
from gradpipe.runtime.compiler import Compiler
from gradpipe.runtime.device import CudaTarget
from gradpipe.settings import EngineSettings

from .strict import Strict

# Several teams to a block, and tiles that small tensors overflow.
MEDIUM = Geometry(block=16, warp=4, short=2, grain=2, tile=2, depth=4, run=8, scratch_bytes=4096)


def strict(geometry=MEDIUM, blocks=3, **options):
    return CudaTarget(Strict(geometry, blocks, **options))


@cache
def target_for(name):
    if name == "gpu":
        found = targets.cuda()
        if isinstance(found, str) or found.device == "simulator":
            pytest.skip("needs a GPU")
        return found
    if name == "simulator":
        return CudaTarget(Simulator())
    return strict({"small": SIMULATED, "medium": MEDIUM, "full": HARDWARE}[name])


def compiled(document, target=None, without=(), **settings):
    """For the CPU, if no target is given. It builds no variant until one is called."""
    pipeline = parse_pipeline(document)
    with patch.object(targets, "cuda", lambda: target):
        compiler = Compiler(pipeline, "cuda" if target else "cpu", EngineSettings(**settings), frozenset(without))
    return CompiledPipeline(pipeline, compiler)


def assert_agree(case, target, call, **options):
    """`call` gives the same results, warnings or error on the target as on the CPU."""
    on_cpu, on_device = compiled(case.pipeline, **options), compiled(case.pipeline, target, **options)
    try:
        expected = call(on_cpu)
    except Error as error:
        with pytest.raises(Error) as caught:
            call(on_device)
        assert (caught.value.code, caught.value.pointer) == (error.code, error.pointer)
        return
    actual = call(on_device)
    for field in ("outputs", "gradients", "tangents", "products", "jacobians", "hessians"):
        assert_close(case, getattr(actual, field), getattr(expected, field))
    assert actual.warnings == expected.warnings


def cotangents_for(case):
    program = compiled(case.pipeline)
    cotangents = directions(program.forward(case.inputs).outputs, case.seed + 1)
    return None if list(cotangents) == ["loss"] else cotangents


def forward_agrees(case, target):
    assert_agree(case, target, lambda program: program.forward(case.inputs))


def gradient_agrees(case, target, **options):
    cotangents = cotangents_for(case)
    assert_agree(case, target, lambda program: program.gradient(case.inputs, cotangents), **options)


def hvp_agrees(case, target):
    tangents, cotangents = directions(case.inputs, case.seed), cotangents_for(case)
    assert_agree(case, target, lambda program: program.hvp(case.inputs, tangents, cotangents))


def batch_agrees(case, target):
    name, cotangents = compiled(case.pipeline).wrt[0], cotangents_for(case)
    items = [directions({name: case.inputs[name]}, case.seed + k)[name] for k in range(5)]
    inputs = case.inputs | {name: np.stack(items)}
    stacked = cotangents and {output: np.stack([value] * len(items)) for output, value in cotangents.items()}
    assert_agree(case, target, lambda program: program.gradient(inputs, stacked, batch=[name]))
