"""The root of some residuals, as a call whose rules are those of the exact root.

At a root of F(x, p), the tangent solves F_x dx + F_p dp = 0. That is again a root, of a linear residual whose
transpose is a root too. So derivatives of every order are solves, and none goes through a solver's steps.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import nan

import numpy as np

from gradpipe.ir import build
from gradpipe.ir.calls import Closure
from gradpipe.ir.dtypes import BOOL, INT
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.rewrite import sliced
from gradpipe.ir.statements import Block, Call, Store
from gradpipe.library.elimination import LU, SOLVE
from gradpipe.library.scripts import Script, View
from gradpipe.library.solvers.krylov import System, conjugate_gradients, gmres
from gradpipe.library.solvers.routines import Routine, Run
from gradpipe.library.solvers.vectors import Vector, magnitude

KRYLOV = {"cg": conjugate_gradients, "gmres": gmres}
HALVINGS = 30  # of a step, in a line search
DECREASE = 1e-4  # the share of its predicted decrease that a step must gain
REFINEMENTS = 5  # solves of an affine residual, whose recurrence may have drifted from the truth


@dataclass(frozen=True)
class Equation:
    """`residual` takes the `count` unknowns and the other arguments, and gives the residuals and preconditioners.

    The call takes the tolerance, the most steps, and the routine's arguments with the start in the unknowns' place.
    It gives the unknowns and the steps taken. A failure gives NaN and sets the first flag, or in a derivative the last.

    A derivative's equation has a `base`: its residual is the base's Jacobian, or the transpose of that, times the
    unknowns, less its last arguments.
    """

    residual: Routine
    count: int
    method: str
    flags: tuple[Tensor, Tensor]
    base: "Equation | None" = None
    is_transposed: bool = False

    def call(self, arguments: Sequence[Tensor], results: Sequence[Tensor]) -> Call:
        name = "root" if not self.base else "adjoint_root" if self.is_transposed else "tangent_root"
        return Call(Closure.of(name, self.tangent, self.transpose, self.expansion), tuple(arguments), tuple(results))

    def evaluate(self, script: Script, x: Sequence[Tensor], others: Sequence[Tensor]) -> tuple[Run, Vector]:
        run = self.residual.run(script, [*x, *others])
        return replace(run, results=run.results[: self.count]), Vector.of(run.results[self.count :])

    def solve_linearised(
        self, script: Script, limits: Sequence[Tensor], point: Sequence[Tensor], rhs: Vector, is_transposed: bool
    ) -> Vector:
        """`point` holds a root and the other arguments."""
        given = (*rhs.filled(0).tensors(script), *point, *rhs.tensors(script))
        formals, inner = tuple(map(replace, given)), Script(script.stage)
        u, x, others = (
            formals[: self.count],
            formals[self.count : 2 * self.count],
            formals[2 * self.count : -self.count],
        )
        run, preconditioner = self.evaluate(inner, x, others)
        image = (run.pulled if is_transposed else run.pushed)(inner, x, Vector.of(u))
        results = (*(image - Vector.of(formals[-self.count :])).tensors(inner), *preconditioner.tensors(inner))
        routine = Routine(formals, sliced(tuple(inner.statements), results), results)
        solution = [tensor.derivative() for tensor in point[: self.count]]
        derived = replace(self, residual=routine, base=self, is_transposed=is_transposed)
        script.statements.append(derived.call([*limits, *given], solution))
        return Vector.of(solution)

    def tangent(self, call: Call, tangents: Mapping[Tensor, Tensor]) -> Block:
        script, x, others = Script(call.results[0].stage), call.results[: self.count], call.arguments[2 + self.count :]
        varied = [tensor for tensor in dict.fromkeys(others) if tensor in tangents]
        run, _ = self.evaluate(script, x, others)
        change = run.pushed(script, varied, Vector.of(tangents[tensor] for tensor in varied))
        solution = self.solve_linearised(script, call.arguments[:2], (*x, *others), change * -1, False)
        for tensor, view in zip(x, solution.parts, strict=True):
            script.write(tangents[tensor], view)
        return sliced(tuple(script.statements), [tangents[tensor] for tensor in x])

    def transpose(self, call: Call, linear: Collection[Tensor]) -> Block:
        assert self.base
        script, point = Script(call.results[0].stage), call.arguments[2 + self.count : -self.count]
        shares = self.base.solve_linearised(
            script, call.arguments[:2], point, Vector.of(call.results), not self.is_transposed
        )
        for tensor, view in zip(call.arguments[-self.count :], shares.parts, strict=True):
            if tensor in linear:
                script.write(tensor, view, "add")
        return tuple(script.statements)

    def expansion(self, call: Call, typical: Callable[[Expr], float]) -> Block:
        script, (tolerance, steps, *given) = Script(call.results[0].stage), call.arguments
        search = Search(self, given[self.count :], tolerance[()], steps[()])
        method = search.iterative if self.method in KRYLOV else search.direct if self.base else search.newton
        x, is_solved, taken = method(script, Vector.of(given[: self.count]))
        for tensor, view in zip(call.results, x.where(is_solved, x.filled(nan)).parts, strict=False):
            script.write(tensor, view)
        script.statements += [Store(count, (), taken) for count in call.results[self.count :]]
        script.statements.append(Store(self.flags[bool(self.base)], (), build.cast(~is_solved, INT), "max"))
        return tuple(script.statements)


Outcome = tuple[Vector, Expr, Expr]  # the unknowns, whether they are a root, and the steps taken


@dataclass(frozen=True)
class Search:
    equation: Equation
    others: Sequence[Tensor]
    tolerance: Expr
    steps: Expr

    @property
    def epsilon(self) -> float:
        return float(np.finfo(self.tolerance.dtype).eps)

    def at(self, script: Script, x: Vector) -> tuple[Run, Vector]:
        return self.equation.evaluate(script, x.tensors(script), self.others)

    def newton_step(self, script: Script, x: Vector, run: Run) -> Vector:
        """What to take from x. It is 0 at a root, even where the Jacobian is singular."""
        jacobian, column = View.of(run.jacobian(script, x.tensors(script))), build.const(0)
        residual = Tensor("residual", x.dtype, (x.length, build.const(1)), script.stage)
        run.value.flatten(script, residual, lambda row: (row, column))
        if build.is_const(x.length, 1):
            change = x.by_position(lambda row: residual[0, 0] / jacobian.at((column, column)))
        else:
            solution = script.call(SOLVE[False], jacobian, *script.results(LU, jacobian), View.of(residual))
            change = x.by_position(lambda row: solution.at((row, column)))
        return change.where(~build.equal(run.value.largest(script), 0), x.filled(0)).stored(script)

    def direct(self, script: Script, start: Vector) -> Outcome:
        """For a linear residual, from 0."""
        change = self.newton_step(script, start, self.at(script, start)[0])
        return start - change, script.kept(is_finite(change.largest(script))), build.const(1)

    def line_search(
        self, script: Script, x: Vector, change: Vector, residual: Vector, is_needed: Expr
    ) -> tuple[Expr, Expr]:
        """The share of a step that lowers the residual, or 0, and what the whole step would leave of that."""
        scale = script.kept(nonzero(residual.largest(script)))
        before, one = residual.norm(script, scale), build.const(1, x.dtype)
        trial, share, whole = map(script.variable, (one, one - 1, one))
        with script.repeat(build.select(is_needed, HALVINGS, 0)) as attempt:
            left = self.at(attempt, (x - change * trial[()]).stored(attempt))[0].value.norm(attempt, scale) / before
            gains = (left <= 1 - DECREASE * trial[()]) & (left < 1)
            attempt.assign(share, build.select(gains, trial[()], 0))
            attempt.assign(whole, build.select(build.equal(attempt.counter, 0), left, whole[()]))
            attempt.assign(trial, trial[()] * 0.5)
            attempt.goes_on = ~gains
        return share[()], whole[()]

    def newton(self, script: Script, start: Vector) -> Outcome:
        """It ends when no unknown moves by more than the tolerance, or when rounding is all that still moves them."""
        x, is_solved = Vector(script.states(start.parts)), script.variable(build.const(False, BOOL))
        farthest = Vector(script.states(start.map(magnitude).parts))
        with script.repeat(self.steps) as step:
            run, _ = self.at(step, x)
            change = self.newton_step(step, x, run)
            size, moved, floor = x.largest(step), change.largest(step), self.epsilon * farthest.largest(step)
            allowed = x.map(magnitude) * self.tolerance + farthest * self.epsilon
            is_small = step.kept((change.map(magnitude) - allowed).reduced(step, "max") <= 0)
            share, whole = self.line_search(step, x, change, run.value, ~is_small & is_finite(moved))
            is_noise = ~(whole < 0.5) & (moved <= build.apply("sqrt", self.tolerance) * size + floor)
            done = step.kept((is_small | is_noise) & is_finite(size))
            step.carry(x.parts, (x - change * build.select(is_small, 1, share)).parts)
            step.carry(farthest.parts, farthest.map(build.maximum, x.map(magnitude)).parts)
            step.assign(is_solved, done)
            step.goes_on = ~done & (share > 0)
        return x, is_solved[()], step.count[()]

    def iterative(self, script: Script, start: Vector) -> Outcome:
        """Newton's method with inexact steps. The true residual decides, relative to the terms J x in it."""
        is_affine = self.equation.method == "cg" or bool(self.equation.base)
        x, is_solved = Vector(script.states(start.parts)), script.variable(build.const(False, BOOL))
        taken, scale, before = (script.variable(build.const(0, dtype)) for dtype in (INT, x.dtype, x.dtype))
        with script.repeat(build.const(REFINEMENTS) if self.equation.method == "cg" else self.steps + 1) as step:
            run, preconditioner = self.at(step, x)
            is_first, unknowns = build.equal(step.counter, 0), x.tensors(step)
            unit = step.kept(build.select(is_first, nonzero(run.value.largest(step)), scale[()]))
            size = run.value.norm(step, unit)
            # A derivative's terms are as large as its right-hand side.
            terms = (
                Vector.of(self.others[-len(unknowns) :]) if self.equation.base else run.pushed(step, unknowns, x)
            ).norm(step, unit)
            goal = step.kept(self.tolerance * terms + self.epsilon**2)
            is_stuck = ~is_first & ~(size < 0.999 * before[()])
            is_noise = ~is_first & ~(size < 0.5 * before[()]) if self.equation.method == "cg" else is_stuck
            done = step.kept((size <= goal) | (is_noise & (size <= build.apply("sqrt", self.tolerance) * terms)))
            goes_on = step.kept(~done & ~is_stuck & is_finite(size) & (taken[()] < self.steps))
            system = System(
                lambda inner, along: run.pushed(inner, unknowns, along),
                preconditioner,
                run.value * (1 / (unit * size)),
                step.kept(0.5 * build.maximum(goal / size, self.tolerance)),
            )
            solution, count = KRYLOV[self.equation.method](
                step, system, build.select(goes_on, self.steps - taken[()], 0)
            )
            change = (solution * (unit * size)).stored(step)
            if not is_affine:
                change *= self.line_search(step, x, change, run.value, goes_on)[0]
            step.carry(x.parts, (x - change).parts)
            for variable, value in ((is_solved, done), (taken, taken[()] + count), (scale, unit), (before, size)):
                step.assign(variable, value)
            step.goes_on = goes_on
        return x, is_solved[()], taken[()]


def is_finite(x: Expr) -> Expr:
    return magnitude(x) < np.inf


def nonzero(x: Expr) -> Expr:
    return build.select(x > 0, x, 1)
