"""A compiled pipeline and its inputs, as an objective for the solvers."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from gradpipe.dtypes import as_real
from gradpipe.errors import Error, pointer_to
from gradpipe.fitting.job import Job, Method, Options
from gradpipe.fitting.objectives import Loss, Matrix, Objective, Residuals, Vector
from gradpipe.fitting.solvers import solve
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Bounds, Unknowns
from gradpipe.names import declared
from gradpipe.protocols import Compiled, varied_inputs
from gradpipe.results import Arrays

# What a method holds at once: float64 vectors as long as the point, and copies of the Jacobian and covariance.
VECTORS: dict[Method, int] = {"lbfgs": 40, "adam": 16, "least_squares": 24}
MATRICES = 6


class Problem:
    """Raises the errors of a bad request when it is made, and when its objective is."""

    def __init__(
        self,
        compiled: Compiled,
        inputs: Mapping[str, Any],
        wrt: Sequence[str] | None = None,
        bounds: Bounds | None = None,
        batch: Sequence[str] | None = None,
    ) -> None:
        self._compiled = compiled
        self._output = compiled.outputs[0]
        names = [spec.name for spec in compiled.inputs]
        self._batch = [declared(name, names, "an input", pointer_to("batch", n)) for n, name in enumerate(batch or ())]
        self._inputs = compiled.bind(inputs, self._batch)
        self.unknowns = Unknowns({name: self._inputs[name] for name in varied_inputs(compiled, wrt, self._batch)})
        self.box = self.unknowns.box(bounds)
        self.start = State(self.box.clip(self.unknowns.flatten(self._inputs)))

    def check(self, method: Method) -> None:
        """Raises those errors of `objective` that show without a run."""
        name, dtype = self._output.name, self._output.dtype
        if not (dtype.startswith("float") or (dtype.startswith("complex") and method == "least_squares")):
            raise Error("invalid_request", f"minimize lowers the first output, {name}, so make it a float, not {dtype}")
        if method == "least_squares" and self._batch:
            detail = "least_squares takes no batch: give the residuals an axis for the items, or use lbfgs"
            raise Error("invalid_request", detail, "/batch")
        if method != "least_squares" and self._output.shape:
            detail = f"{method} lowers a scalar, but the first output, {name}, is not: sum it, or use least_squares"
            raise Error("invalid_request", detail, "/method")
        self._require_memory(method, VECTORS[method] * self.start.point.size)

    def objective(self, method: Method) -> Objective:
        self.check(method)
        dtypes = [self._output.dtype, *(array.dtype.name for array in self.unknowns.start.values())]
        epsilon = max(float(np.finfo(each).eps) for each in dtypes)
        size = self.start.point.size
        if method == "least_squares":
            count = self._residuals(self.start.point).size
            self._require_memory(method, VECTORS[method] * size + MATRICES * size * (count + size))
            return Residuals(self._residuals, self._jacobian, epsilon)
        return Loss(self._value_and_gradient, epsilon)

    def _require_memory(self, method: Method, floats: int) -> None:
        needed, limit = 8 * floats, self._compiled.settings.max_memory_bytes
        if needed > limit:
            raise Error(
                "too_large",
                f"{method} needs {needed:,} bytes for {self.start.point.size:,} unknowns, over the limit of {limit:,} "
                "(GRADPIPE_MAX_MEMORY_BYTES): name fewer inputs in wrt; adam needs the least, then lbfgs",
            )

    def _at(self, point: Vector) -> Arrays:
        return self._inputs | self.unknowns.unflatten(point)

    def _value_and_gradient(self, point: Vector) -> tuple[float, Vector]:
        result = self._compiled.gradient(self._at(point), wrt=self.unknowns.names, batch=self._batch)
        return float(result.outputs[self._output.name].sum(dtype=np.float64)), self.unknowns.flatten(result.gradients)

    def _residuals(self, point: Vector) -> Vector:
        return as_real(self._compiled.forward(self._at(point)).outputs[self._output.name]).astype(np.float64).ravel()

    def _jacobian(self, point: Vector) -> Matrix:
        result, output = self._compiled.jacobian(self._at(point), wrt=self.unknowns.names), self._output.name
        residuals, blocks = result.outputs[output], []
        for name, like in self.unknowns.start.items():
            block = as_real(result.jacobians[f"{output}/{name}"])
            block = np.moveaxis(block, -1, residuals.ndim) if residuals.dtype.kind == "c" else block
            blocks.append(block.reshape(as_real(residuals).size, as_real(like).size))
        return np.hstack(blocks, dtype=np.float64)


def minimize(
    compiled: Compiled,
    inputs: Mapping[str, Any],
    wrt: Sequence[str] | None = None,
    method: Method = "lbfgs",
    bounds: Bounds | None = None,
    max_steps: int | None = None,
    tolerance: float | None = None,
    learning_rate: float | None = None,
    progress: bool = True,
    batch: Sequence[str] | None = None,
) -> Job:
    """Lowers the first output by varying the inputs in `wrt`, from their values in `inputs`."""
    options = Options.of(method=method, max_steps=max_steps, tolerance=tolerance, learning_rate=learning_rate)
    problem = Problem(compiled, inputs, wrt, bounds, batch)
    objective = problem.objective(options.method)
    with tqdm(desc=options.method, total=max_steps, unit="step", disable=not progress) as bar:

        def show(state: State) -> None:
            bar.set_postfix_str(f"loss={state.loss:.6g}", refresh=False)
            bar.update()

        outcome = solve(objective, problem.start, problem.box, options, show)
        bar.set_postfix_str(f"loss={outcome.state.loss:.6g}, {outcome.stop_reason}", refresh=False)
    return outcome.job(uuid.uuid4().hex, problem.unknowns)
