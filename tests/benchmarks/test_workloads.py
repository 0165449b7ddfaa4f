import numpy as np
import pytest
from benchmarks.race.contestants import CONTESTANTS, agree
from benchmarks.race.drafts import DRAFTS, FRESH
from benchmarks.race.workloads import WORKLOADS


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_pipeline_agrees_with_its_jax_form(name):
    workload = WORKLOADS[name]
    inputs, cotangents = workload.draw(scale=0.03)
    reference = CONTESTANTS["jax"](workload, inputs, cotangents)()
    assert all(np.any(array) for array in reference)
    assert agree(CONTESTANTS["gradpipe"](workload, inputs, cotangents)(), reference)


@pytest.mark.parametrize("name", FRESH)
def test_a_draft_agrees_with_jax_at_its_full_size(name):
    draft = DRAFTS[name]
    inputs, cotangents = draft.draw()
    assert agree(*(CONTESTANTS[contestant](draft, inputs, cotangents)() for contestant in ("gradpipe", "jax")))


@pytest.mark.parametrize("wrong", [np.full(3, 1 + 1e-7), np.full(3, np.nan), np.ones(1), np.ones(3, np.float32)])
def test_a_wrong_value_shape_or_type_disagrees(wrong):
    assert agree([np.full(3, 1 + 1e-12)], [np.ones(3)])
    assert not agree([wrong], [np.ones(3)])
