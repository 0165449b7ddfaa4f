"""A pipeline that runs on a service, with the methods of one that runs in process."""

import json
import time
import uuid
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal

from pydantic import TypeAdapter
from tqdm import tqdm

from gradpipe import triplets, wire
from gradpipe.client.bodies import (
    StoredTensor,
    Tensors,
    as_array,
    as_json,
    binary_body,
    job_request,
    read_check,
    read_job,
    read_stored,
    writable_body,
)
from gradpipe.client.connection import Connection
from gradpipe.dtypes import INEXACT
from gradpipe.errors import Error, pointer_to
from gradpipe.language.models import Pipeline, read_pipeline
from gradpipe.results import Explanation, Result, Signature, TensorSpec

if TYPE_CHECKING:  # They import SciPy, which most clients can do without.
    from gradpipe.checking import CheckResult
    from gradpipe.fitting import Job, Method

Names = Iterable[str] | None


class RemotePipeline:
    """What `Client.compile` returns. Tensors travel as safetensors."""

    def __init__(self, connection: Connection, pipeline: Pipeline, compiled: dict[str, Any]) -> None:
        self.pipeline = pipeline
        self.id: str = compiled["id"]
        self.target: str = compiled["target"]
        self.cached: bool = compiled["cached"]
        ends = TypeAdapter(Signature).validate_python(compiled)
        self.inputs: list[TensorSpec] = ends.inputs
        self.outputs: list[TensorSpec] = ends.outputs
        self.gradient_signature = TypeAdapter(Signature).validate_python(compiled["gradient_signature"])
        self.wrt = [
            spec.name
            for spec, declared in zip(self.inputs, pipeline.inputs or [], strict=True)
            if spec.dtype in INEXACT and declared.differentiable is not False
        ]
        self._connection = connection
        self.label = self.id
        """What the service knows it by."""

    @property
    def _path(self) -> str:
        return f"/v1/pipelines/{self.label}"

    def forward(self, inputs: Tensors, batch: Names = None) -> Result:
        return self._run("forward", {"inputs": inputs}, batch=batch)

    def gradient(
        self,
        inputs: Tensors,
        cotangents: Tensors | None = None,
        wrt: Names = None,
        layout: Literal["summed", "per_output"] = "summed",
        batch: Names = None,
    ) -> Result:
        return self._run(
            "gradient", {"inputs": inputs, "cotangents": cotangents}, wrt=wrt, layout=[layout], batch=batch
        )

    def jvp(self, inputs: Tensors, tangents: Tensors) -> Result:
        return self._run("jvp", {"inputs": inputs, "tangents": tangents})

    def hvp(self, inputs: Tensors, tangents: Tensors, cotangents: Tensors | None = None, wrt: Names = None) -> Result:
        return self._run("hvp", {"inputs": inputs, "tangents": tangents, "cotangents": cotangents}, wrt=wrt)

    def jacobian(self, inputs: Tensors, wrt: Names = None, sparse: bool = False) -> Result:
        return self._run("jacobian", {"inputs": inputs}, wrt=wrt, sparse=["true"] if sparse else None)

    def hessian(self, inputs: Tensors, wrt: Names = None, sparse: bool = False) -> Result:
        return self._run("hessian", {"inputs": inputs}, wrt=wrt, sparse=["true"] if sparse else None)

    def explain(self) -> Explanation:
        return TypeAdapter(Explanation).validate_python(self._connection.json("GET", f"{self._path}/explain"))

    def check(self, inputs: Tensors, wrt: Names = None) -> "CheckResult":
        request = {"inputs": as_json(inputs, "inputs"), "wrt": list(wrt or ())}
        return read_check(self._connection.json("POST", f"{self._path}/check", json=request))

    def minimize(
        self,
        inputs: Tensors,
        wrt: Names = None,
        method: "Method" = "lbfgs",
        bounds: Mapping[str, Tensors] | None = None,
        max_steps: int | None = None,
        tolerance: float | None = None,
        learning_rate: float | None = None,
        progress: bool = True,
        batch: Names = None,
        constraints: Iterable[Mapping[str, Any]] | None = None,
        minibatch: Mapping[str, Any] | None = None,
        covariance: bool = False,
    ) -> "Job":
        """Waits for the job, which stays on the service. Ctrl-C cancels it."""
        from gradpipe.fitting import Options

        options = Options.of(
            method=method,
            max_steps=max_steps,
            tolerance=tolerance,
            learning_rate=learning_rate,
            minibatch=minibatch,
            covariance=covariance or None,
        )
        request = job_request(inputs, wrt, bounds, constraints) | options.model_dump(exclude_unset=True)
        request["batch"] = list(batch or ())
        return self._job("minimize", request, desc=method, total=max_steps, unit="step", disable=not progress)

    def sample(
        self,
        inputs: Tensors,
        wrt: Names = None,
        bounds: Mapping[str, Tensors] | None = None,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        seed: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
    ) -> "Job":
        """Waits for the job, as `minimize` does."""
        from gradpipe.fitting import SampleOptions

        options = SampleOptions.of(chains=chains, warmup=warmup, draws=draws, seed=seed, target_accept=target_accept)
        request = job_request(inputs, wrt, bounds, None) | options.model_dump()
        return self._job("sample", request, desc="nuts", total=options.steps, unit="draw", disable=not progress)

    def _job(self, route: str, request: dict[str, Any], **bar_options: Any) -> "Job":
        once = {"Idempotency-Key": uuid.uuid4().hex}
        started = self._connection.json("POST", f"{self._path}/{route}", json=request, headers=once)
        path = f"/v1/jobs/{started['id']}"
        try:
            with tqdm(**bar_options) as bar:
                return read_job(self._follow(path, bar))
        except KeyboardInterrupt:
            self._connection.json("POST", f"{path}/cancel")
            raise
        except Error as error:
            raise Error(error.code, f"{error.detail} The job may still be running, as {path}.") from error

    def _follow(self, path: str, bar: "tqdm[Any]") -> dict[str, Any]:
        """The finished job. A stream may end before the job does, as when its replica restarts."""
        while True:
            with self._connection.request("GET", f"{path}/events") as events:
                for line in events.iter_lines():
                    if line.startswith("data:"):
                        if "loss" in (event := json.loads(line.removeprefix("data:"))):
                            bar.set_postfix_str(f"loss={float(event['loss']):.6g}", refresh=False)
                        bar.update(event["step"] - bar.n)
            job: dict[str, Any] = self._connection.json("GET", path)
            if job["status"] not in ("queued", "running"):
                return job
            time.sleep(1)

    def _run(self, route: str, fields: Mapping[str, Tensors | None], **options: Names) -> Result:
        arrays, refs = {}, {}
        for field, tensors in fields.items():
            for name, tensor in (tensors or {}).items():
                if isinstance(tensor, StoredTensor):
                    refs[f"{field}/{name}"] = tensor.ref
                else:
                    arrays[f"{field}/{name}"] = as_array(tensor, pointer_to(field, name))
        query = {option: list(values) for option, values in options.items() if values is not None}
        body = binary_body(wire.encode(arrays, refs))
        with self._connection.request("POST", f"{self._path}/{route}/binary", params=query, **body) as reply:
            received, metadata = wire.decode(writable_body(reply))
        result = Result({}, warnings=json.loads(metadata["warnings"]), seconds=float(metadata["seconds"]))
        for key, shape in json.loads(metadata.get("shapes", "{}")).items():
            received[key] = triplets.put_together(key, received, shape)
        for key, array in received.items():
            field, _, name = key.partition("/")
            getattr(result, field)[name] = array
        return result


class RemoteModel(RemotePipeline):
    """One version of a model. A call may leave out the inputs in `bound`."""

    def __init__(self, connection: Connection, detail: dict[str, Any], version: dict[str, Any]) -> None:
        super().__init__(connection, read_pipeline(detail["pipeline"]), detail)
        self.name: str = version["name"]
        self.version: int = version["version"]
        self.description: str | None = version.get("description")
        self.bound = {name: read_stored(tensor) for name, tensor in version["inputs"].items()}
        self.label = f"{self.name}@{self.version}"
