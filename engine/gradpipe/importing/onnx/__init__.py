"""ONNX models. Importing a module here adds its operators to the table."""

from pathlib import Path

from gradpipe.importing.onnx import classical, elementwise, flow, layers, reductions, resampling, shaping, subscripts
from gradpipe.importing.onnx.files import read_model
from gradpipe.importing.onnx.graphs import import_model
from gradpipe.importing.writer import Imported
from gradpipe.settings import EngineSettings

AREAS = classical, elementwise, flow, layers, reductions, resampling, shaping, subscripts


def import_file(data: bytes, settings: EngineSettings, folder: Path | None = None) -> Imported:
    """External data is read from `folder`, or else refused."""
    return import_model(read_model(data), settings, folder)
