"""An ONNX file's bytes, tensors and types. None of them is trusted."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.importing.builder import tensor_type
from gradpipe.importing.values import UnsupportedError


def damaged(reason: str) -> Error:
    return Error("invalid_pipeline", f"This is not an ONNX model, or it is damaged or cut short: {reason:.300}.")


def read_model(data: bytes) -> onnx.ModelProto:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(data)
    except DecodeError:
        raise damaged("it can't be decoded as a protocol buffer") from None
    # The operator sets follow the graph, so a file that is cut between two fields lacks them.
    if not (model.graph.output and model.opset_import):
        raise damaged(f"it has no {'operator set' if model.graph.output else 'graph with outputs'}")
    return model


def text_of(field: str | bytes) -> str:
    """Protocol buffers give bytes for a string that isn't UTF-8."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def element_type(code: int) -> str:
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise UnsupportedError(f"with the type number {code}")
    if code == onnx.TensorProto.STRING:
        raise UnsupportedError("with strings")
    return tensor_type(onnx.helper.tensor_dtype_to_np_dtype(code))


def read_tensor(tensor: onnx.TensorProto, folder: Path | None) -> NDArray[Any]:
    """16-bit floats become `float32`."""
    dtype = element_type(tensor.data_type)
    if min(tensor.dims, default=0) < 0:
        raise ValueError("an axis has a negative length")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        stored = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
        array = np.frombuffer(external_bytes(tensor, stored.itemsize, folder), stored).reshape(tuple(tensor.dims))
    else:
        array = onnx.numpy_helper.to_array(tensor)
    return array.astype(dtype)


def external_bytes(tensor: onnx.TensorProto, itemsize: int, folder: Path | None) -> bytes:
    fields = {entry.key: entry.value for entry in tensor.external_data}
    location = text_of(fields.get("location", ""))
    kept = f"The tensor {tensor.name!r:.80} is kept in another file, {location!r:.80}"
    if folder is None:
        raise Error("invalid_pipeline", f"{kept}. Save the model as one file, or import it in Python by its path.")
    # A model hub's cache is made of links, so the location is judged as it is written.
    if Path(location).is_absolute() or ".." in Path(location).parts or not (folder / location).is_file():
        raise Error("invalid_pipeline", f"{kept}, and there is no such file in the model's folder.")
    offset, length = int(fields.get("offset", 0)), math.prod(tensor.dims) * itemsize
    if not 0 <= offset <= (folder / location).stat().st_size - length:
        raise Error("invalid_pipeline", f"{kept}, which is too short for it.")
    with (folder / location).open("rb") as file:
        file.seek(offset)
        return file.read(length)
