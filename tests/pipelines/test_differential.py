"""The compiler against the interpreter, against finite differences, and against itself, on drawn pipelines."""

import pytest
from hypothesis import given, settings
from pipelines import properties
from pipelines.strategies import LARGE, cases

from gradpipe.schedule.passes import OPTIONAL

PRECISE = ["float64"]


def differentiable(**options):
    return cases(**options).filter(properties.is_differentiable)


@settings(max_examples=50)
@given(cases())
def test_forward_agrees_with_the_interpreter(case):
    properties.forward_agrees_with_the_interpreter(case)


@settings(max_examples=25)
@given(cases(may_fail=True))
def test_errors_agree_with_the_interpreter(case):
    properties.forward_agrees_with_the_interpreter(case)


@settings(max_examples=15)
@given(differentiable(floats=PRECISE))
def test_gradient_agrees_with_differences(case):
    properties.gradient_agrees_with_differences(case)


@settings(max_examples=12)
@given(differentiable())
def test_gradient_is_the_transpose_of_jvp(case):
    properties.gradient_is_the_transpose_of_jvp(case)


@settings(max_examples=8)
@given(differentiable(floats=PRECISE))
def test_hvp_is_symmetric_and_agrees_with_differences(case):
    properties.hvp_is_symmetric_and_agrees_with_differences(case)


@settings(max_examples=6)
@given(differentiable(floats=PRECISE))
def test_hessians_and_jacobians_hold_the_products(case):
    properties.matrices_hold_the_products(case)


@settings(max_examples=6)
@given(differentiable(fixed_shapes=True))
def test_a_batch_equals_its_items(case):
    properties.batch_equals_its_items(case)


@settings(max_examples=5)
@given(differentiable(floats=PRECISE).filter(lambda case: "steps" in str(case.pipeline)))
def test_checkpoints_change_nothing(case):
    properties.gradient_is_unchanged(case, tape_bytes=8)


@pytest.mark.parametrize("name", sorted(OPTIONAL))
@settings(max_examples=2)
@given(case=differentiable())
def test_a_pass_changes_nothing(name, case):
    properties.gradient_is_unchanged(case, without=[name])


@settings(max_examples=8)
@given(differentiable(floats=PRECISE, scale=LARGE))
def test_the_passes_change_nothing_at_sizes_that_use_tiles_and_threads(case):
    properties.gradient_is_unchanged(case, without=OPTIONAL)
