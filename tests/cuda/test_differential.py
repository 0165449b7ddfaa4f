"""Drawn pipelines give the CPU's results, warnings and errors."""

import pytest
from hypothesis import given, settings
from pipelines.properties import is_differentiable
from pipelines.strategies import LARGE, cases
from programs import OPTIONAL

from . import devices
from .devices import target_for

TINY = [5, 2, 3, 4, 7, 9, 17, 1, 0], 100


def differentiable(scale=TINY, **options):
    return cases(scale=scale, **options).filter(is_differentiable)


@settings(max_examples=6)
@given(case=cases(may_fail=True, scale=TINY))
def test_forward(target, case):
    devices.forward_agrees(case, target)


@settings(max_examples=4)
@given(case=differentiable())
def test_gradient(target, case):
    devices.gradient_agrees(case, target)


@settings(max_examples=2)
@given(case=differentiable())
def test_gradient_of_nests_as_they_were_written(target, case):
    devices.gradient_agrees(case, target, without=OPTIONAL, tape_bytes=8)


@settings(max_examples=2)
@given(case=differentiable())
def test_hvp(target, case):
    devices.hvp_agrees(case, target)


@settings(max_examples=2)
@given(case=differentiable(fixed_shapes=True))
def test_batch(target, case):
    devices.batch_agrees(case, target)


@settings(max_examples=2)
@given(case=differentiable())
def test_gradient_in_numbas_simulator(case):
    devices.gradient_agrees(case, target_for("simulator"))


@pytest.mark.gpu
@pytest.mark.parametrize("agrees", [devices.gradient_agrees, devices.hvp_agrees, devices.batch_agrees])
def test_many_pipelines_at_sizes_that_fill_a_gpu(agrees):
    gpu = target_for("gpu")

    @settings(max_examples=40)
    @given(case=differentiable(LARGE, floats=["float64"], fixed_shapes=True))
    def check(case):
        agrees(case, gpu)

    check()
