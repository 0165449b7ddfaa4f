"""Tests a pipeline's gradient against finite differences in float64.

The float outputs, weighted at random, make one scalar, whose slope is compared along a few directions. A wrong
derivative disagrees all around the point, and a kink only on it. So a direction that doesn't agree is tried again
at two points nearby, and fails only if it agrees at neither.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

import gradpipe
from gradpipe.dtypes import PART_TYPES, as_complex, as_real
from gradpipe.errors import Error
from gradpipe.protocols import Compiled, varied_inputs
from gradpipe.results import Arrays, Result

TOLERANCE = 1e-5
EPSILON = 2.0**-52
RELATIVE_STEPS, ABSOLUTE_STEP = (1e-5, 1e-7, 1e-3, 1e-9), 1e-6
NUDGES = 1e-3, -1e-3  # relative moves to the nearby points: away from zero, then towards it
EVERY_ELEMENT = 64  # a larger input gets SAMPLES each of: its steepest elements, random ones, random directions
SAMPLES = 4
WIDER = {"float32": "float64", "complex64": "complex128"}
DOMAIN_ERRORS = "out_of_bounds", "arithmetic_error", "shape_mismatch"


@dataclass(frozen=True)
class Disagreement:
    """An input's worst comparison. `error` is relative, and `index` is None for a direction across all elements.

    Of its `probes`, `kinks` agreed only nearby, and for `unresolved` the finite differences were too noisy to tell.
    """

    passed: bool
    error: float = 0.0
    derivative: float = 0.0
    finite_difference: float = 0.0
    index: list[int] | None = None
    probes: int = 0
    kinks: int = 0
    unresolved: int = 0


@dataclass(frozen=True)
class CheckResult:
    passed: bool
    inputs: dict[str, Disagreement]
    tolerance: float = TOLERANCE
    warnings: list[str] = field(default_factory=list)


@np.errstate(all="ignore")  # a step may leave a function's domain
def check(compiled: Compiled, inputs: Mapping[str, Any], wrt: Sequence[str] | None = None) -> CheckResult:
    names = varied_inputs(compiled, wrt)
    arrays = {n: as_real(np.asarray(a, WIDER.get(a.dtype.name))) for n, a in compiled.bind(inputs).items()}
    document = widened(compiled.pipeline.document())
    wide = InParts(gradpipe.compile(document, compiled.target, settings=compiled.settings))
    outputs = {name: array for name, array in wide.forward(arrays).items() if array.dtype.kind == "f"}
    if not outputs:
        raise Error("invalid_request", "there is no derivative to check: the pipeline has no float output")

    random = np.random.default_rng(0)
    alone = sum(y.size for y in outputs.values()) == 1  # then report its true slopes
    weights = {
        name: np.where(np.isfinite(y), 1.0 if alone else _random_like(y, random), 0) for name, y in outputs.items()
    }
    point = Point(wide, arrays, weights, names)
    points = [point, *(point.nudged(nudge, random) for nudge in NUDGES)]
    reports = {name: _check_input(points, name, random) for name in names}

    broken = [name for name, y in outputs.items() if not np.isfinite(y).all()]
    warnings = [f"output {name} has NaN or infinite elements, which were left out" for name in broken]
    warnings += [
        f"finite differences were too noisy to judge {report.unresolved} of the {report.probes} probes of {name}"
        for name, report in reports.items()
        if report.unresolved
    ]
    nothing_finite = bool(broken) and not any(weight.any() for weight in weights.values())
    agreed = all(report.passed for report in reports.values())
    if not agreed and re.search(r"\bstop_gradient\s*\(", str(document)):
        warnings.append("finite differences see through stop_gradient, which may be the cause of the disagreement")
    return CheckResult(agreed and not nothing_finite, reports, warnings=warnings)


def widened(document: dict[str, Any]) -> dict[str, Any]:
    """The pipeline with float64 for every float32: in dtypes, in casts, and as the inputs' default."""
    definitions = [*document.get("functions", ()), *document.get("blocks", ())]
    shadowed = {*WIDER, *WIDER.values()} & {unicodedata.normalize("NFKC", each["name"]) for each in definitions}

    def widen_cast(call: re.Match[str]) -> str:
        return call[0] if shadowed else WIDER.get(unicodedata.normalize("NFKC", call[0]), call[0])

    def widen(key: str, node: Any) -> Any:
        match node:
            case dict():
                return {name: widen(name, child) for name, child in node.items()}
            case list():
                return [widen(key, child) for child in node]
            case str() if key == "dtype":
                return WIDER.get(node, node)
            case str():
                keywords = re.sub(r"(\bdtype\s*=\W*)(\w+)", lambda found: found[1] + widen("dtype", found[2]), node)
                return re.sub(r"\b\w+\b(?=\s*\()", widen_cast, keywords)
        return node

    inputs = [{"dtype": "float32", **each} for each in document["inputs"]]
    return {name: widen(name, child) for name, child in (document | {"inputs": inputs}).items()}


@dataclass(frozen=True)
class InParts:
    """A pipeline that takes and gives each complex array as its `as_real` view."""

    pipeline: Compiled

    def forward(self, inputs: Arrays) -> Arrays:
        return _split(self.pipeline.forward(self._joined(inputs)).outputs)

    def gradient(self, inputs: Arrays, cotangents: Arrays, wrt: list[str]) -> Result:
        result = self.pipeline.gradient(self._joined(inputs), cotangents=self._joined(cotangents), wrt=wrt)
        return Result(_split(result.outputs), _split(result.gradients))

    def _joined(self, arrays: Arrays) -> Arrays:
        names = {spec.name for spec in (*self.pipeline.inputs, *self.pipeline.outputs) if spec.dtype in PART_TYPES}
        return {name: as_complex(array) if name in names else array for name, array in arrays.items()}


def _split(arrays: Arrays) -> Arrays:
    return {name: as_real(array) for name, array in arrays.items()}


@dataclass(frozen=True)
class Comparison:
    """Two slopes along one direction. `uncertainty` estimates the finite difference's own error."""

    derivative: float
    estimate: float
    uncertainty: float

    @property
    def error(self) -> float:
        if not np.isfinite(self.derivative):
            return 1.0
        return abs(self.derivative - self.estimate) / (max(abs(self.derivative), abs(self.estimate)) or 1)

    @property
    def agrees(self) -> bool:
        return self.error <= TOLERANCE

    @property
    def refutes(self) -> bool:
        beyond_doubt = not abs(self.derivative - self.estimate) <= 4 * self.uncertainty
        return bool(np.isfinite(self.uncertainty)) and beyond_doubt and not self.agrees


UNMEASURABLE = Comparison(np.nan, np.nan, np.inf)


@dataclass(frozen=True)
class Point:
    """The weighted sum of a pipeline's outputs, around these inputs."""

    pipeline: InParts
    inputs: Arrays
    weights: Arrays
    wrt: list[str]

    @cached_property
    def result(self) -> Result:
        return self.pipeline.gradient(self.inputs, cotangents=self.weights, wrt=self.wrt)

    def nudged(self, nudge: float, random: np.random.Generator) -> "Point":
        """Each element moves by its own amount, which breaks ties."""
        moved = {
            name: x + nudge * np.copysign(_scale(x), x) * np.abs(_random_like(x, random))
            for name, x in self.inputs.items()
            if name in self.wrt
        }
        return Point(self.pipeline, self.inputs | moved, self.weights, self.wrt)

    def compare(self, name: str, direction: NDArray[Any]) -> Comparison:
        """At the first step size that agrees, or else at the most certain."""
        scale = float(np.max(_scale(self.inputs[name]), where=direction != 0, initial=0) / np.abs(direction).max())
        best = UNMEASURABLE
        for step in (*(relative * scale for relative in RELATIVE_STEPS), ABSOLUTE_STEP):
            try:
                comparison = self._compare_at(name, direction, step)
            except Error as error:
                if error.code not in DOMAIN_ERRORS:
                    raise
                continue
            if comparison.agrees:
                return comparison
            if comparison.uncertainty < best.uncertainty:
                best = comparison
        return best

    def _compare_at(self, name: str, direction: NDArray[Any], step: float) -> Comparison:
        x = self.inputs[name]
        gradient = np.where(direction != 0, self.result.gradients[name], 0)
        rises, sizes = zip(*(self._rise(name, x + k * step * direction) for k in (-2, -1, 1, 2)), strict=True)
        far_left, left, right, far_right = rises
        estimate = (8 * (right - left) - (far_right - far_left)) / (12 * step)
        # The third and fourth differences vanish where the function is smooth and the step is small.
        roughness = abs(far_right - far_left - 2 * (right - left)) + abs(far_right + far_left - 4 * (right + left))
        rounding = EPSILON * (max(sizes) + np.nansum(np.abs(gradient * x)))  # of the outputs, and of the moved input
        return Comparison(float(np.sum(gradient * direction)), estimate, float(roughness + rounding) / step)

    def _rise(self, name: str, moved: NDArray[Any]) -> tuple[float, float]:
        """How much the sum changes, and the size of the terms that round in it."""
        outputs = self.pipeline.forward(self.inputs | {name: moved})
        rise = size = 0.0
        for output, weight in self.weights.items():
            before, after = self.result.outputs[output], outputs[output]
            if before.shape != after.shape:  # a loop ran for another number of steps
                return np.nan, np.nan
            counted = weight != 0
            rise += float(np.sum(weight * (after - before), where=counted))
            size += float(np.linalg.norm(np.where(counted, weight * before, 0)))
        return rise, size


def _check_input(points: list[Point], name: str, random: np.random.Generator) -> Disagreement:
    judged: list[tuple[Comparison, list[int] | None]] = []
    probes = kinks = 0
    for index, direction in _probes(points[0].inputs[name], points[0].result.gradients[name], random):
        probes += 1
        attempts = []
        for point in points:
            attempts.append(point.compare(name, direction))
            if attempts[-1].agrees:
                kinks += point is not points[0]
                judged.append((attempts[-1], index))
                break
        else:
            judged += [(attempt, index) for attempt in attempts if attempt.refutes][:1]
    if not judged:
        return Disagreement(passed=True, probes=probes, unresolved=probes)
    worst, index = max(judged, key=lambda entry: entry[0].error)
    return Disagreement(
        passed=worst.agrees,
        error=worst.error,
        derivative=worst.derivative,
        finite_difference=worst.estimate,
        index=index,
        probes=probes,
        kinks=kinks,
        unresolved=probes - len(judged),
    )


def _probes(
    x: NDArray[Any], gradient: NDArray[Any], random: np.random.Generator
) -> Iterator[tuple[list[int] | None, NDArray[Any]]]:
    """Directions to compare along, each with its index if it is one element's."""
    positions = np.flatnonzero(np.isfinite(x))
    sampled = positions.size > EVERY_ELEMENT
    if sampled:
        steepest = np.argpartition(np.abs(gradient.ravel()[positions]), -SAMPLES)[-SAMPLES:]
        positions = np.union1d(positions[steepest], random.choice(positions, SAMPLES))
    for position in positions:
        direction = np.zeros(x.shape)
        direction.flat[position] = 1
        yield [int(i) for i in np.unravel_index(position, x.shape)], direction
    for _ in range(SAMPLES * sampled):
        yield None, _scale(x) * _random_like(x, random)


def _scale(x: NDArray[Any]) -> NDArray[Any]:
    """Each element's size; for a zero, that of the others. One that isn't finite has none, and never moves."""
    size = np.where(np.isfinite(x), np.abs(x), 0)
    return np.where(x == 0, size.sum() / (np.count_nonzero(size) or 1) or 1, size)


def _random_like(x: NDArray[Any], random: np.random.Generator) -> NDArray[Any]:
    """Random signs, and sizes near 1 so that every element counts."""
    spread = random.uniform(-1, 1, x.shape)
    return np.asarray(spread + np.copysign(0.5, spread))
