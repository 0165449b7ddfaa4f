"""An ONNX model as a pipeline."""

from os import PathLike
from pathlib import Path

from gradpipe.importing.onnx import import_file
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings

__all__ = ["from_onnx"]


def from_onnx(model: str | PathLike[str] | bytes) -> Imported:
    """The pipeline and its weights, from a file's path or its bytes. Only with a path is external data read."""
    if isinstance(model, str | PathLike):
        return import_file(Path(model).read_bytes(), EngineSettings(), Path(model).parent)
    return import_file(bytes(model), EngineSettings())
