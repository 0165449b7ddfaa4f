"""A short seeded run of `make fuzz`, and a fault in each family of passes that it must find and name."""

from dataclasses import replace

import pytest

from fuzz.shrinking import shrunk
from fuzz.trials import drawn
from gradpipe.cpu.schedule import threads
from gradpipe.cuda import teams
from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.statements import For, Loop, stores
from gradpipe.passes.arithmetic import regroup
from gradpipe.passes.fusion import merge
from gradpipe.passes.loops import distribute, unroll
from gradpipe.passes.memory import scalars
from gradpipe.passes.sums.terms import Sum


@pytest.mark.parametrize("seed", range(40))
def test_a_drawn_program(seed):
    drawn(seed).run()


def off_by_one(right):
    return lambda facts, larger, smaller, slack=0: right(facts, larger, smaller, slack - 1)


def without_the_last_step(right):
    return lambda loop: right(replace(loop, stop=loop.stop - 1))


def one_term_more(right):
    def narrowed(*arguments):
        *outer, inner = (whole := right(*arguments)).loops
        return replace(whole, loops=(*outer, replace(inner, stop=inner.stop + 1)))

    return narrowed


def never_conflicting(right):
    return lambda first, second: right(first, replace(second, uses={}))


def forgetting_conditions(right):
    return lambda forwarder, condition, body: tuple(forwarder.block(body))


def losing_the_sign(right):
    return lambda node: (parts := right(node)) and (2 * abs(parts[0]), parts[1])


def repeated(right):
    def split(statement, scope):
        is_repeatable = isinstance(statement, For) and not scope.loops and statement.reads.isdisjoint(statement.writes)
        if not is_repeatable or any(store.combine for store in stores([statement])):
            return right(statement, scope)
        return (Loop(build.loop_var("again", 0, 30), build.const(0), build.const(30), (statement,)),)

    return split


def overlapping(right):
    return lambda kernel, part: right(kernel, part) - 1 if part is not kernel.part else right(kernel, part)


def without_barriers(right):
    return lambda *arguments: tuple(s for s in right(*arguments) if not isinstance(s, teams.Barrier))


# The first seed to try, what is broken and how, and the passes that may be blamed.
FAULTS = {
    "checks": (0, Facts, "at_least", off_by_one, {"simplify"}),
    "loops": (0, unroll, "unrolled", without_the_last_step, {"unroll_reductions"}),
    "sums": (0, Sum, "narrowed", one_term_more, {"reindex_sums"}),
    "fusion": (0, merge, "join", never_conflicting, {"merge_nests", "make_kernels"}),
    "memory": (22, scalars.Forwarder, "branch", forgetting_conditions, {"forward_scalars", "unroll_reductions"}),
    "arithmetic": (11, regroup, "split_off", losing_the_sign, {"hoist_signs"}),
    "work": (1, distribute, "split", repeated, {"distribute"}),
    "threads": (0, threads.Kernel, "boundary", overlapping, {"make_kernels"}),
    "cuda": (0, teams.Exchange, "merge", without_barriers, {"map_to_threads"}),
}


@pytest.mark.parametrize("family", FAULTS)
def test_a_planted_fault_is_found_and_named(family, monkeypatch):
    first, owner, name, broken, culprits = FAULTS[family]
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    trials = (replace(drawn(seed), is_native=False) for seed in range(first, first + 200))
    small = (t for t in trials if t.route != "large" and (t.machine is None) == (family == "cuda"))
    trial = next(t for t in small if (failure := t.failure()) and failure[0] in culprits)
    if family == "work":
        assert "operations" in trial.failure()[1]
    if family == "loops":
        smaller = shrunk(trial, "unroll_reductions", 5)
        assert len(str(smaller.case.pipeline)) < len(str(trial.case.pipeline))
        assert smaller.failure()[0] == "unroll_reductions"
