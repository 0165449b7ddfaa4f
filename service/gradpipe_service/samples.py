"""What the API reference fills its forms with. Once the sample pipeline is compiled, each of the others works."""

from typing import Any

import numpy as np
from pydantic import BaseModel

from gradpipe.language.identity import pipeline_id
from gradpipe.language.models import Pipeline
from gradpipe_service.store.tensors import pack

PIPELINE = {
    "name": "squares",
    "inputs": [{"name": "x", "shape": ["N"]}],
    "stages": [{"name": "loss", "expr": "sum(x * x)"}],
    "outputs": ["loss"],
}
ID = pipeline_id(Pipeline.model_validate(PIPELINE), "cpu")
TENSOR = {"dtype": "float32", "data": [1, 2, 3]}
FIELDS = TENSOR | {"pipeline": ID, "inputs": {"x": TENSOR}, "tangents": {"x": TENSOR}}
PARAMETERS = {
    ("/v1/pipelines", "target"): "cpu",
    ("/v1/pipelines/{id}", "id"): ID,
    ("/v1/models/{name}", "name"): "squares",
    ("/v1/tensors/{ref}", "ref"): pack(np.array(TENSOR["data"], np.float32)).record.ref,
}


def body_of(model: type[BaseModel]) -> dict[str, Any]:
    if model is Pipeline:
        return PIPELINE
    return {name: value for name, value in FIELDS.items() if name in model.model_fields}


def parameter_of(path: str, name: str) -> str | None:
    return PARAMETERS.get(("/".join(path.split("/")[:4]), name))
