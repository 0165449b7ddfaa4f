import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from gradpipe import Error, wire

quick = settings(derandomize=True, deadline=None, max_examples=100, database=None)
shapes = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
arrays = hnp.arrays(st.sampled_from([dtype for dtype, tag in wire.TAGS.items() if tag != "C128"]), shapes)
files = st.dictionaries(st.sampled_from(["x", "inputs/é", "metadata", "a b"]), arrays)


def file_of(header, data=b""):
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def assert_same(got, want):
    assert {name: (a.dtype, a.shape, a.tobytes()) for name, a in got.items()} == {
        name: (a.dtype, a.shape, a.tobytes()) for name, a in want.items()
    }


@quick
@given(files)
def test_agrees_with_the_safetensors_library_both_ways(tensors):
    assert_same(safetensors.numpy.load(b"".join(wire.encode(tensors, {"k": "v"}))), tensors)
    contents = wire.decode(safetensors.numpy.save(tensors, {"k": "v"}))
    assert_same(contents.tensors, tensors)
    assert contents.metadata == {"k": "v"}


def test_neither_direction_copies():
    x = np.arange(100.0)
    pieces = wire.encode({"flag": np.ones(3, bool), "x": x})
    assert np.shares_memory(np.asarray(pieces[1]), x)
    file = b"".join(pieces)
    assert np.shares_memory(wire.decode(file).tensors["x"], np.frombuffer(file, np.uint8))


def test_strided_and_big_endian_arrays_keep_their_values():
    x = np.arange(6, dtype=">f8").reshape(2, 3).T
    assert wire.decode(b"".join(wire.encode({"x": x}))).tensors["x"].tolist() == x.tolist()


def entry(dtype="F32", shape=(1,), offsets=(0, 4)):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (b"", "too few"),
        (b"\xff" * 16, "too few"),
        (file_of([]), "header"),
        (file_of({"x": entry("BF16")}, bytes(4)), "/x/dtype"),
        (file_of({"x": entry(shape=[2**40])}, bytes(4)), "disagree"),
        (file_of({"x": entry(shape=[2**38], offsets=[0, 2**40])}, bytes(4)), "add up"),
        (file_of({"x": entry(), "y": entry()}, bytes(4)), "doesn't start"),
        (file_of({"x": entry(shape=[0, 2**62, 2**70], offsets=[0, 0])}), "too large"),
        (file_of({"x": entry("BOOL", [4])}, b"\0\1\2\0"), "neither 0 nor 1"),
    ],
)
def test_a_lying_header_is_refused_with_its_cause(file, cause):
    with pytest.raises(Error, match=cause):
        wire.decode(file)


@settings(quick, max_examples=400)
@given(files, st.lists(st.tuples(st.integers(0), st.sampled_from(b'0129-[]{}",e\0\xff')), max_size=3))
def test_a_damaged_file_gives_tensors_or_an_error(tensors, edits):
    file = bytearray(b"".join(wire.encode(tensors)))
    for position, byte in edits:
        file[position % len(file)] = byte
    try:
        decoded = wire.decode(file).tensors
    except Error as error:
        assert error.code == "invalid_request"
    else:
        assert sum(array.nbytes for array in decoded.values()) <= len(file)
