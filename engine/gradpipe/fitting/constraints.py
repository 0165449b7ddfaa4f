"""Constraints, by the augmented Lagrangian: a series of fits with a penalty on each constraint's excess.

Each of those fits is finished and tested like any other, so `converged` means the same with constraints as without.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from gradpipe.fitting.descent import Descent, Finished
from gradpipe.fitting.objectives import Box, Loss, Matrix, Objective, Residuals, Vector
from gradpipe.fitting.state import State

FIRST_WEIGHT, GROWTH = 10, 10
RUNAWAY = 1e4  # an excess that has grown by this much shows that the penalty is too weak to hold the loss
MOST_FITS, MOST_SERIES = 60, 3
OTHER_SCALE = 1e3  # by which a constraint's unit at the end must differ from that at the start


@dataclass(frozen=True)
class Constraints:
    """Each of the `outputs` is to stay in its part of the box."""

    outputs: Residuals
    box: Box

    def excess(self, point: Vector, shift: Vector | float = 0) -> Vector:
        values = self.outputs.values(point) + shift
        excess: Vector = values - self.box.clip(values)
        return excess

    def violation(self, point: Vector) -> float:
        return float(np.abs(self.excess(point)).max(initial=0))

    def unsteerable(self, point: Vector) -> NDArray[np.bool]:
        """Those that are missed and have no slope, like a volume at a radius of 0. No penalty leads on from there."""
        is_stuck: NDArray[np.bool] = (self.excess(point) != 0) & ~self.outputs.jacobian(point).any(axis=1)
        return is_stuck

    def binding(self, state: State) -> Matrix:
        """The Jacobian's rows for the constraints that hold the solution where it is."""
        is_binding = (self.box.lower == self.box.upper) | (state.moments[0] != 0)
        return np.compress(is_binding, self.outputs.jacobian(state.point), axis=0)

    def penalised(self, objective: Objective, moments: Matrix) -> Objective:
        """The objective plus half of each weight times its squared excess, shifted by its multiplier."""
        (multipliers, weights), weighted = moments, self.outputs.weighted_curvature
        root, shift = np.sqrt(weights), multipliers / weights

        def factors(point: Vector) -> Vector:
            return np.where((self.excess(point, shift) != 0) | (self.box.lower == self.box.upper), root, 0)

        penalty = Residuals(
            lambda point: root * self.excess(point, shift),
            lambda point: factors(point)[:, None] * self.outputs.jacobian(point),
            max(objective.epsilon, self.outputs.epsilon),
            weighted and (lambda point, by, direction: weighted(point, by * root, direction)),
        ).remembering()
        return _stacked(objective, penalty) if isinstance(objective, Residuals) else _added(objective, penalty)


def descend_within(constraints: Constraints, outer: Descent, descend: Callable[[Descent], Finished]) -> Finished:
    """The penalties are weighed for the start. A series of fits that ends at another scale is repeated from there."""
    for series in range(MOST_SERIES):
        if series:
            outer.state = replace(outer.state, moments=np.empty(0))
        units = _units(constraints.outputs, outer)
        end = _series_of_fits(constraints, outer, descend, units)
        if end.reason not in ("converged", "stalled") or not _is_at_another_scale(constraints, outer, units):
            break
    return end


def _is_at_another_scale(constraints: Constraints, outer: Descent, units: Vector) -> bool:
    """Much larger, where a penalty's rounding hides the loss; or so much smaller that a side was missed unnoticed."""
    point, growth = outer.state.point, _units(constraints.outputs, outer) / units
    side = np.abs(constraints.box.clip(constraints.outputs.values(point)))
    is_missed = (side > 0) & (np.abs(constraints.excess(point)) > constraints.outputs.epsilon**0.5 * side)
    return bool(((growth > OTHER_SCALE) | (is_missed & (growth < 1 / OTHER_SCALE))).any())


def _series_of_fits(
    constraints: Constraints, outer: Descent, descend: Callable[[Descent], Finished], units: Vector
) -> Finished:
    """The state's `moments` hold the multipliers and the weights, so that a fit can go on from any state."""
    epsilon = max(outer.objective.epsilon, constraints.outputs.epsilon)
    loss, gradient = outer.objective.value_and_gradient(outer.state.point)
    first_penalty = FIRST_WEIGHT * (float(np.abs(gradient) @ _spans(outer)) or abs(loss) or 1)
    missed = np.abs(constraints.excess(outer.state.point))  # far below the unit if the unknowns have an offset
    strongest = (
        first_penalty / epsilon**0.75 / np.clip(np.where(missed > 0, missed, units), epsilon * units, units) ** 2
    )
    if not outer.state.moments.size:
        first_weights = first_penalty / np.maximum(units, missed) ** 2
        outer.state = replace(outer.state, moments=np.stack([np.zeros_like(units), first_weights]))

    def distance(point: Vector, moments: Matrix) -> float:
        """From feasibility; and for an inequality with a multiplier, from its bound."""
        shift = moments[0] / moments[1]
        return float(np.max(np.abs(constraints.excess(point, shift) - shift) / units, initial=0))

    earlier, has_closed_in = np.inf, False
    for _ in range(MOST_FITS):
        point, moments = outer.state.point, outer.state.moments
        too_far = RUNAWAY * max(distance(point, moments), 1)

        def on_step(state: State, moments: Matrix = moments, too_far: float = too_far) -> bool:
            if distance(state.point, moments) > too_far:
                raise Finished("diverged")
            outer.accept(state.point, outer.objective.value(state.point))
            return False

        penalised = constraints.penalised(outer.objective, moments)
        start = State(point, outer.state.step, penalised.value(point))
        end = descend(Descent(penalised, start, outer.box, outer.options, on_step))
        if end.reason in ("cancelled", "max_steps"):
            return end
        multipliers, weights = moments
        is_strongest = (weights >= strongest).all()
        is_trapped = (constraints.unsteerable(outer.state.point) & ~constraints.unsteerable(point)).any()
        if end.reason == "diverged" or (is_trapped and not is_strongest):
            if is_strongest:
                return end
            stronger = np.stack([multipliers, weights * GROWTH**2])
            outer.state = replace(outer.state, point=point, loss=outer.objective.value(point), moments=stronger)
            continue

        point = outer.state.point
        latest, rounding = distance(point, moments), _rounding(constraints, point, units, epsilon)
        is_slow, is_near = latest > earlier / 4, latest <= rounding + epsilon**0.6
        # Slow progress is the end of precision only after fast progress: before, the penalty may just be too weak.
        if latest <= rounding or (is_slow and is_near and (has_closed_in or is_strongest)):
            return end
        if is_strongest and latest > 0.99 * earlier:
            return Finished("infeasible" if constraints.violation(point) else "stalled")
        multipliers = weights * constraints.excess(point, multipliers / weights)
        outer.state = replace(outer.state, moments=np.stack([multipliers, weights * (GROWTH if is_slow else 1)]))
        earlier, has_closed_in = latest, has_closed_in or (earlier < np.inf and not is_slow)
    return Finished("stalled")


def _spans(descent: Descent) -> Vector:
    """How far each unknown may be expected to move."""
    spans = np.abs(descent.state.point)
    return np.minimum(np.where(spans > 0, spans, spans.max(initial=0) or 1), descent.box.upper - descent.box.lower)


def _units(outputs: Residuals, descent: Descent) -> Vector:
    """How much each constrained value may be expected to change."""
    point = descent.state.point
    units = np.maximum(np.abs(outputs.jacobian(point)) @ _spans(descent), np.abs(outputs.values(point)))
    return np.where(units > 0, units, 1)


def _rounding(constraints: Constraints, point: Vector, units: Vector, epsilon: float) -> float:
    sizes = np.abs(constraints.outputs.jacobian(point)) @ np.abs(point) + np.abs(constraints.outputs.values(point))
    return 8 * epsilon * float(np.max(sizes / units, initial=0))


def _added(loss: Loss, penalty: Residuals) -> Loss:
    def value_and_gradient(point: Vector) -> tuple[float, Vector]:
        (value, gradient), (extra, slope) = loss.value_and_gradient(point), penalty.value_and_gradient(point)
        return value + extra, gradient + slope

    first, second = loss.curvature, penalty.curvature
    return Loss(value_and_gradient, penalty.epsilon, first and second and (lambda *at: first(*at) + second(*at)))


def _stacked(residuals: Residuals, penalty: Residuals) -> Residuals:
    first, second = residuals.weighted_curvature, penalty.weighted_curvature

    def weighted_curvature(point: Vector, weights: Vector, direction: Vector) -> Vector:
        assert first and second
        count = residuals.values(point).size
        return first(point, weights[:count], direction) + second(point, weights[count:], direction)

    def jacobian(point: Vector) -> Any:
        upper, lower = residuals.jacobian(point), penalty.jacobian(point)
        if residuals.sparse:
            return scipy.sparse.vstack([upper, scipy.sparse.csr_array(lower)], "csr")
        return np.vstack([upper, lower])

    return replace(
        residuals,
        values=lambda point: np.concatenate([residuals.values(point), penalty.values(point)]),
        jacobian=jacobian,
        epsilon=penalty.epsilon,
        weighted_curvature=weighted_curvature if first and second else None,
    ).remembering()
