"""A compiled pipeline, whose methods are the routes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gradpipe.dtypes import INEXACT, PART_TYPES, as_complex, as_real
from gradpipe.errors import Error, pointer_to
from gradpipe.ir.dtypes import FLOATS
from gradpipe.language.models import Pipeline, read_pipeline
from gradpipe.names import by_declared_name, chosen
from gradpipe.passes.loops.specialise import size_class, sizes_of
from gradpipe.results import Arrays, Explanation, Result
from gradpipe.runtime import nonfinite, per_output
from gradpipe.runtime.compiler import Compiler, with_deep_stack
from gradpipe.runtime.explain import explain
from gradpipe.runtime.matrices import dense
from gradpipe.runtime.matrices.sweeps import Matrix, Side, Sweep
from gradpipe.runtime.native import NativeRunner
from gradpipe.runtime.pinned import PinnedRun
from gradpipe.runtime.targets import resolve_target
from gradpipe.runtime.variants import Variant
from gradpipe.settings import EngineSettings

if TYPE_CHECKING:
    from gradpipe.checking import CheckResult
    from gradpipe.fitting import Job
    from gradpipe.runtime.matrices.sparse import Planner

Values = Mapping[str, Any]
Names = Sequence[str] | None

DECIDED_BY_ZERO = (
    "The rule that 0 times inf is 0 decided a second derivative, which may be wrong here. "
    "Look for a root, a power or a logarithm of 0."
)


def compile(
    pipeline: dict[str, Any] | Pipeline | str | Path,
    target: str = "auto",
    *,
    routes: Sequence[str] = (),
    settings: EngineSettings | None = None,
) -> "CompiledPipeline":
    """Check a pipeline. Its code is built at the first call, which shows the sizes, or now for these `routes`."""
    parsed = read_pipeline(pipeline)
    compiled = CompiledPipeline(parsed, Compiler(parsed, resolve_target(target), settings or EngineSettings()))
    compiled._warm_up(routes)
    return compiled


class CompiledPipeline:
    """Made by `gradpipe.compile`. Its methods may be called from several threads at once."""

    def __init__(self, pipeline: Pipeline, compiler: Compiler) -> None:
        model = compiler.model
        self.pipeline, self.id, self.target, self.settings = (
            pipeline,
            compiler.id,
            compiler.target.name,
            compiler.settings,
        )
        self.inputs = [entry.spec for entry in model.inputs]
        self.outputs = [entry.spec for entry in model.outputs]
        self.gradient_signature = per_output.signature(model)
        self.wrt = [entry.spec.name for entry in model.inputs if entry.differentiable]
        self.cached = False
        self._compiler, self._convert = compiler, compiler.target.convert
        self._inputs = {entry.spec.name: entry for entry in model.inputs}
        self._outputs = {spec.name: spec for spec in self.outputs}
        self._float_inputs = {spec.name: spec for spec in self.inputs if spec.dtype in INEXACT}
        self._float_outputs = [spec.name for spec in self.outputs if spec.dtype in INEXACT]
        self._complex = {spec.name for spec in (*self.inputs, *self.outputs) if spec.dtype in PART_TYPES}
        self._has_loss = self.outputs[0].dtype in FLOATS and not self.outputs[0].shape
        self._careful: dict[Variant, Variant] = {}
        self._planner: Planner | None = None

    @property
    def variants(self) -> int:
        """How many programs have been loaded for this pipeline."""
        return len(self._compiler.runners)

    def bind(self, inputs: Values, batch: Iterable[str] = ()) -> Arrays:
        """The inputs as arrays of their declared types, with the defaults filled in."""
        if not inputs.keys() <= self._inputs.keys():
            inputs = by_declared_name(inputs, self._inputs, "inputs", "an input")
        arrays = {}
        for name, entry in self._inputs.items():
            value = inputs.get(name, entry.default)
            if value is None:
                raise Error("invalid_request", f"The input {name} is missing.", pointer_to("inputs", name))
            arrays[name] = self._convert(
                value, entry.spec.dtype, len(entry.spec.shape) + (name in batch), "inputs", name
            )
        return arrays

    def forward(self, inputs: Values, batch: Names = None) -> Result:
        batched = self._batch(batch)
        return self._run(Variant(batch=batched), self.bind(inputs, batched))

    def gradient(
        self,
        inputs: Values,
        cotangents: Values | None = None,
        wrt: Names = None,
        layout: str = "summed",
        batch: Names = None,
    ) -> Result:
        """The outputs and the vector-Jacobian product. Without cotangents, the first output gets 1."""
        batched = self._batch(batch)
        arrays, seeds = self.bind(inputs, batched), self._cotangents(cotangents, bool(batched))
        if layout == "summed":
            return self._reverse(arrays, seeds, self._wrt(wrt), batched)
        if layout != "per_output":
            raise Error("invalid_request", "layout must be summed or per_output.", "/layout")
        named = chosen(wrt, self._inputs, "wrt", "an input") if wrt else None
        entries = list(per_output.entries(self._compiler.model, named))
        runs = {}
        for output in [self.outputs[0].name] if seeds is None else seeds:
            sources = tuple(entry.input for entry in entries if entry.output == output and entry.is_computed)
            runs[output] = self._reverse(arrays, seeds and {output: seeds[output]}, sources, batched)
        gradients = {
            entry.spec.name: runs[entry.output].gradients[entry.input]
            if entry.is_computed and entry.output in runs
            else np.zeros(arrays[entry.input].shape, entry.spec.dtype)
            for entry in entries
        }
        return joined(*runs.values(), gradients=gradients)

    def jvp(self, inputs: Values, tangents: Values) -> Result:
        """The outputs, and the derivative of each float output along the tangents."""
        directions = self._tangents(tangents)
        return self._run(Variant(tangents=tuple(directions)), self.bind(inputs), *directions.values())

    def hvp(
        self,
        inputs: Values,
        tangents: Values,
        cotangents: Values | None = None,
        wrt: Names = None,
        *,
        batch: Names = None,
    ) -> Result:
        """The gradient, and its derivative along the tangents."""
        batched = self._batch(batch)
        arrays, seeds = self.bind(inputs, batched), self._cotangents(cotangents, bool(batched))
        return self._reverse(arrays, seeds, self._wrt(wrt), batched, self._tangents(tangents, batched))

    def jacobian(self, inputs: Values, wrt: Names = None, sparse: bool = False, *, batch: Names = None) -> Result:
        """If `sparse`, each block is a SciPy array, with a row and a column for each element of its two ends."""
        batched = self._batch(batch)
        arrays, names = self.bind(inputs, batched), self._wrt(wrt)
        runs = [self._run(Variant(batch=batched), arrays)]
        rows = {name: runs[0].outputs[name] for name in self._float_outputs}
        variants = Variant(tangents=names, batch=batched), Variant(names, tuple(rows), batch=batched)
        blocks = self._blocks("Jacobian", variants, arrays, rows, runs, sparse)
        return joined(*runs, jacobians=blocks)

    def hessian(self, inputs: Values, wrt: Names = None, sparse: bool = False) -> Result:
        """Of the first output, a float scalar."""
        if not self._has_loss:
            detail = f"A Hessian needs a float scalar as the first output, and {self.outputs[0].name} is not one."
            raise Error("invalid_request", detail)
        arrays, names = self.bind(inputs), self._wrt(wrt)
        runs, product = [self._run(Variant(names), arrays)], Variant(names, None, names)
        blocks = self._blocks("Hessian", (product, product), arrays, runs[0].gradients, runs, sparse)
        return joined(*runs, gradients=runs[0].gradients, hessians=blocks)

    def check(self, inputs: Values, wrt: Names = None) -> "CheckResult":
        """Compare the gradient with finite differences in `float64`."""
        from gradpipe.checking import check

        return check(self, inputs, wrt)

    def minimize(
        self,
        inputs: Values,
        wrt: Names = None,
        method: Literal["lbfgs", "adam", "least_squares"] = "lbfgs",
        bounds: Mapping[str, Any] | None = None,
        max_steps: int | None = None,
        tolerance: float | None = None,
        learning_rate: float | None = None,
        progress: bool = True,
        batch: Names = None,
        constraints: Sequence[Values] | None = None,
        minibatch: Values | None = None,
        covariance: bool = False,
    ) -> "Job":
        """Lower the first output, starting from the inputs."""
        from gradpipe.fitting import minimize

        return minimize(
            self,
            inputs,
            wrt,
            method,
            bounds,
            max_steps,
            tolerance,
            learning_rate,
            progress,
            batch,
            constraints,
            minibatch,
            covariance,
        )

    def sample(
        self,
        inputs: Values,
        wrt: Names = None,
        bounds: Mapping[str, Any] | None = None,
        chains: int | None = None,
        warmup: int | None = None,
        draws: int | None = None,
        seed: int | None = None,
        target_accept: float | None = None,
        progress: bool = True,
    ) -> "Job":
        """Draw from the density whose logarithm is the first output, starting near the inputs."""
        from gradpipe.fitting import SampleOptions
        from gradpipe.sampling import Posterior, sample

        options = SampleOptions.of(chains=chains, warmup=warmup, draws=draws, seed=seed, target_accept=target_accept)
        return sample(Posterior(self, inputs, wrt, bounds), options, progress)

    def explain(self) -> Explanation:
        """The default gradient's adjoint program and kernels, and the graph of stages."""
        return with_deep_stack(lambda: explain(self._compiler, self._usual_variants()["gradient"][-1]))

    def _usual_variants(self) -> dict[str, list[Variant]]:
        """What each route runs with the default `wrt`, and tangents for all of it."""
        wrt, rows = tuple(self.wrt), tuple(self._float_outputs)
        seeds = None if self._has_loss else rows
        derivatives = {
            "gradient": [Variant(wrt, seeds)],
            "jvp": [Variant(tangents=wrt)],
            "hvp": [Variant(wrt, seeds, wrt)],
            "jacobian": [Variant(tangents=wrt, directions=True), Variant(wrt, rows, directions=True)],
            "hessian": [Variant(wrt, None, wrt, directions=True)] if self._has_loss else [],
        }
        forward = [Variant()]
        return {"forward": forward} | {route: each if wrt and rows else forward for route, each in derivatives.items()}

    def _warm_up(self, routes: Sequence[str]) -> None:
        variants = self._usual_variants()
        for route in chosen(routes, variants, "routes", "a route"):
            for variant in variants[route]:
                self._compiler.load(variant)
        self.cached = not self._compiler.built if routes else self._compiler.was_seen()

    def _on_cpu(self) -> "CompiledPipeline":
        return self if self.target == "cpu" else compile(self.pipeline, "cpu", settings=self.settings)

    def _pinned_gradient(self, inputs: Arrays, wrt: Names) -> PinnedRun:
        """Careful and cautious, since native code can't run it again; and the same code whatever ran before."""
        arguments = list(map(as_real, inputs.values()))
        places = sizes_of(self._compiler.model.program)
        sizes = tuple(
            size_class(int(arguments[k]) if axis is None else arguments[k].shape[axis]) for k, axis, _ in places
        )
        variant = Variant(self._wrt(wrt), careful=True)
        runner = self._compiler.load(
            replace(variant, sizes=sizes, is_cautious=True) if self.settings.specialise else variant
        )
        assert isinstance(runner, NativeRunner)
        return PinnedRun(runner, arguments)

    def _batch(self, batch: Names) -> tuple[str, ...]:
        return chosen(batch, self._inputs, "batch", "an input") if batch else ()

    def _wrt(self, wrt: Names) -> tuple[str, ...]:
        return chosen(wrt, self._float_inputs, "wrt", "a float input") if wrt else tuple(self.wrt)

    def _tangents(self, tangents: Values | None, batch: tuple[str, ...] = ()) -> Arrays:
        arrays = {}
        for name, value in by_declared_name(tangents or {}, self._float_inputs, "tangents", "a float input").items():
            spec = self._float_inputs[name]
            arrays[name] = self._convert(value, spec.dtype, len(spec.shape) + (name in batch), "tangents", name)
        return arrays

    def _cotangents(self, cotangents: Values | None, is_batched: bool) -> Arrays | None:
        if not cotangents:
            if not self._has_loss:
                detail = f"The first output, {self.outputs[0].name}, is not a float scalar, so cotangents are needed."
                raise Error("invalid_request", detail, "/cotangents")
            return None
        named = by_declared_name(cotangents, self._outputs, "cotangents", "an output", per_output.COTANGENT_PREFIX)
        seeds = {}
        for name, value in named.items():
            spec = self._outputs[name]
            dtype = per_output.cotangent_dtype(spec)
            seeds[name] = self._convert(value, dtype, len(spec.shape) + is_batched, "cotangents", name)
        return seeds

    def _blocks(
        self,
        what: str,
        variants: tuple[Variant, Variant],
        inputs: Arrays,
        rows: Arrays,
        runs: list[Result],
        is_sparse: bool,
    ) -> dict[str, Any]:
        """The variants give the products with the matrix and with its transpose. Their times join the `runs`."""

        def sweep(variant: Variant, sources: Side, targets: Side) -> Sweep:
            def run(seeds: Sequence[Any]) -> Arrays:
                result = self._run(replace(variant, directions=True), inputs, *seeds)
                runs.append(Result({}, warnings=result.warnings, seconds=result.seconds))
                return result.products or result.tangents or result.gradients

            def run_bits(seeds: Sequence[Any]) -> list[Any]:
                on_host = [as_real(np.asarray(array)) for array in inputs.values()]
                return self._compiler.load(replace(variant, bits=True))([*on_host, *seeds])[0]

            return Sweep(sources, targets, run, run_bits)

        forward, reverse = variants
        if not (rows and forward.tangents):
            return {}
        groups = {name: inputs[name] for name in forward.tangents}, rows
        ends = [Side({name: as_real(array) for name, array in group.items()}) for group in groups]
        matrix = Matrix(what, sweep(forward, *ends), sweep(reverse, *ends[::-1]), self._complex)
        if not is_sparse:
            return dense.blocks(matrix, self.settings.max_memory_bytes)
        from gradpipe.runtime.matrices.sparse import Planner  # SciPy's sparse arrays are slow to import

        self._planner = self._planner or Planner(self.settings.max_memory_bytes)
        deciding = self._compiler.inputs_read(replace(forward, bits=True))
        return self._planner.plan(matrix, inputs, deciding, forward).blocks(matrix)

    def _reverse(
        self,
        arrays: Arrays,
        seeds: Arrays | None,
        wrt: tuple[str, ...],
        batch: tuple[str, ...] = (),
        tangents: Arrays | None = None,
    ) -> Result:
        names = None if seeds is None else tuple(seeds)
        variant = Variant(wrt, names, None if tangents is None else tuple(tangents), batch)
        return self._run(variant, arrays, *(seeds or {}).values(), *(tangents or {}).values())

    def _run(self, variant: Variant, inputs: Arrays, *seeds: Any) -> Result:
        """A derivative that comes out NaN is computed again with care for 0 times inf, and from then on.

        A second derivative starts without that care each time, to learn whether it needs a warning.
        """
        running = self._careful.get(variant, variant) if self._careful else variant
        arguments = [*inputs.values(), *seeds]
        if self._complex:
            arguments = list(map(as_real, arguments))
        runner = self._compiler.runner(running, arguments)
        start = perf_counter()
        values, warnings = runner(arguments)
        result = self._result(variant, values, warnings, perf_counter() - start)
        if nonfinite.NOT_FINITE not in warnings:
            return result
        if running.careful or not nonfinite.first_bad(labelled(replace(result, outputs={})), "NaN"):
            warnings[-1] = self._trace(variant, inputs, arguments, labelled(result))
            return result
        if not result.products:
            self._careful[variant] = replace(variant, careful=True)
        mended = self._run(replace(variant, careful=True), inputs, *seeds)
        if nonfinite.first_bad(result.products, "NaN") and not nonfinite.first_bad(mended.products, "NaN"):
            mended.warnings.append(DECIDED_BY_ZERO)
        return mended

    def _result(self, variant: Variant, values: list[Any], warnings: list[str], seconds: float) -> Result:
        result, rest = Result({}, warnings=warnings, seconds=seconds), iter(values)
        if not variant.directions:
            result.outputs = dict(zip(self._outputs, rest, strict=False))
        if variant.wrt is not None and not (variant.directions and variant.tangents):
            result.gradients = dict(zip(variant.wrt, rest, strict=False))
        if variant.tangents is not None and variant.wrt is not None:
            result.products = dict(zip(variant.wrt, rest, strict=True))
        elif variant.tangents is not None:
            result.tangents = dict(zip(self._float_outputs, rest, strict=True))
        groups = result.outputs, result.gradients, result.tangents, result.products
        for group in groups if self._complex and not variant.directions else ():
            group.update({name: as_complex(group[name]) for name in self._complex & group.keys()})
        return result

    def _trace(self, variant: Variant, inputs: Arrays, arguments: list[Any], results: Arrays) -> str:
        """A warning that says which result is not finite, and where that began."""
        kind: Any = "NaN" if nonfinite.first_bad(results, "NaN") else "infinity"
        warning = f"{nonfinite.first_bad(results, kind)} is {'NaN' if kind == 'NaN' else 'infinite'}."
        try:
            self._compiler.load(replace(variant, careful=True, watch=kind))(list(map(np.asarray, arguments)))
        except Error as stop:
            warning += f" {stop.detail}" if stop.code == "internal" else ""
        source = nonfinite.first_bad(inputs, kind)
        return warning + (f" The input {source} is already {'NaN' if kind == 'NaN' else 'infinite'}." if source else "")


def labelled(result: Result) -> Arrays:
    fields = "outputs", "gradients", "tangents", "products"
    return {f"{field}/{name}": array for field in fields for name, array in getattr(result, field).items()}


def joined(*runs: Result, **fields: Arrays) -> Result:
    """The first run's outputs, with the time and the warnings of them all."""
    warnings = list(dict.fromkeys(warning for run in runs for warning in run.warnings))
    return Result(runs[0].outputs, warnings=warnings, seconds=sum(run.seconds for run in runs), **fields)
