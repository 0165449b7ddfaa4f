"""Linear systems that are known only by their products. Each method gives a solution from 0, and the steps taken."""

from collections.abc import Callable
from dataclasses import dataclass

from gradpipe.ir import build
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.vectors import Vector

RESTART = 100  # the most directions that gmres keeps
GOOD_STEP = 0.9  # what a step leaves of the residual


@dataclass(frozen=True)
class System:
    """It is solved once the residual's norm is down to `goal`. The norm of `rhs` is 1."""

    product: Callable[[Script, Vector], Vector]
    preconditioner: Vector
    rhs: Vector
    goal: Expr

    def preconditioned(self, residual: Vector) -> Vector:
        return residual.map(Expr.__mul__, self.preconditioner)


def conjugate_gradients(script: Script, system: System, steps: Expr) -> tuple[Vector, Expr]:
    x, r = Vector(script.states(system.rhs.filled(0).parts)), Vector(script.states(system.rhs.parts))
    direction = Vector(script.states(system.preconditioned(r).parts))
    weight = script.variable(r.dot(script, direction))
    with script.repeat(steps) as step:
        image = system.product(step, direction)
        length = step.kept(weight[()] / direction.dot(step, image))
        r.overwrite(step, r - image * length)
        squared, following = r.dot(step, r), r.dot(step, system.preconditioned(r))
        x.overwrite(step, x + direction * length)
        direction.overwrite(step, system.preconditioned(r) + direction * step.kept(following / weight[()]))
        step.assign(weight, following)
        step.goes_on = squared > system.goal * system.goal
    return x, step.count[()]


def gmres(script: Script, system: System, steps: Expr) -> tuple[Vector, Expr]:
    """The directions are kept with their orthonormal images, so each step just removes a part of the residual.

    The residual is the next direction only after a good step, since otherwise it adds little to their span. This is
    the adaptive form of simpler GMRES.
    """
    rhs = system.rhs
    most = build.minimum(rhs.length, RESTART)
    directions, images = (
        [Tensor(name, rhs.dtype, (most, *part.shape), script.stage) for part in rhs.parts]
        for name in ("directions", "images")
    )

    def row(stack: list[Tensor], k: Expr) -> Vector:
        return Vector(tuple(View.of(tensor).row(k) for tensor in stack))

    x, r, source = (Vector(script.states(start.parts)) for start in (rhs.filled(0), rhs, rhs))
    size = script.variable(build.const(1, rhs.dtype))
    with script.repeat(build.minimum(steps, most)) as step:
        direction = Vector(step.states(system.preconditioned(source).parts))
        image = Vector(step.states(system.product(step, direction).parts))
        with step.repeat(step.counter) as earlier:
            shared = earlier.kept(image.dot(earlier, row(images, earlier.counter)))
            for vector, stack in ((direction, directions), (image, images)):
                earlier.carry(vector.parts, (vector - row(stack, earlier.counter) * shared).parts)
        inverse = step.kept(1 / build.apply("sqrt", image.dot(step, image)))
        direction, image = (direction * inverse).stored(step), (image * inverse).stored(step)
        for tensor, view in zip((*directions, *images), (*direction.parts, *image.parts), strict=True):
            step.write(tensor, view, row=[step.counter])
        length = r.dot(step, image)
        rest = (r - image * length).stored(step)
        left = step.kept(build.apply("sqrt", rest.dot(step, rest)))
        step.carry(x.parts, (x + direction * length).parts)
        step.carry(r.parts, rest.parts)
        step.carry(source.parts, (rest * (1 / left)).where(left < GOOD_STEP * size[()], image).parts)
        step.assign(size, left)
        step.goes_on = left > system.goal
    return x, step.count[()]
