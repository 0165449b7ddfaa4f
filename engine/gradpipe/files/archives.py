"""Files that hold tensors by name, and MatrixMarket's one matrix."""

import math
import zipfile
from typing import IO

import numpy as np
import safetensors
import scipy

from gradpipe import wire
from gradpipe.errors import Error
from gradpipe.files import npy
from gradpipe.files.reading import Reading
from gradpipe.results import Arrays

MATLAB_NUMBERS = {
    "double",
    "single",
    "logical",
    "sparse",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
}


def only_member(file: IO[bytes]) -> IO[bytes]:
    """Of a zip file, without the folders and what macOS adds."""
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(members) != 1:
        raise Error("invalid_request", f"The zip file holds {len(members)} files. Unpack it, and give one.")
    return archive.open(members[0])


def read_npz(file: IO[bytes], reading: Reading) -> Arrays:
    tensors = {}
    with zipfile.ZipFile(file) as archive:
        reading.require(sum(member.file_size for member in archive.infolist()), "Unpacked, the file")
        for member in archive.namelist():
            try:
                tensors[member.removesuffix(".npy")] = npy.read(memoryview(archive.read(member)))
            except Error as error:
                reading.warn(f"{member!r:.80} was left out. {error.detail}")
    return tensors


def read_safetensors(file: memoryview) -> Arrays:
    """NumPy has no bfloat16, which is the upper half of a float32."""
    if b'"BF16"' not in bytes(file[: wire.LENGTH_BYTES + int.from_bytes(file[: wire.LENGTH_BYTES], "little")]):
        return wire.decode(file).tensors
    tensors = {}
    for name, entry in safetensors.deserialize(bytes(file)):
        if entry["dtype"] == "BF16":
            flat = (np.frombuffer(entry["data"], "<u2").astype(np.uint32) << 16).view(np.float32)
        else:
            flat = np.frombuffer(entry["data"], wire.DTYPES[entry["dtype"]])
        tensors[name] = flat.reshape(entry["shape"])
    return tensors


def read_mat(file: IO[bytes], reading: Reading) -> Arrays:
    if scipy.io.matlab.matfile_version(file)[0] == 2:
        raise Error("invalid_request", "This is a MAT-file of version 7.3. Save it with -v7.")
    listed = scipy.io.whosmat(file)
    shapes = {name: shape for name, shape, kind in listed if kind in MATLAB_NUMBERS}
    reading.require(8 * sum(map(math.prod, shapes.values())), "Unpacked, the file")
    for name, _, kind in listed:
        if name not in shapes:
            reading.warn(f"{name!r:.80} was left out: it is a {kind}, not an array of numbers.")
    stored = scipy.io.loadmat(file, variable_names=list(shapes))
    # MATLAB stores doubles that are small whole numbers as integers.
    doubles = {name for name, _, kind in listed if kind == "double" and stored[name].dtype.kind in "iu"}
    return {name: _dense(stored[name]).astype(float) if name in doubles else _dense(stored[name]) for name in shapes}


def read_matrix_market(file: IO[bytes], reading: Reading) -> np.ndarray:
    start = file.readline().index(b"%")  # past a BOM
    file.seek(start)
    rows, columns, entries, *_ = scipy.io.mminfo(file)
    reading.require(8 * max(rows * columns, 3 * entries), "As a dense tensor, the matrix")
    file.seek(start)
    return _dense(scipy.io.mmread(file))


def _dense(matrix: "np.ndarray | scipy.sparse.sparray") -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else np.asarray(matrix.toarray())
