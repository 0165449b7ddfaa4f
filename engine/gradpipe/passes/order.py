"""The passes, in the order in which they run. Any of the `SWITCHES` can be turned off, and no result may change."""

from collections.abc import Callable, Iterable

from gradpipe.ir.statements import Program
from gradpipe.ir.verifier import verify
from gradpipe.passes.arithmetic.powers import multiply_out_powers
from gradpipe.passes.arithmetic.regroup import hoist_signs, shorten_recurrences, sum_factors_first, use_reciprocals
from gradpipe.passes.arithmetic.widen import widen_sums
from gradpipe.passes.checks.hoist import hoist_checks
from gradpipe.passes.checks.simplify import expand_operators, remove_dead_code, simplify
from gradpipe.passes.fusion.assemble import assemble
from gradpipe.passes.fusion.conditions import share_conditions
from gradpipe.passes.fusion.merge import merge_nests
from gradpipe.passes.fusion.replays import merge_replays
from gradpipe.passes.loops.calls import lower_calls
from gradpipe.passes.loops.distribute import distribute, order_loops
from gradpipe.passes.loops.gathers import scatter_to_gather
from gradpipe.passes.loops.interchange import sink_loops
from gradpipe.passes.loops.spellings import respell
from gradpipe.passes.loops.unroll import unroll_reductions
from gradpipe.passes.memory.aliases import drop_copies
from gradpipe.passes.memory.choices import cut_deep_choices
from gradpipe.passes.memory.cropping import crop
from gradpipe.passes.memory.inline import inline, inline_picks
from gradpipe.passes.memory.layouts import lay_out
from gradpipe.passes.memory.padding import pad_boundaries
from gradpipe.passes.memory.precompute import name_invariants, pack_factors, tabulate
from gradpipe.passes.memory.recompute import recompute_pairs
from gradpipe.passes.memory.scalars import forward_scalars
from gradpipe.passes.setting import Setting
from gradpipe.passes.sums.contractions import normalise_contractions
from gradpipe.passes.sums.domains import reindex_sums
from gradpipe.passes.sums.masks import spread_masks

Pass = Callable[[Program, Setting], Program]

# Before differentiation. These keep to single assignment, and make the adjoint simpler.
PREPARE: tuple[Pass, ...] = (
    remove_dead_code,
    cut_deep_choices,
    simplify,
    hoist_checks,
    respell,
    unroll_reductions,
    simplify,
    shorten_recurrences,
    sink_loops,
    name_invariants,
    pad_boundaries,
    distribute,
    crop,
    spread_masks,
    reindex_sums,
    normalise_contractions,
    pack_factors,
    inline_picks,
)

# After it, for every target: take the program apart into single stores, simplify those, and fuse them again.
STREAMLINE: tuple[Pass, ...] = (
    lower_calls,
    expand_operators,
    hoist_checks,
    forward_scalars,
    distribute,
    scatter_to_gather,
    order_loops,
    crop,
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
    merge_replays,
    share_conditions,
    remove_dead_code,
    multiply_out_powers,
    use_reciprocals,
    hoist_signs,
    tabulate,
)

SWITCHES = {step.__name__ for step in (*PREPARE, *STREAMLINE)} - {"lower_calls", "expand_operators"} | {
    "guess_steps",
}


def run(
    passes: Iterable[Pass], program: Program, setting: Setting, check: Callable[[Program], None] = verify
) -> Program:
    for step in passes:
        if setting.allows(step.__name__):
            try:
                before, program = program, step(program, setting)
                if setting.observer and program != before:
                    setting.observer(step.__name__, before, program)
            except Exception as error:
                error.add_note(f"in the pass {step.__name__}")
                raise
    check(program)
    return program


def prepare(program: Program, setting: Setting) -> Program:
    return run(PREPARE, program, setting)


def streamline(program: Program, setting: Setting) -> Program:
    return run(STREAMLINE, program, setting)


def plain(program: Program, setting: Setting) -> Program:
    """With only what a target needs, so that everything runs in the order written."""
    return run((lower_calls, expand_operators), program, setting)


def readable(program: Program, setting: Setting) -> Program:
    """Tidied for people, with each stage still a tensor."""
    return run((expand_operators, forward_scalars, assemble, simplify), program, setting)
