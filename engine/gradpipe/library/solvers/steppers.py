"""One step of an ODE, and an estimate of its error."""

from collections.abc import Callable
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.library.elimination import LU, SOLVE
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.routines import Routine, Run
from gradpipe.library.solvers.vectors import Vector, combination

# Dormand and Prince's pair of orders 5 and 4. The last row of weights gives the result.
# fmt: off
EXPLICIT_WEIGHTS = (
    (),
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
EXPLICIT_TIMES = 0, 1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1
EXPLICIT_ERROR = 71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40

# Hairer and Wanner's RODAS: a Rosenbrock pair of orders 4 and 3, L-stable and stiffly accurate.
STIFF_DIAGONAL = 0.25
STIFF_WEIGHTS = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950),
    (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950, 1),
)
STIFF_COUPLINGS = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)
STIFF_TIMES = 0, 0.386, 0.21, 0.63, 1, 1
STIFF_DRIFTS = 0.25, -0.1043, 0.1035, -0.0362, 0, 0
# fmt: on


def rate_at(script: Script, rate: Routine, y: Vector, t: Tensor) -> Run:
    return rate.run(script, [*y.tensors(script), t])


def explicit(script: Script, rate: Routine, y: Vector, t: Expr, h: Expr) -> tuple[Vector, Vector]:
    slopes: list[Vector] = []
    for weights, time in zip(EXPLICIT_WEIGHTS, EXPLICIT_TIMES, strict=True):
        point = (y + combination(y.filled(0), weights, slopes) * h).stored(script) if weights else y
        slopes.append(rate_at(script, rate, point, script.variable(t + time * h)).value)
    return point, combination(y.filled(0), EXPLICIT_ERROR, slopes) * h


def stiff(script: Script, rate: Routine, y: Vector, t: Expr, h: Expr) -> tuple[Vector, Vector]:
    """Each stage solves (I / diagonal - h J) k = f + its couplings to earlier stages + h drift df/dt."""
    now, start = script.variable(t), Vector(script.states(y.parts))
    first = rate_at(script, rate, start, now)
    jacobian = View.of(first.jacobian(script, start.tensors(script)))
    drift = first.pushed(script, [now], Vector.of([script.variable(build.const(1, t.dtype))]))
    identity = jacobian.like(lambda index: build.cast(build.equal(*index), y.dtype))
    matrix = script.stored(jacobian.like(lambda index: identity.at(index) / STIFF_DIAGONAL - h * jacobian.at(index)))
    inverse = script.call(SOLVE[False], matrix, *script.results(LU, matrix), identity)
    slopes: list[Vector] = []
    for weights, couplings, time, share in zip(STIFF_WEIGHTS, STIFF_COUPLINGS, STIFF_TIMES, STIFF_DRIFTS, strict=True):
        point = (y + combination(y.filled(0), weights, slopes) * h).stored(script) if weights else y
        run = rate_at(script, rate, point, script.variable(t + time * h)) if weights else first
        slopes.append(
            applied(script, inverse, combination(run.value, (share and share * h, *couplings), [drift, *slopes]))
        )
    return point + slopes[-1] * h, slopes[-1] * h


def applied(script: Script, matrix: View, x: Vector) -> Vector:
    flat = Tensor("flat", x.dtype, (x.length,), script.stage)
    x.flatten(script, flat, lambda position: (position,))
    product = script.summed(matrix.like(lambda index: matrix.at(index) * flat[index[1]]), 1)
    return x.by_position(lambda position: product.at((position,)))


@dataclass(frozen=True)
class Stepper:
    """The error estimate falls as the step to the power `order`."""

    step: Callable[[Script, Routine, Vector, Expr, Expr], tuple[Vector, Vector]]
    order: int


STEPPERS = {"explicit": Stepper(explicit, 5), "stiff": Stepper(stiff, 4)}
