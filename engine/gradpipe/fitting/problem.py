"""A compiled pipeline and its inputs, as an objective for the solvers."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy
from tqdm.auto import tqdm

from gradpipe.dtypes import as_real
from gradpipe.errors import Error, pointer_to
from gradpipe.fitting.constraints import Constraints
from gradpipe.fitting.curvature import MOST_DENSE
from gradpipe.fitting.descent import OnStep
from gradpipe.fitting.job import Job, Method, Options
from gradpipe.fitting.minibatches import Minibatches
from gradpipe.fitting.objectives import Box, Loss, Matrix, Objective, Residuals, Vector
from gradpipe.fitting.solvers import MATRICES, solve
from gradpipe.fitting.starts import not_finite
from gradpipe.fitting.state import State
from gradpipe.fitting.unknowns import Bounds, Unknowns, read_limits
from gradpipe.names import declared
from gradpipe.protocols import Compiled, varied_inputs
from gradpipe.results import Arrays

ConstraintList = Sequence[Mapping[str, Any]]

VECTORS: dict[Method, int] = {"lbfgs": 40, "adam": 16, "least_squares": 24}  # like the point, that a method holds
# A sparse Jacobian pays where the dense one has this many entries, and at most this share of them is needed.
LARGE, SPARSE = 2**19, 0.1


class Problem:
    """Raises the errors of a bad request when it is made, and when its objective is."""

    def __init__(
        self,
        compiled: Compiled,
        inputs: Mapping[str, Any],
        wrt: Sequence[str] | None = None,
        bounds: Bounds | None = None,
        batch: Sequence[str] | None = None,
        constraints: ConstraintList | None = None,
    ) -> None:
        self._compiled = compiled
        self._output = compiled.outputs[0]
        names = [spec.name for spec in compiled.inputs]
        self._batch = [declared(name, names, "an input", pointer_to("batch", n)) for n, name in enumerate(batch or ())]
        self._inputs = compiled.bind(inputs, self._batch)
        self.unknowns = Unknowns({name: self._inputs[name] for name in varied_inputs(compiled, wrt, self._batch)})
        self.box = self.unknowns.box(bounds)
        self.start = State(self.box.clip(self.unknowns.flatten(self._inputs)))
        self._constraints = constraints or ()
        self._constrained = [self._constrained_output(entry, n) for n, entry in enumerate(self._constraints)]

    def check(self, options: Options | Method) -> None:
        """Raises those errors of `objective` that show without a run."""
        options = Options(method=options) if isinstance(options, str) else options
        name, dtype, method = self._output.name, self._output.dtype, options.method
        if not (dtype.startswith("float") or (dtype.startswith("complex") and method == "least_squares")):
            raise Error("invalid_request", f"minimize lowers the first output, {name}, so make it a float, not {dtype}")
        if method != "least_squares" and self._output.shape:
            detail = f"{method} lowers a scalar, but the first output, {name}, is not: sum it, or use least_squares"
            raise Error("invalid_request", detail, "/method")
        if method == "adam" and self._constraints:
            raise Error("invalid_request", "adam takes bounds but no constraints: use lbfgs", "/constraints")
        if options.minibatch:
            if method != "adam":
                raise Error("invalid_request", f"minibatch is for the method adam, not {method}", "/minibatch")
            Minibatches(options.minibatch, self._inputs, self.unknowns.names)
        self._require_memory(options)

    def objective(self, options: Options | Method) -> Objective:
        options = Options(method=options) if isinstance(options, str) else options
        self.check(options)
        name = self._output.name
        if options.method == "least_squares":
            residuals, size = self._as_vector([name]), self.start.point.size
            rows = residuals.values(self.start.point).size
            is_large = size > MOST_DENSE and rows * size >= LARGE
            if is_large and self._sparse_jacobian(self.start.point).nnz <= SPARSE * rows * size:
                from gradpipe.fitting.sparse.normal import Solver

                solver = Solver(self._compiled.settings.max_memory_bytes)
                return replace(residuals, jacobian=self._sparse_jacobian, sparse=solver)
            self._require_memory(options, rows + size * (not options.covariance))
            return residuals
        loss = Loss(self._value_and_gradient, self._epsilon([name]), self._curvature)
        if not options.minibatch:
            return loss
        shares = Minibatches(options.minibatch, self._inputs, self.unknowns.names)
        return replace(loss, on_minibatch=lambda point, step: self._value_and_gradient(point, shares.for_step(step)))

    def fit(self, id: str, options: Options, start: State, on_step: OnStep) -> tuple[State, Job]:
        """The last state, and the finished job."""
        outcome = solve(self.objective(options), start, self.box, options, on_step, self._read_constraints(options))
        job = outcome.job(id, self.unknowns)
        inputs = self._at(outcome.state.point)
        if job.stop_reason == "not_finite_at_start":
            job = replace(job, error=not_finite("loss", self._compiled, inputs, self.unknowns.names, self._batch))
        if job.stop_reason in ("cancelled", "not_finite_at_start"):
            return outcome.state, job
        try:
            last = self._compiled.forward(inputs, batch=self._batch)
        except Error as error:  # a batch's outputs may not fit where their sum did
            return outcome.state, replace(job, warnings=[*job.warnings, f"the job has no outputs: {error.detail}"])
        outputs = {name: np.asarray(output) for name, output in last.outputs.items()}
        return outcome.state, replace(job, outputs=outputs, warnings=job.warnings + last.warnings)

    def _constrained_output(self, entry: Any, position: int) -> str:
        pointer = pointer_to("constraints", position)
        if not (isinstance(entry, Mapping) and "output" in entry):
            raise Error("invalid_request", 'write a constraint as {"output": ..., "lower": ..., "upper": ...}', pointer)
        floats = [spec.name for spec in self._compiled.outputs if spec.dtype.startswith("float")]
        name = declared(entry["output"], floats, "a float output", f"{pointer}/output")
        if entry.get("lower") is None and entry.get("upper") is None:
            raise Error("invalid_request", f"the constraint on {name} needs a lower or an upper side", pointer)
        return name

    def _read_constraints(self, options: Options) -> Constraints | None:
        if not self._constraints:
            return None
        outputs = self._compiled.forward(self._at(self.start.point), batch=self._batch).outputs
        boxes = []
        for position, (name, entry) in enumerate(zip(self._constrained, self._constraints, strict=True)):
            sides = {key: value for key, value in entry.items() if key != "output"}
            boxes.append(read_limits(sides, name, outputs[name], pointer_to("constraints", position)))
        box = Box.joining(boxes)
        self._require_memory(options, rows=box.lower.size)
        return Constraints(self._as_vector(self._constrained).remembering(), box)

    def _require_memory(self, options: Options, rows: int = 0) -> None:
        size, limit = self.start.point.size, self._compiled.settings.max_memory_bytes
        needed = 8 * size * (VECTORS[options.method] + MATRICES * (rows + size * options.covariance))
        if needed > limit:
            raise Error(
                "too_large",
                f"{options.method} needs {needed:,} bytes for {size:,} unknowns, over the limit of {limit:,} "
                "(GRADPIPE_MAX_MEMORY_BYTES): name fewer inputs in wrt; adam needs the least, then lbfgs, "
                "and constraints or a covariance need a matrix",
            )

    def _epsilon(self, outputs: Sequence[str]) -> float:
        dtypes = [spec.dtype for spec in self._compiled.outputs if spec.name in outputs]
        return max(
            float(np.finfo(each).eps) for each in [*dtypes, *(x.dtype.name for x in self.unknowns.start.values())]
        )

    def _at(self, point: Vector) -> Arrays:
        return self._inputs | self.unknowns.unflatten(point)

    def _value_and_gradient(self, point: Vector, rows: Arrays | None = None) -> tuple[float, Vector]:
        result = self._compiled.gradient(self._at(point) | (rows or {}), wrt=self.unknowns.names, batch=self._batch)
        return float(result.outputs[self._output.name].sum(dtype=np.float64)), self.unknowns.flatten(result.gradients)

    def _curvature(self, point: Vector, direction: Vector, cotangents: Arrays | None = None) -> Vector:
        length = np.exp2(np.round(np.log2(np.abs(direction).max() or 1)))  # so that a float32 can hold it
        tangents = self.unknowns.unflatten(direction / length)
        result = self._compiled.hvp(self._at(point), tangents, cotangents, self.unknowns.names, batch=self._batch)
        product: Vector = self.unknowns.flatten(result.products) * length
        return product

    def _as_vector(self, names: Sequence[str]) -> Residuals:
        """These outputs, flattened and joined."""
        latest: Arrays = {}

        def values(point: Vector) -> Vector:
            latest.update(self._compiled.forward(self._at(point), batch=self._batch).outputs)
            return np.concatenate([as_real(np.asarray(latest[name])).ravel() for name in names], dtype=np.float64)

        def weighted_curvature(point: Vector, weights: Vector, direction: Vector) -> Vector:
            cotangents = {name: np.zeros(latest[name].shape, latest[name].dtype) for name in names}
            for name in names:  # an output may have two constraints
                total = as_real(cotangents[name])
                part, weights = np.split(weights, [total.size])
                total += part.reshape(total.shape)
            return self._curvature(point, direction, cotangents)

        return Residuals(values, partial(self._jacobian, names), self._epsilon(names), weighted_curvature)

    def _jacobian(self, names: Sequence[str], point: Vector) -> Matrix:
        result = self._compiled.jacobian(self._at(point), wrt=self.unknowns.names, batch=self._batch)

        def block(output: str, unknown: str) -> Matrix:
            values, parts = result.outputs[output], as_real(result.jacobians[f"{output}/{unknown}"])
            parts = np.moveaxis(parts, -1, values.ndim) if values.dtype.kind == "c" else parts
            return parts.reshape(as_real(values).size, as_real(self.unknowns.start[unknown]).size)

        blocks = [[block(output, unknown) for unknown in self.unknowns.names] for output in names]
        return np.block(blocks).astype(np.float64, copy=False)

    def _sparse_jacobian(self, point: Vector) -> Any:
        """Of the first output. A complex block is pairs of rows, or if that output is real, of columns."""
        found = self._compiled.jacobian(self._at(point), self.unknowns.names, sparse=True, batch=self._batch).jacobians

        def real(block: Any) -> Any:
            if block.dtype.kind != "c":
                return block
            pairs = np.eye(2)[:, :, None] if self._output.dtype.startswith("complex") else np.eye(2)[:, None]
            return scipy.sparse.kron(block.real, pairs[0], "csr") + scipy.sparse.kron(block.imag, pairs[1], "csr")

        blocks = [real(found[f"{self._output.name}/{unknown}"]) for unknown in self.unknowns.names]
        return scipy.sparse.hstack(blocks, "csr", np.float64)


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
    constraints: ConstraintList | None = None,
    minibatch: Mapping[str, Any] | None = None,
    covariance: bool = False,
) -> Job:
    """Lowers the first output by varying the inputs in `wrt`, from their values in `inputs`."""
    options = Options.of(
        method=method,
        max_steps=max_steps,
        tolerance=tolerance,
        learning_rate=learning_rate,
        minibatch=minibatch,
        covariance=covariance,
    )
    problem = Problem(compiled, inputs, wrt, bounds, batch, constraints)
    problem.check(options)
    with tqdm(desc=options.method, total=max_steps, unit="step", disable=not progress) as bar:

        def show(state: State) -> None:
            bar.set_postfix_str(f"loss={state.loss:.6g}", refresh=False)
            bar.update()

        state, job = problem.fit(uuid.uuid4().hex, options, problem.start, show)
        bar.set_postfix_str(f"loss={state.loss:.6g}, {job.stop_reason}", refresh=False)
    return job
