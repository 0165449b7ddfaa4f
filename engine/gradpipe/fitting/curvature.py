"""The loss near a point as a quadratic, and that quadratic's lowest point, whatever the unknowns' units and offsets."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.fitting.descent import sizes
from gradpipe.fitting.objectives import Box, Matrix, Objective, Vector

Product = Callable[[Vector], Vector]
Mask = NDArray[np.bool]

MOST_DENSE = 150  # unknowns whose whole Hessian is worth building
MOST_ITERATIONS, PROBING_ITERATIONS = 300, 20  # of conjugate gradients: for a step, and to find a saddle
ROUNDING = 4  # epsilons by which an unknown, or a term of the gradient, may be off
FLAT = 100  # epsilons: the square of this is the least curvature that counts, where each unknown's own is 1


@dataclass(frozen=True)
class Forecast:
    """`step` should lower the loss by `gain`. Along `saddle`, if there is one, the loss curves down.

    Moved alone by its entry of `units`, an unknown changes the loss by about 1; where it has no curvature, that is inf.
    """

    step: Vector
    gain: float
    units: Vector
    saddle: Vector | None = None


@dataclass(frozen=True)
class Modes:
    """Directions that the Hessian doesn't couple, as columns of length 1 in `units`, and the curvature along each."""

    units: Vector
    directions: Matrix
    curvatures: Vector

    def are_positive(self, epsilon: float) -> bool:
        return bool((self.curvatures > (FLAT * epsilon) ** 2).all())

    def are_rounding(self, epsilon: float) -> Mask:
        """Which of a Jacobian's modes no residual feels."""
        return self.curvatures <= (ROUNDING * epsilon) ** 2 * self.units.size

    def inverse(self) -> Matrix:
        root = self.units[:, None] * self.directions / np.sqrt(self.curvatures)
        inverse: Matrix = root @ root.T
        return inverse

    def forecast(self, point: Vector, loss: float, gradient: Vector, epsilon: float) -> Forecast:
        """Newton's step, but downhill where the curvature is negative, and none for a slope that is mere rounding."""
        is_dead = np.isinf(self.units)
        units = np.where(is_dead, sizes(point, epsilon) / (abs(loss) ** 0.5 or 1), self.units)
        slopes = (gradient * units) @ self.directions
        curvatures = np.maximum(np.abs(self.curvatures), (FLAT * epsilon) ** 2)
        rounding = np.sqrt(curvatures) * (np.abs(point / units) @ np.abs(self.directions)) + abs(loss) ** 0.5
        slopes[np.abs(slopes) <= ROUNDING * epsilon * rounding] = 0
        step = -units * (self.directions @ (slopes / curvatures))
        is_saddle = self.curvatures.min(initial=0) < -(epsilon**0.5)
        saddle = units * self.directions[:, self.curvatures.argmin()] if is_saddle else None
        return Forecast(step, float(slopes @ (slopes / curvatures)) / 2, self.units, saddle)


def hessian_product(objective: Objective, point: Vector, box: Box, free: Mask) -> Product:
    """With the Hessian by the free unknowns: exact where that can be had, and otherwise by differences."""

    def by_differences(direction: Vector) -> Vector:
        length = objective.epsilon ** (1 / 3) / np.max(np.abs(direction) / sizes(point, objective.epsilon))
        ends = [box.clip(point + way * length * direction) for way in (1, -1)]
        ahead, behind = (objective.value_and_gradient(end)[1] for end in ends)
        product: Vector = (ahead - behind) * (direction @ direction) / ((ends[0] - ends[1]) @ direction)
        return product

    def product(part: Vector) -> Vector:
        direction = np.zeros_like(point)
        direction[free] = part
        if objective.curvature:
            with suppress(Error):  # it may need more memory than a gradient does
                if np.isfinite(exact := objective.curvature(point, direction)[free]).all():
                    return exact
        return np.nan_to_num(by_differences(direction)[free], nan=0, posinf=0, neginf=0)

    return product


def modes_of_hessian(product: Product, size: int, epsilon: float, across: Matrix | None = None) -> Modes:
    """Within the directions that no row of `across` has a part in.

    A matrix's entries lose a curvature that is below epsilon times the largest, but a product along it keeps it.
    So while the curvatures differ widely, they are measured again along the directions found so far.
    """
    hessian = _products(product, np.eye(size))
    units = _balancing_units((hessian + hessian.T) / 2)
    scale = np.where(np.isinf(units), 1, units)[:, None]
    basis = np.eye(size) if across is None else null_space(across * scale.T)
    matrix = (scale * basis).T @ hessian @ (scale * basis)
    for passes_left in 2, 1, 0:
        curvatures, rotation = np.linalg.eigh(np.nan_to_num(matrix + matrix.T) / 2)
        basis, largest = basis @ rotation, np.abs(curvatures).max(initial=0)
        if not passes_left or np.abs(curvatures).min(initial=np.inf) >= epsilon**0.5 * largest:
            break
        basis /= np.sqrt(np.maximum(np.abs(curvatures), epsilon * largest))
        matrix = (scale * basis).T @ _products(product, scale * basis)
    lengths = np.linalg.norm(basis, axis=0)
    return Modes(units, basis / lengths, curvatures / lengths**2)


def modes_of_jacobian(jacobian: Matrix, across: Matrix | None = None) -> Modes | None:
    """Of Gauss and Newton's J'J, without forming it. None if a column is 0, or the rows are too few."""
    lengths = np.linalg.norm(jacobian, axis=0)
    if not (lengths.all() and np.isfinite(lengths).all()):
        return None
    basis = None if across is None else null_space(across / lengths)
    scaled = jacobian / lengths if basis is None else jacobian / lengths @ basis
    if len(scaled) < scaled.shape[1]:
        return None
    _, singular, rotation = np.linalg.svd(np.linalg.qr(scaled, "r"))
    return Modes(1 / lengths, rotation.T if basis is None else basis @ rotation.T, singular**2)


def flat_directions(jacobian: Matrix, epsilon: float) -> Matrix:
    """A square matrix whose rows are 0, but for one along each direction that no residual feels."""
    lengths, size = np.linalg.norm(jacobian, axis=0), jacobian.shape[1]
    modes = modes_of_jacobian(np.vstack([jacobian, np.diag(lengths == 0)]))
    if not modes:
        return np.zeros((size, size))
    rows: Matrix = (modes.directions * modes.are_rounding(epsilon)).T / modes.units + np.diag(lengths == 0)
    return rows


def null_space(rows: Matrix) -> Matrix:
    from scipy.linalg import null_space

    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    basis: Matrix = null_space(rows / np.where(lengths > 0, lengths, 1), rcond=1e-10)
    return basis


def forecast_by_iteration(
    product: Product, point: Vector, loss: float, gradient: Vector, epsilon: float, enough: float
) -> Forecast:
    """For many unknowns, by conjugate gradients. A forecast of more than `enough` needn't be exact."""
    units = _estimated_units(product, sizes(point, epsilon), np.random.default_rng(0))
    scaled, floor = _in_units(product, units), ROUNDING * epsilon * abs(loss) ** 0.5
    step, gain, saddle = _conjugate_gradients(scaled, -gradient * units, MOST_ITERATIONS, epsilon, floor, enough)
    forecast = Forecast(units * step, gain, units, None if saddle is None else units * saddle)
    return probed(product, point, forecast, epsilon, enough)


def probed(product: Product, point: Vector, forecast: Forecast, epsilon: float, enough: float) -> Forecast:
    """Without a step that is mere rounding; and unless it gains `enough`, with any saddle that a short search finds."""
    units = forecast.units
    if forecast.gain <= (ROUNDING * epsilon * np.linalg.norm(point / units)) ** 2:
        forecast = replace(forecast, step=0 * forecast.step, gain=0)
    if forecast.saddle is not None or forecast.gain > enough:
        return forecast
    start = np.random.default_rng(1).normal(size=point.size)
    *_, saddle = _conjugate_gradients(_in_units(product, units), start, PROBING_ITERATIONS, epsilon, 0, np.inf)
    return replace(forecast, saddle=None if saddle is None else units * saddle)


def _in_units(product: Product, units: Vector) -> Product:
    return lambda direction: units * product(units * direction)


def _conjugate_gradients(
    product: Product, downhill: Vector, iterations: int, epsilon: float, floor: float, enough: float
) -> tuple[Vector, float, Vector | None]:
    """The step, its gain, and a direction of negative curvature if they met one."""
    step, gain, residual, direction = np.zeros_like(downhill), 0.0, downhill, downhill
    square = first_square = float(residual @ residual)
    for _ in range(iterations):
        if square <= max(floor**2, first_square * (1e-6 if gain > enough else (FLAT * epsilon) ** 2)):
            break
        image, length = product(direction), float(direction @ direction)
        curvature, least = float(direction @ image), (FLAT * epsilon) ** 2 * length
        distance = square / max(abs(curvature), least)
        step, gain = step + distance * direction, gain + distance * square / 2
        if curvature <= least:
            return step, gain, direction / length**0.5 if curvature < -(epsilon**0.5) * length else None
        residual = residual - distance * image
        square, earlier = float(residual @ residual), square
        direction = residual + square / earlier * direction
    return step, gain, None


def _products(product: Product, columns: Matrix) -> Matrix:
    return np.array([product(column) for column in columns.T]).reshape(columns.T.shape).T


def _balancing_units(hessian: Matrix) -> Vector:
    """Units in which each row's largest entry is about 1 (Ruiz), or inf for a row of zeros."""
    magnitudes, diagonal = np.abs(hessian), np.abs(np.diag(hessian))
    units = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1))
    for _ in range(8):
        largest = units * (magnitudes * units).max(axis=1, initial=0)
        units /= np.sqrt(np.where(largest > 0, largest, 1))
    return np.where(magnitudes.any(axis=1), units, np.inf)


def _estimated_units(product: Product, units: Vector, random: np.random.Generator) -> Vector:
    """The same from products alone: that with random signs is about as large as the length of each row."""
    for _ in range(4):
        images = [units * product(units * random.choice((-1.0, 1.0), units.size)) for _ in range(4)]
        lengths = np.sqrt(np.mean(np.square(images), axis=0))
        units = units / np.sqrt(np.where(lengths > 0, lengths, lengths.max() or 1))
    return units
