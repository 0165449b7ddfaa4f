"""A pipeline as a UM-Bridge model, which maps flat vectors to flat vectors."""

import json
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.ir.dtypes import FLOATS
from gradpipe.results import Arrays, TensorSpec
from gradpipe.shapes import Sizes, UnknownSizeError
from gradpipe_service import json_tensors
from gradpipe_service.parsing import parse_body
from gradpipe_service.payloads import Payload, join
from gradpipe_service.schemas.umbridge import ApplyHessian, ApplyJacobian, Evaluate, Gradient, ModelRequest
from gradpipe_service.tasks.tensors import TensorReader
from gradpipe_service.workers.context import Context, with_pipeline

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline

Reply = dict[str, Any]


class Model:
    """A pipeline under a request's `config`. Its vectors are the float outputs, and the free float inputs."""

    def __init__(self, context: Context, compiled: "CompiledPipeline", request: ModelRequest) -> None:
        self._settings = context.settings
        self._compiled = compiled
        reader = TensorReader(context)
        config = reader.with_bound(reader.read_all("config", request.config, compiled.inputs))
        self._fixed = {spec.name: config[spec.name] for spec in compiled.inputs if spec.name in config}
        self._inputs = [spec for spec in compiled.inputs if spec.dtype in FLOATS and spec.name not in config]
        self._outputs = [spec for spec in compiled.outputs if spec.dtype in FLOATS]
        self._sizes = Sizes(compiled.pipeline, {name: value.item() for name, value in config.items() if not value.ndim})
        for spec in compiled.inputs:
            if spec.name in config:
                self._sizes.bind(spec, config[spec.name].shape)

    def model_info(self, _: ModelRequest) -> Reply:
        return {"support": dict.fromkeys(["Evaluate", "Gradient", "ApplyJacobian", "ApplyHessian"], True)}

    def input_sizes(self, _: ModelRequest) -> Reply:
        return {"inputSizes": [math.prod(self._shape(spec)) for spec in self._inputs]}

    def output_sizes(self, _: ModelRequest) -> Reply:
        return {"outputSizes": [math.prod(self._shape(spec)) for spec in self._outputs]}

    def evaluate(self, request: Evaluate) -> Reply:
        outputs = self._compiled.forward(self._point(request)).outputs
        return {"output": self._flatten(*(outputs[spec.name] for spec in self._outputs))}

    def gradient(self, request: Gradient) -> Reply:
        point, name = self._point(request), _choose(self._inputs, request.in_wrt, "inWrt").name
        result = self._compiled.gradient(point, cotangents=self._cotangents(point, request), wrt=[name])
        return {"output": self._flatten(result.gradients[name])[0]}

    def apply_jacobian(self, request: ApplyJacobian) -> Reply:
        point, output = self._point(request), _choose(self._outputs, request.out_wrt, "outWrt")
        name = _choose(self._inputs, request.in_wrt, "inWrt").name
        result = self._compiled.jvp(point, {name: _unflatten(request.vec, point[name].shape, "vec")})
        return {"output": self._flatten(result.tangents[output.name])[0]}

    def apply_hessian(self, request: ApplyHessian) -> Reply:
        point, name = self._point(request), _choose(self._inputs, request.in_wrt1, "inWrt1").name
        along = _choose(self._inputs, request.in_wrt2, "inWrt2").name
        tangents = {along: _unflatten(request.vec, point[along].shape, "vec")}
        result = self._compiled.hvp(point, tangents, cotangents=self._cotangents(point, request), wrt=[name])
        return {"output": self._flatten(result.products[name])[0]}

    def _point(self, request: Evaluate) -> Arrays:
        if len(request.input) != len(self._inputs):
            names = ", ".join(spec.name for spec in self._inputs)
            detail = f"The model takes {len(self._inputs)} vectors ({names}), not {len(request.input)}."
            raise Error("invalid_request", detail, "/input")
        vectors = list(zip(self._inputs, request.input, strict=True))
        for spec, vector in vectors:
            if len(spec.shape) == 1:
                self._sizes.bind(spec, (len(vector),))
        return self._fixed | {
            spec.name: _unflatten(vector, self._shape(spec), "input", position)
            for position, (spec, vector) in enumerate(vectors)
        }

    def _cotangents(self, point: Arrays, request: Gradient | ApplyHessian) -> Arrays:
        output = _choose(self._outputs, request.out_wrt, "outWrt")
        try:
            shape = self._sizes.shape(output)
        except UnknownSizeError:
            shape = self._compiled.forward(point).outputs[output.name].shape
        return {output.name: _unflatten(request.sens, shape, "sens")}

    def _shape(self, spec: TensorSpec) -> tuple[int, ...]:
        try:
            return self._sizes.shape(spec)
        except UnknownSizeError as unknown:
            detail = f"The shape of {spec.name!r} depends on {unknown}. Give that a whole number in config."
            raise Error("invalid_request", detail, "/config") from None

    def _flatten(self, *arrays: np.ndarray) -> list[list[float]]:
        size = sum(json_tensors.encoded_bytes(array, "data") for array in arrays)
        if size > self._settings.max_memory_bytes:
            raise self._settings.too_large(f"The reply may take {size} bytes", "max_memory_bytes", "Use smaller sizes.")
        return [array.ravel().tolist() for array in arrays]


OPERATIONS: dict[str, tuple[type[ModelRequest], Callable[[Model, Any], Reply]]] = {
    "ModelInfo": (ModelRequest, Model.model_info),
    "InputSizes": (ModelRequest, Model.input_sizes),
    "OutputSizes": (ModelRequest, Model.output_sizes),
    "Evaluate": (Evaluate, Model.evaluate),
    "Gradient": (Gradient, Model.gradient),
    "ApplyJacobian": (ApplyJacobian, Model.apply_jacobian),
    "ApplyHessian": (ApplyHessian, Model.apply_hessian),
}


def answer(context: Context, operation: str, body: Payload) -> Payload:
    """The protocol has no spelling for values that aren't finite; they are sent as its Python client reads them."""
    schema, method = OPERATIONS[operation]
    request = parse_body(schema, body)
    model = with_pipeline(context, context.space.models.resolve(request.name), Model, request)
    return join([json.dumps(method(model, request)).encode()])


def _choose(specs: list[TensorSpec], position: int, field: str) -> TensorSpec:
    if not 0 <= position < len(specs):
        choices = ", ".join(f"{number} for {spec.name}" for number, spec in enumerate(specs))
        raise Error("invalid_request", f"{field} must be a vector's position: {choices}.", pointer_to(field))
    return specs[position]


def _unflatten(vector: list[float], shape: tuple[int, ...], *path: str | int) -> np.ndarray:
    try:
        return np.reshape(vector, shape)
    except ValueError:
        detail = f"A vector of length {len(vector)} doesn't fit the shape {list(shape)}."
        raise Error("shape_mismatch", detail, pointer_to(*path)) from None
