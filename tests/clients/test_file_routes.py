import io

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image

from gradpipe.files import write_tensor


@pytest.mark.parametrize("shape", ["shape=2,3", "shape=2&shape=3"])
def test_a_text_file_comes_back_in_every_format(server, shape):
    stored = server.client.post(f"/v1/tensors/file?dtype=uint8&order=F&{shape}", content="1 4 2 5 3 6").json()
    assert (stored["dtype"], stored["shape"]) == ("uint8", [2, 3])

    def download(**query):
        return server.client.get(f"/v1/tensors/{stored['ref']}/file", params=query).content

    expected = np.array([[1, 2, 3], [4, 5, 6]], "uint8")
    np.testing.assert_array_equal(np.load(io.BytesIO(download())), expected, strict=True)
    np.testing.assert_array_equal(safetensors.numpy.load(download(format="safetensors"))["tensor"], expected)
    np.testing.assert_array_equal(Image.open(io.BytesIO(download(format="png"))), expected)
    assert download(format="csv") == b"1,2,3\n4,5,6\n"
    assert download(format="text", order="F") == b"1 4\n2 5\n3 6\n"


def test_a_large_file_and_a_scalar_are_stored(server):
    stored = server.client.post("/v1/tensors/file", content=write_tensor(np.zeros((300, 300)))).json()
    assert stored["shape"] == [300, 300]
    assert server.client.post("/v1/tensors/file?shape=", content="7").json()["shape"] == []


@pytest.mark.parametrize(
    ("request_", "status", "message"),
    [
        ({"content": "1,2\n3\n"}, 422, "Line 2"),
        ({"content": "1", "params": {"format": "xlsx"}}, 422, "/format"),
        ({"content": "1", "params": {"shape": "a"}}, 422, "/shape"),
        ({"files": {"file": b"1"}}, 422, "--data-binary"),
        ({"content": write_tensor(np.zeros((10, 11)), "png")}, 413, "GRADPIPE_MAX_IMAGE_PIXELS is 100"),
    ],
)
def test_a_bad_upload_says_why(keyed_server, request_, status, message):
    reply = keyed_server.client.post("/v1/tensors/file", **request_)
    assert reply.status_code == status
    assert message in reply.json()["detail"]


def test_a_table_is_stored_by_column(server):
    file = "site,Dose\nb,1.5\na,NA\n"
    table = server.client.post("/v1/tensors/table", content=file).json()
    assert (table["labels"], len(table["warnings"])) == ({"site": ["a", "b"]}, 1)
    assert server.client.get(f"/v1/tensors/{table['tensors']['site']['ref']}").json()["data"] == [1, 0]
    chosen = server.client.post("/v1/tensors/table?columns=dose", content=file).json()
    assert chosen["tensors"] == {"dose": table["tensors"]["Dose"]}
    assert server.client.post("/v1/tensors/table?columns=day", content=file).json()["pointer"] == "/columns"
    assert "missing" in server.client.post("/v1/tensors/file", content=file).json()["warnings"][-1]
