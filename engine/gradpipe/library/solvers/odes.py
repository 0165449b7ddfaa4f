"""An ODE's solution at given times, as one loop that is differentiated like any other.

Each turn takes the step that the turn before accepted, and tries the next. Only the former carries a derivative,
so none flows through the choice of steps, and the reverse pass meets no rejected one.

Those steps must suit the derivatives too, even where the state is at rest. So a *probe* goes along: the state's
derivative in one arbitrary direction of all the inputs, whose error counts as well.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, nan

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import fill
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.routines import Routine, Run
from gradpipe.library.solvers.steppers import Stepper, rate_at
from gradpipe.library.solvers.vectors import Vector, magnitude

SAFETY, SHRINK, GROW = 0.9, 0.2, 6.0  # factors of the step size
FIRST_STEP = 0.01  # of the first interval
PROBE_SLACK = 10  # its tolerance, as a multiple of the state's
GOLDEN = 0.6180339887498949


def constant(x: Expr) -> Expr:
    return build.apply("stop_gradient", x)


def arbitrary_direction(x: Vector, phase: float = 0) -> Vector:
    """In proportion to each element, or to 1 for a zero, by factors that no symmetry of a model is likely to cancel."""

    def factor(position: Expr) -> Expr:
        turns = (build.cast(position, x.dtype) + (1 + phase)) * GOLDEN
        return 0.5 + turns - build.apply("floor", turns)

    return x.map(lambda x, f: f * build.select(build.equal(x, 0), 1, magnitude(x)), x.by_position(factor)).constant()


@dataclass(frozen=True)
class Problem:
    """`rate` takes the states and the time. `directions` has the probe's for each other float that it reads."""

    rate: Routine
    directions: Mapping[Tensor, Tensor]
    stepper: Stepper
    tolerance: Expr
    absolute_tolerance: Expr
    steps: Expr

    def error_of(self, script: Script, error: Vector, before: Vector, after: Vector) -> Expr:
        """The root mean square, in tolerances."""

        def scaled(error: Expr, before: Expr, after: Expr) -> Expr:
            return error / (
                self.absolute_tolerance + self.tolerance * build.maximum(magnitude(before), magnitude(after))
            )

        errors = error.map(scaled, before, after).constant().stored(script)
        return build.apply("sqrt", errors.dot(script, errors) / build.cast(build.maximum(error.length, 1), error.dtype))

    def stirred(self, script: Script, y: Vector, probe: Vector, t: Expr) -> Vector:
        """A probe that is at rest too would tell nothing of higher derivatives, so it starts from a push instead."""
        if not self.directions:
            return probe
        start = y.constant().tensors(script)
        run = rate_at(script, self.rate, Vector.of(start), script.variable(constant(t)))
        pace = run.pushed(script, [*self.directions], Vector.of(self.directions.values()))
        is_at_rest = build.equal(constant(probe.largest(script) + pace.constant().largest(script)), 0)
        return arbitrary_direction(y).where(script.kept(is_at_rest), probe)

    def trial(self, script: Script, y: Vector, probe: Vector, t: Expr, h: Expr) -> tuple[Vector, Vector, Expr]:
        """The state and the probe after a step, and their larger error. A probe that isn't finite starts again."""
        start, first = y.constant().tensors(script), len(script.statements)
        after, error = self.stepper.step(script, self.rate, Vector.of(start), t, h)
        results = (*after.tensors(script), *error.tensors(script))
        seeds = Vector((*probe.parts, *map(View.of, self.directions.values())))
        tangents = Run(tuple(script.statements[first:]), results).pushed(script, [*start, *self.directions], seeds)
        after, error, moved, missed = (
            Vector(parts[k : k + len(start)])
            for parts in (Vector.of(results).parts, tangents.parts)
            for k in (0, len(start))
        )
        own, probed = self.error_of(script, error, y, after), script.kept(self.error_of(script, missed, probe, moved))
        worst = build.select(probed < inf, build.maximum(own, probed / PROBE_SLACK), own)
        return after.constant(), moved.where(probed < inf, moved.filled(0)).constant(), script.kept(worst)

    def solve(self, script: Script, start: Vector, first_probe: Vector, times: View) -> tuple[list[View], Expr, Expr]:
        """Each state at the times, whether the last was reached, and the steps tried."""
        (count,), zero = times.shape, build.const(0, start.dtype)
        paths = [Tensor("path", part.dtype, (count, *part.shape), script.stage) for part in start.parts]
        script.statements += [statement for path in paths for statement in fill(path, 0)]
        t = script.variable(first := build.select(count > 0, times.at((build.const(0),)), 0))
        starts = start, start.constant(), self.stirred(script, start, first_probe, first)
        y, ahead, probe = (Vector(script.states(x.parts)) for x in starts)
        # The accepted step, or 0; whether it ends at the next of the times; how many are done; the size to try.
        accepted, lands = script.variable(zero), script.variable(build.const(True, BOOL))
        done, size = script.variable(build.const(0)), script.variable(zero)

        def clamped(k: Expr) -> Expr:
            return build.maximum(build.minimum(k, count - 1), 0)

        with script.repeat(build.select(count > 0, self.steps + 1, 0)) as turn:
            target = times.at((clamped(done[()]),))
            h = turn.kept(build.select(lands[()], target - t[()], accepted[()]))
            stepped, _ = self.stepper.step(turn, self.rate, y, t[()], h)
            here = ahead.map(lambda value, slope: build.apply("custom", value, slope, 1), stepped).stored(turn)
            now = turn.kept(build.select(lands[()], target, t[()] + h))
            for path, part in zip(paths, here.where(lands[()], here.filled(0)).parts, strict=True):
                turn.write(path, part, "add", row=[clamped(done[()])])
            reached = turn.kept(done[()] + build.cast(lands[()], INT))

            since = turn.kept(constant(now))
            span = turn.kept(constant(times.at((clamped(reached),))) - since)
            wanted = turn.kept(build.select(size[()] > 0, size[()], FIRST_STEP * span))
            is_last = turn.kept((1.01 * wanted >= span) | (~(size[()] > 0) & ~(since + wanted > since)))
            tried = turn.kept(build.select(is_last, span, turn.kept(since + wanted) - since))
            after, moved, error = self.trial(turn, ahead, probe, since, tried)
            is_good = turn.kept(error <= 1)
            ideal = SAFETY * build.apply("exp", build.apply("log", error) * (-1 / self.stepper.order))
            factor = build.select(error < inf, build.minimum(build.maximum(ideal, SHRINK), GROW), SHRINK)
            # A step that was cut short to land says nothing against a longer one.
            following = turn.kept(build.maximum(tried * factor, build.select(is_good & is_last, size[()], 0)))

            turn.carry(y.parts, here.parts)
            turn.carry(ahead.parts, after.where(is_good, ahead).parts)
            turn.carry(probe.parts, moved.where(is_good, probe).parts)
            for variable, value in (
                (t, now),
                (accepted, build.select(is_good, tried, 0)),
                (lands, is_good & is_last),
                (done, reached),
                (size, following),
            ):
                turn.assign(variable, value)
            turn.goes_on = (reached < count) & ((is_good & is_last) | (since + following > since))
        is_solved = script.kept(build.equal(done[()], count))
        one = script.kept(build.select(is_solved, zero + 1, nan))
        return list((Vector.of(paths) * one).parts), is_solved, build.maximum(turn.count[()] - 1, 0)
