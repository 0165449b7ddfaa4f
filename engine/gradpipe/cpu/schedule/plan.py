"""Planning each nest of a block."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gradpipe.cpu.schedule.collapse import collapsed
from gradpipe.cpu.schedule.costs import LATENCY, Surroundings
from gradpipe.cpu.schedule.planner import Planner
from gradpipe.cpu.schedule.splits import at_seam, by_stairs, without_divisions
from gradpipe.cpu.schedule.starts import fills, started
from gradpipe.cpu.schedule.tiles import rebuilt
from gradpipe.ir.analysis.evaluation import cost, path_cost
from gradpipe.ir.analysis.nests import Nest, is_flat
from gradpipe.ir.expr import Tensor, Var
from gradpipe.ir.rewrite import map_expressions, rehoused, relocate, replacing
from gradpipe.ir.statements import Block, For, Loop, Statement, expressions_in
from gradpipe.passes.memory.layouts import Layout

Layouts = dict[tuple[Tensor, int], Layout]


@dataclass(frozen=True)
class Planned:
    """`copies` maps each tensor that must be transposed first, and the axis that goes last, to its copy.

    `granules` says in what multiples each loop runs best.
    """

    block: Block
    cost: float
    copies: Mapping[tuple[Tensor, int], Layout] = field(default_factory=dict)
    granules: Mapping[Var, int] = field(default_factory=dict)


def plan_block(block: Block, around: Surroundings, copies: Layouts) -> Planned:
    if around.setting.allows("split_loops"):
        block = tuple(piece for whole in block for part in without_divisions(whole) for piece in at_seam(part, around))
    parts = [plan_statement(statement, around, copies) for statement in block]
    for fill in fills(block) if around.setting.allows("drop_fills") else ():
        if fused := started(parts[fill.user].block, fill):
            parts[fill.position], parts[fill.user] = Planned((), 0), replace(parts[fill.user], block=fused)
    return Planned(
        tuple(statement for part in parts for statement in part.block),
        sum(part.cost for part in parts),
        {key: copy for part in parts for key, copy in part.copies.items()},
        {var: max(p.granules.get(var, 1) for p in parts) for part in parts for var in part.granules},
    )


def plan_statement(statement: Statement, around: Surroundings, copies: Layouts) -> Planned:
    """As one nest; or, if that costs less, its outermost loop as it stands, around what is best for its body."""
    if not isinstance(statement, For):
        return plan_inside(statement, around, copies)
    box = Nest.of(statement)
    if around.setting.allows("split_loops") and (stairs := by_stairs(box, around)):
        return plan_inside(*stairs, copies)
    if around.setting.allows("collapse_loops"):
        box, around = collapsed(box, around)
    planner = Planner(box, around)
    plan, price = planner.best()
    if planner.sequential or not is_flat(box.body):
        inside = plan_inside(statement, around, copies)
        if inside.cost < price or plan.vector is None:
            return inside

    def vectorise(nest: For, length: float) -> Block:
        return plan_statement(nest, Surroundings(around.setting, {nest.var: length}), {}).block

    turned = planner.costs.transposed(plan).items()
    near = {tensor: Layout.axis_last(tensor, axis) for tensor, axis in turned if tensor in planner.costs.near}
    far = {key: copies.setdefault(key, Layout.axis_last(*key)) for key in turned if key[0] not in near}
    filling = (fill for tensor, layout in near.items() for fill in layout.filled_from(tensor))
    before = plan_block(map_expressions(filling, replacing(around.in_use)), Surroundings(around.setting, {}), {}).block
    body = relocate(box.body, near | {tensor: layout for (tensor, _), layout in far.items()})
    block, granules = rebuilt(planner, plan, body, vectorise)
    return Planned(before + block, price, far, granules)


def plan_inside(statement: Statement, around: Surroundings, copies: Layouts) -> Planned:
    own = cost(*statement.expressions()) + 1
    if not statement.children():
        return Planned((statement,), own)
    repeats, around = around.setting.share(statement), replace(around, in_use={})
    if isinstance(statement, For | Loop):
        trips = around.setting.ranges([statement], around.trips)
        repeats = trips[statement.var]
        around = replace(around, trips=trips, share=around.share / repeats)
    inner = plan_block(statement.children(), replace(around, code_price=around.code_price / repeats), copies)
    # A step waits for the one before it, and each of its statements for the last, however few elements they have.
    usual = (s for s in statement.children() if isinstance(statement, Loop) and around.setting.share(s) == 1)
    waiting = sum(LATENCY * (2 + path_cost(*expressions_in([each])) / 2) for each in usual if each.children())
    return replace(inner, block=rehoused(statement, inner.block), cost=own + repeats * (inner.cost + waiting))
