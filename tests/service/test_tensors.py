import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from service.samples import problem

from gradpipe import Error
from gradpipe.dtypes import as_real
from gradpipe_service import json_tensors
from gradpipe_service.schemas.tensors import Tensor

arrays = hnp.arrays(st.sampled_from(list(json_tensors.DTYPE_NAMES)), hnp.array_shapes(min_dims=0, min_side=0))


def encoded(array, encoding):
    return json.loads(b"".join(json_tensors.encode(array, encoding)), parse_constant=pytest.fail)


def decoded(**fields):
    return json_tensors.decode(Tensor(**fields), "/x")


@given(arrays, st.sampled_from(["auto", "data", "base64"]))
def test_every_number_survives_the_round_trip(array, encoding):
    back = decoded(**encoded(array, encoding))
    np.testing.assert_array_equal(back, array, strict=True)
    assert (np.signbit(as_real(back)) == np.signbit(as_real(array)))[as_real(array) == 0].all()


@pytest.mark.parametrize("encoding", ["data", "base64"])
def test_a_tensor_of_several_pieces(encoding):
    array = np.arange(2 * json_tensors.PIECE_ELEMENTS + 1).astype(np.uint8)
    np.testing.assert_array_equal(decoded(**encoded(array, encoding)), array, strict=True)


@pytest.mark.parametrize(
    ("values", "field"),
    [([2**53, -(2**53)], "data"), ([2**53 + 1], "base64"), ([-(2**63)], "base64"), ([np.inf], "base64")],
)
def test_auto_uses_base64_for_what_some_clients_cannot_read(values, field):
    assert field in encoded(np.array(values), "auto")


def test_bools_travel_as_numbers():
    assert b"[1,0]" in b"".join(json_tensors.encode(np.array([True, False])))


def test_a_float_beside_a_large_integer_does_not_round_it():
    assert decoded(dtype="int64", data=[2**62 + 1, 1.0]).tolist() == [2**62 + 1, 1]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dtype": "uint8", "data": [1, 300]}, "300 at flat position 1"),
        ({"dtype": "uint8", "data": [2.5]}, "2.5 at"),
        ({"dtype": "bool", "data": [2]}, "bool cannot hold"),
        ({"dtype": "bool", "base64": "Ag=="}, "bool cannot hold"),
        ({"dtype": "int32", "data": ["NaN"]}, "nan at"),
        ({"dtype": "int64", "data": [2**63]}, "int64 cannot hold"),
        ({"dtype": "int64", "data": [-(2**63) - 1]}, "int64 cannot hold"),
        ({"data": [10**400]}, "too large"),
        ({"data": ["1.5"]}, 'holds "1.5"'),
        ({"data": [1, None]}, "holds null"),
        ({"data": [[1], 2]}, "ragged"),
        ({"data": [[1, 2, 3], [4, 5, 6]], "shape": [3, 2]}, "nested lists"),
        ({"data": [1, 2, 3], "shape": [2]}, "3 elements"),
        ({"data": [], "shape": [0, 2**70]}, "don't fit"),
        ({"dtype": "float32", "base64": "AAAA"}, "3 bytes"),
        ({"dtype": "float32", "base64": "é"}, "not standard base64"),
        ({"base64": "AAAA"}, "needs a dtype"),
    ],
)
def test_a_bad_tensor_is_refused_with_its_cause(fields, cause):
    with pytest.raises(Error, match=cause):
        decoded(**fields)


def test_a_tensor_is_kept_until_it_is_deleted(client):
    tensor = {"dtype": "int16", "shape": [2, 2], "data": [1, -2, 3, 4]}
    stored = client.post("/v1/tensors", json=tensor).json()
    assert stored == {"ref": stored["ref"], "dtype": "int16", "shape": [2, 2]}
    path = f"/v1/tensors/{stored['ref']}"
    assert client.get(path).json() == tensor
    assert client.post("/v1/tensors", json=client.get(f"{path}?encoding=base64").json()).json() == stored
    assert client.post("/v1/tensors", json=tensor | {"shape": [4]}).json()["ref"] != stored["ref"]
    assert client.delete(path).status_code == 204
    assert problem(client.get(path)) == problem(client.delete(path)) == (404, "not_found")


def test_pages_cover_every_tensor_once(client):
    refs = {client.post("/v1/tensors", json=[n]).json()["ref"] for n in range(5)}
    listed, query = [], {"limit": 2}
    while "next_cursor" in (page := client.get("/v1/tensors", params=query).json()):
        assert len(page["items"]) == 2
        listed += page["items"]
        query["cursor"] = page["next_cursor"]
    assert listed + page["items"] == client.get("/v1/tensors?limit=1000").json()["items"]
    assert refs <= {item["ref"] for item in listed + page["items"]}
