import pytest

from gradpipe import Error, Pipeline
from gradpipe.results import TensorSpec
from gradpipe.shapes import Sizes, UnknownSizeError

PIPELINE = Pipeline(inputs=[{"name": "stride", "dtype": "int64", "default": 2}], stages=[], outputs=["stride"])


def shape(*entries, **given):
    return Sizes(PIPELINE, given).shape(TensorSpec("y", "float32", list(entries)))


def test_size_expressions_follow_the_language():
    assert shape("(N - 9) // stride % 5", "max(N, 7)", "N if N < 3 or N == 4 else 0", "1 << N", N=4) == (2, 7, 4, 16)


def test_a_value_that_is_not_at_hand_hides_the_default():
    with pytest.raises(UnknownSizeError, match="stride"):
        shape("stride + 1", stride=None)


@pytest.mark.parametrize("entry", ["N - 5", "1 // (N - 4)", "N ** 999999999999", "N ** -1"])
def test_an_impossible_extent_is_a_mismatch(entry):
    with pytest.raises(Error, match="no valid shape"):
        shape(entry, N=4)
