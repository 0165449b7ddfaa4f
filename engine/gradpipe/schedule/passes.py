"""The scheduler, as lists of passes. Any pass in `OPTIONAL` can be left out, and the result must not change."""

from collections.abc import Callable, Iterable

from gradpipe.ir.statements import Program
from gradpipe.ir.verifier import verify
from gradpipe.schedule.checks import hoist_checks
from gradpipe.schedule.contractions import pack_factors
from gradpipe.schedule.distribute import distribute
from gradpipe.schedule.factors import name_invariants, shorten_recurrences, sum_factors_first
from gradpipe.schedule.gathers import scatter_to_gather
from gradpipe.schedule.interchange import sink_loops
from gradpipe.schedule.kernels import CHOICES, make_kernels
from gradpipe.schedule.layouts import lay_out
from gradpipe.schedule.merge import merge_nests, share_conditions
from gradpipe.schedule.padding import pad_boundaries
from gradpipe.schedule.pointwise import assemble, drop_copies, inline, inline_picks
from gradpipe.schedule.reciprocals import use_reciprocals
from gradpipe.schedule.recompute import recompute_pairs
from gradpipe.schedule.scalars import forward_scalars, unroll_reductions
from gradpipe.schedule.setting import Setting
from gradpipe.schedule.signs import hoist_signs
from gradpipe.schedule.simplify import expand_operators, remove_dead_code, simplify
from gradpipe.schedule.tables import tabulate
from gradpipe.schedule.twins import merge_twin_loops
from gradpipe.schedule.widen import widen_sums

Pass = Callable[[Program, Setting], Program]

# Before differentiation. These keep to single assignment, and make the adjoint simpler.
PREPARE: tuple[Pass, ...] = (
    remove_dead_code,
    simplify,
    hoist_checks,
    unroll_reductions,
    simplify,
    shorten_recurrences,
    sink_loops,
    name_invariants,
    pad_boundaries,
    distribute,
    inline_picks,
)

# After it, for every target: take the program apart into single stores, simplify those, and fuse them again.
STREAMLINE: tuple[Pass, ...] = (
    expand_operators,
    hoist_checks,
    forward_scalars,
    distribute,
    scatter_to_gather,
    assemble,
    drop_copies,
    inline,
    assemble,
    drop_copies,
    simplify,
    recompute_pairs,
    sum_factors_first,
    pack_factors,
    widen_sums,
    inline,
    lay_out,
    merge_nests,
    forward_scalars,
    merge_twin_loops,
    share_conditions,
    remove_dead_code,
    use_reciprocals,
    hoist_signs,
    tabulate,
)

REQUIRED = {"expand_operators"}
OPTIONAL = sorted(
    {step.__name__ for step in (*PREPARE, *STREAMLINE, make_kernels)} - REQUIRED | {"guess_steps", *CHOICES}
)


def run(passes: Iterable[Pass], program: Program, setting: Setting) -> Program:
    for step in passes:
        if setting.allows(step.__name__):
            program = step(program, setting)
    verify(program)
    return program


def prepare(program: Program, setting: Setting) -> Program:
    return run(PREPARE, program, setting)


def streamline(program: Program, setting: Setting) -> Program:
    return run(STREAMLINE, program, setting)


def optimise(program: Program, setting: Setting) -> Program:
    """For the CPU."""
    return run((*STREAMLINE, make_kernels), program, setting)


def plain(program: Program) -> Program:
    """With only what a target needs, so that everything runs in the order written."""
    return expand_operators(program)


def readable(program: Program, setting: Setting) -> Program:
    """Tidied for people, with each stage still a tensor."""
    return run((expand_operators, forward_scalars, assemble, simplify), program, setting)
