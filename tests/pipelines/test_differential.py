"""The compiler against the interpreter, against finite differences, and against itself, on drawn pipelines."""

from hypothesis import Phase, given, settings
from pipelines import properties
from pipelines.strategies import LARGE, cases
from programs import OPTIONAL

PRECISE = ["float64"]


def examples(number):
    """Every example is a compile, so shrinking one would take many minutes. The first is always the simplest."""
    return settings(max_examples=1 + number, phases=[Phase.generate])


def differentiable(**options):
    return cases(**options).filter(properties.is_differentiable)


@examples(30)
@given(cases())
def test_forward_agrees_with_the_interpreter(case):
    properties.forward_agrees_with_the_interpreter(case)


@examples(15)
@given(cases(may_fail=True))
def test_errors_agree_with_the_interpreter(case):
    properties.forward_agrees_with_the_interpreter(case)


@examples(10)
@given(differentiable(floats=PRECISE))
def test_gradient_agrees_with_differences(case):
    properties.gradient_agrees_with_differences(case)


@examples(8)
@given(differentiable())
def test_gradient_is_the_transpose_of_jvp(case):
    properties.gradient_is_the_transpose_of_jvp(case)


@examples(5)
@given(differentiable(floats=PRECISE))
def test_hvp_is_symmetric_and_agrees_with_differences(case):
    properties.hvp_is_symmetric_and_agrees_with_differences(case)


@examples(4)
@given(differentiable(floats=PRECISE))
def test_hessians_and_jacobians_hold_the_products(case):
    properties.matrices_hold_the_products(case)


@examples(4)
@given(differentiable(fixed_shapes=True))
def test_a_batch_equals_its_items(case):
    properties.batch_equals_its_items(case)


@examples(3)
@given(differentiable(floats=PRECISE).filter(lambda case: "steps" in str(case.pipeline)))
def test_checkpoints_change_nothing(case):
    properties.gradient_is_unchanged(case, tape_bytes=8)


@examples(5)
@given(differentiable(floats=PRECISE, scale=LARGE))
def test_the_passes_change_nothing_at_sizes_that_use_tiles_and_threads(case):
    properties.gradient_is_unchanged(case, without=OPTIONAL)
