"""Newton's method, which finishes every fit and decides whether it has converged.

A method's steps also get small in a narrow valley, at a saddle, on a plateau or at a kink.
The Hessian tells these apart.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from gradpipe.errors import Error
from gradpipe.fitting import curvature
from gradpipe.fitting.curvature import Forecast, Mask
from gradpipe.fitting.descent import Descent, Finished
from gradpipe.fitting.objectives import Residuals, Vector, is_finite

DENSE_ROUND, ITERATIVE_ROUND = 40, 6  # steps
LEVEL_STEPS = 8  # steps taken on the gradient's word alone, once the loss can no longer tell
FEW = 8  # unknowns that the loss doesn't feel, and that are worth trying one by one
SETTLED = 1e-4  # a step that is this share of each unknown changes nothing that the next step would
# A gain that no step can collect is put down to the loss's own error, up to this share of the loss or of the unknowns:
# where the loss jumps, as it does when a solver inside it takes one step more, and where it only slopes the wrong way.
JUMPS, DRIFT = 1e-2, 1e-5
PLATEAU = (
    "the fit did not converge: it ended on a plateau, or where unknowns grow without limit for next to no gain. "
    "Start from another point, or add bounds"
)


def finish(descent: Descent) -> str | None:
    """Raises `Finished` at a minimum. Returns when the method should have another turn, with any warning so far."""
    level_steps = 0
    for _ in range(DENSE_ROUND if descent.state.point.size <= curvature.MOST_DENSE else ITERATIVE_ROUND):
        for forecast in _forecasts(descent):
            is_level = forecast.gain <= descent.negligible(max(descent.tolerance, descent.precision))
            if is_level and _is_settled(descent, forecast):
                break
            if not is_level and _try(descent, _shorter_and_shorter(descent, forecast)):
                break
        else:
            if is_level and level_steps < LEVEL_STEPS and _step_on_the_level(descent, forecast):
                level_steps += 1
                continue
            if not is_level and not _is_as_precise_as_the_loss(descent, forecast):
                if not _try(descent, _escapes(descent, forecast)):
                    return PLATEAU if _is_on_a_plateau(descent, forecast) else None
                continue
            is_level = True
        if is_level and not _try(descent, _escapes(descent, forecast)) and not _pass_an_inflection(descent, forecast):
            if _leads_outward(descent, forecast) or _is_on_a_plateau(descent, forecast):
                return PLATEAU
            if descent.state.step + 1 < descent.options.max_steps:
                _try(descent, [descent.state.point + forecast.step], by=0)
            raise Finished("converged")
    return None


def _forecasts(descent: Descent) -> Iterator[Forecast]:
    """For residuals, first one from their Jacobian, if that can tell."""
    if isinstance(descent.objective, Residuals) and (forecast := _within_bounds(descent, from_jacobian=True)):
        yield forecast
    forecast = _within_bounds(descent, from_jacobian=False)
    assert forecast
    yield forecast


def _within_bounds(descent: Descent, from_jacobian: bool) -> Forecast | None:
    """Holds still the unknowns that press on a bound, or that the step would take through one for no gain."""
    point, box = descent.state.point, descent.box
    _, gradient = descent.objective.value_and_gradient(point)
    room = np.where(gradient > 0, point - box.lower, box.upper - point)
    free = (box.lower < box.upper) & ((room > 0) | (gradient == 0))
    while forecast := _forecast(descent, gradient, free, from_jacobian):
        allowed = box.clip(point + forecast.step) - point
        is_cut = np.abs(allowed) < np.abs(forecast.step) / 2
        is_blocked = is_cut & (np.abs(allowed) <= descent.precision**0.5 * descent.sizes())
        is_blocked &= (np.abs(gradient * allowed) <= descent.negligible()) & (point + forecast.step != point)
        if not is_blocked.any():
            return forecast
        free &= ~is_blocked
    return None


def _forecast(descent: Descent, gradient: Vector, free: Mask, from_jacobian: bool) -> Forecast | None:
    objective, point, epsilon = descent.objective, descent.state.point, descent.objective.epsilon
    product = curvature.hessian_product(objective, point, descent.box, free)
    here = point[free], descent.state.loss, gradient[free], epsilon
    enough = descent.negligible(descent.tolerance)
    if from_jacobian and isinstance(objective, Residuals) and objective.sparse:
        from gradpipe.fitting.sparse.marquardt import gauss_newton

        if not (found := gauss_newton(objective, point, free)):
            return None
        part = curvature.probed(product, point[free], found, epsilon, enough)
    elif from_jacobian:
        assert isinstance(objective, Residuals)
        modes = curvature.modes_of_jacobian(objective.jacobian(point)[:, free])
        if not (modes and modes.are_positive(epsilon)):
            return None
        part = modes.forecast(*here)
    elif free.sum() <= curvature.MOST_DENSE:
        part = curvature.modes_of_hessian(product, int(free.sum()), epsilon).forecast(*here)
    else:
        part = curvature.forecast_by_iteration(product, *here, enough)

    def whole(values: Vector) -> Vector:
        vector = np.zeros_like(point)
        vector[free] = values
        return vector

    saddle = None if part.saddle is None else whole(part.saddle)
    return replace(part, step=whole(part.step), units=whole(part.units), saddle=saddle)


def _evaluate(descent: Descent, point: Vector) -> float:
    """A trial point may be far out, where a pipeline fails or overflows."""
    try:
        loss = descent.objective.value(point) if np.isfinite(point).all() else np.inf
    except Error as error:
        if error.code not in ("out_of_bounds", "arithmetic_error"):
            raise
        return np.inf
    return loss if np.isfinite(loss) else np.inf


def _try(descent: Descent, points: Iterable[Vector], by: float | None = None) -> bool:
    """Moves to the first of the points that lowers the loss by more than this; by default, noticeably."""
    target = descent.state.loss - (descent.negligible() if by is None else by)
    for point in map(descent.box.clip, points):
        if np.array_equal(point, descent.state.point):
            continue
        if (loss := _evaluate(descent, point)) < target and is_finite(*descent.objective.value_and_gradient(point)):
            descent.accept(point, loss)
            return True
    return False


def _shorter_and_shorter(descent: Descent, forecast: Forecast) -> Iterator[Vector]:
    share = 1.0
    for trial in range(100):
        yield descent.state.point + share * forecast.step
        share /= 2 if trial < 8 else 8
        if 2 * share * forecast.gain <= descent.negligible():
            return


def _step_on_the_level(descent: Descent, forecast: Forecast) -> bool:
    return _try(descent, [descent.state.point + forecast.step], by=-descent.negligible())


def _scale(descent: Descent, forecast: Forecast) -> Vector:
    """What a step in each unknown is compared with: for one that has stayed near 0, a move that the loss just feels."""
    felt = np.where(np.isinf(forecast.units), 0, forecast.units) * (descent.negligible() / SETTLED) ** 0.5
    scale: Vector = np.maximum(descent.path.reach, felt)
    return scale


def _is_settled(descent: Descent, forecast: Forecast) -> bool:
    if descent.options.tolerance is not None:
        return not _leads_outward(descent, forecast)
    return bool((np.abs(forecast.step) <= SETTLED * _scale(descent, forecast)).all())


def _leads_outward(descent: Descent, forecast: Forecast) -> bool:
    return bool(
        (np.abs(descent.box.clip(descent.state.point + forecast.step)) > 1.01 * _scale(descent, forecast)).any()
    )


def _is_as_precise_as_the_loss(descent: Descent, forecast: Forecast) -> bool:
    """Whether the gain that no step could collect is small, and not blocked by a kink or a NaN."""
    point, loss, step = descent.state.point, descent.state.loss, forecast.step
    ahead = descent.box.clip(point + 1e-4 * step)
    if (rise := _evaluate(descent, ahead) - loss) == np.inf:
        return False
    climb = float(descent.objective.value_and_gradient(ahead)[1] @ (ahead - point))
    does_jump = rise - max(climb, 0) >= forecast.gain / 4  # a steep wall's slope explains its rise
    if not does_jump and climb > 0:
        return False
    share = JUMPS if does_jump else max(DRIFT, 1000 * descent.objective.epsilon)
    short = 10 * np.maximum(share * np.abs(point), descent.objective.epsilon**0.5 * descent.path.reach)
    return forecast.gain <= share * abs(loss) or bool((np.abs(step) <= short).all())


def _unfelt(descent: Descent, forecast: Forecast) -> Mask:
    """The unknowns that could go back to their start, or to 0, for nothing, if their curvature is to be believed."""
    point = descent.state.point
    distance = np.maximum(np.abs(point - descent.path.start), np.abs(point))
    unfelt: Mask = (distance > 0) & (distance <= forecast.units * descent.negligible() ** 0.5)
    return unfelt


def _escapes(descent: Descent, forecast: Forecast) -> Iterator[Vector]:
    """Points off a saddle, and off a plateau."""
    point, halvings = descent.state.point, 0.5 ** np.arange(16)
    if forecast.saddle is not None:
        by_loss = abs(descent.state.loss) ** 0.5 or 1
        by_size = 1 / np.max(np.abs(forecast.saddle) / descent.sizes())
        for length in np.outer((by_loss, by_size), halvings).flat:
            yield from (point + way * length * forecast.saddle for way in (1, -1))
    if (unfelt := _unfelt(descent, forecast)).any():
        yield from (np.where(unfelt, point + share * (descent.path.start - point), point) for share in halvings[:4])
        nearer = np.where(
            (descent.path.start != 0) & (np.abs(descent.path.start) < np.abs(point)), descent.path.start, point
        )
        yield from (np.where(unfelt, share * nearer, point) for share in halvings[1:])
    for alone in _one_by_one(unfelt):  # a width or a time, in too small a unit
        yield from (np.where(alone, point / share**2, point) for share in halvings[1:])
    for alone in _one_by_one(np.isinf(forecast.units)):  # level to the second order, as x**3 is at 0
        size = np.where(descent.path.reach > 0, descent.path.reach, 1)
        yield from (point + way * share * size * alone for share in halvings[::3] for way in (1, -1))


def _one_by_one(unknowns: Mask) -> list[Mask]:
    return [np.arange(unknowns.size) == k for k in np.flatnonzero(unknowns)] if unknowns.sum() <= FEW else []


def _pass_an_inflection(descent: Descent, forecast: Forecast) -> bool:
    """Newton's steps close in on one as on a minimum, but beyond it the loss falls again."""
    clearly = descent.negligible(max(descent.tolerance, descent.precision) ** 0.5)
    for length in 8.0 ** np.arange(1, 8) if forecast.step.any() else ():
        beyond = descent.box.clip(descent.state.point + length * forecast.step)
        if abs(_evaluate(descent, beyond) - descent.state.loss) > clearly:
            return _try(descent, [beyond])
    return False


def _is_on_a_plateau(descent: Descent, forecast: Forecast) -> bool:
    """Whether the loss feels no unknown here, or no longer feels one that it felt on the way."""
    if abs(descent.state.loss) <= descent.negligible():  # at 0; or it only underflows, as for classes that separate
        further, reach = descent.box.clip(descent.state.point + forecast.step), descent.path.reach
        return bool(((np.abs(further) > (1 + SETTLED) * reach) & (reach > 0)).any())
    if np.isinf(forecast.units).any() and not np.isfinite(forecast.units[forecast.units > 0]).any():
        return True
    is_large = np.abs(descent.state.point) > forecast.units * abs(descent.state.loss) ** 0.5
    if (descent.path.runaways(descent.state) & is_large).any():
        return True
    back = np.where(_unfelt(descent, forecast), descent.path.start, descent.state.point)
    return abs(_evaluate(descent, back) - descent.state.loss) > descent.negligible(descent.precision**0.5)
