"""Expressions as LLVM values. Each is uniform, linear or varying across the lanes, and is computed once."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from gradpipe.cpu import arithmetic, ir, memory, streams
from gradpipe.cpu.frame import MAX_DETAILS, Word
from gradpipe.cpu.function import Function, Value
from gradpipe.cpu.instructions import Builder, lanes_of, value_type
from gradpipe.cpu.ir import BIT, I32, I64, listed
from gradpipe.cpu.transposes import ROW, can_turn, load_columns
from gradpipe.ir.analysis.evaluation import certain, on_both_sides, own_cost, unconditional
from gradpipe.ir.analysis.invariance import changes, largest
from gradpipe.ir.dtypes import INT, NO_OVERFLOW
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Fault, Load, Require, Select, Tensor, Var, ordered
from gradpipe.ir.multiply_add import as_multiply_add
from gradpipe.ir.operators import BOUNDARIES
from gradpipe.ir.statements import Block, For, Loop, Store, expressions_in, has_threads, under_conditions, writes
from gradpipe.ir.views import JOINED

WORTH_A_BRANCH = 12  # under a uniform condition, a side that costs more is skipped and not blended
WORTH_A_TEST = 60  # under a varying one, a side that costs more is skipped when no lane takes it
PROVEN = Value(BIT(1))  # a condition that has been checked


def value(f: Function, node: Expr) -> Value:
    if isinstance(node, Var):
        return f.variable(node)
    if node not in f.known:
        f.remember(node, compute(f, node))
    return f.known[node]


def compute(f: Function, node: Expr) -> Value:
    match node:
        case _ if node is JOINED:
            return Value(I64(0))
        case Const(number):
            return Value(value_type(node.dtype)(number))
        case Affine():
            return affine(f, node)
        case Load(tensor, (*leading, Apply() as last)) if is_along_boundary(f, tensor, leading, last):
            return Value.of(across_edge(f, tensor, leading, last))
        case Load() if f.lanes and node in (row := row_around(node)) and load_row(f, row):
            return f.known[node]
        case Load(tensor, index):
            return Value.of(at_element(f, tensor, index, partial(streamed, f, node)))
        case Select():
            return select(f, node)
        case Require(ok, inner):
            check(f, ok, node.fault, node.details)
            return value(f, inner)
        case Apply() if fused := as_multiply_add(node):
            return Value.of(multiply_add(f, fused.product, value(f, fused.addend), fused.is_negated))
        case Apply("and", (Apply("le", (Const(0), x)), Apply("lt", (same, extent)))) if is_bounds_test(
            f, x, same, extent
        ):
            return Value.of(f.b.icmp_unsigned("<", *f.alike(value(f, x), value(f, extent))))
        case Apply(op, args):
            operands = [value(f, arg) for arg in args]
            if op in ("lt", "le", "eq", "ne") and (mask := compare_lanes(f, node, *operands)):
                return Value.of(mask)
            alike = f.alike(*operands)
            result = arithmetic.operate(f.b, node, alike, f.unit.common)
            careful = op == "chain" and f.unit.careful
            return Value.of(arithmetic.mend_product(f.b, result, alike[0], alike[1], None) if careful else result)
    raise AssertionError(type(node).__name__)


def row_around(load: Load) -> list[Expr]:
    """On a short last axis, the neighbours of a component are there too, and are usually wanted."""
    match load.args, load.tensor.shape:
        case (*leading, Const(int(column))), (*_, Const(int(extent))) if JOINED not in leading:
            first = column - column % ROW
            return [load.tensor[*leading, k] for k in range(first, min(first + ROW, extent))]
    return []


def load_row(f: Function, row: Sequence[Expr]) -> bool:
    """Evaluates these loads of neighbouring elements together, if the lanes lie apart."""
    first = row[0]
    assert isinstance(first, Load)
    if not any(map(f.varies, first.args)):
        return False
    address = memory.locate(f, f.buffers[first.tensor], first.dtype, [value(f, part) for part in first.args])
    if is_turned := can_turn(f, address, len(row)):
        for load, column in zip(row, load_columns(f, address, len(row)), strict=True):
            if load not in f.known:
                f.remember(load, Value.of(column))
    return is_turned


def load_squares(f: Function, body: Block) -> None:
    """Before a vector loop's body that transposes: x[i, j], x[i, j + 1], ... for lanes along `i`."""
    due = due_loads(body) if len(body) >= f.lanes else set()
    for load in ordered(due):
        if isinstance(load, Load) and load.args and load not in f.known and not f.varies(last := load.args[-1]):
            row = [load.tensor[*load.args[:-1], last + k] for k in range(f.lanes)]
            if due.issuperset(row) and not any(part.reads_array for part in load.args):
                load_row(f, row)


def is_bounds_test(f: Function, x: Expr, same: Expr, extent: Expr) -> bool:
    """One unsigned comparison then tests both ends. Lanes in a row have a still cheaper way."""
    return x is same and x.dtype == INT and extent.bounds[0] >= 0 and not value(f, x).stride


def streamed(f: Function, element: Expr, address: memory.Address) -> ir.Value:
    streams.prefetch(f, element, address, is_write=False)
    return memory.load(f, address)


def multiply_add(f: Function, product: Apply, addend: Value, negated: bool = False) -> ir.Value:
    """Fused here and not by LLVM, so that an expression gives the same bits in every kernel."""
    x, y, other = f.alike(*(value(f, factor) for factor in product.args), addend)
    result = f.b.intrinsic("fmuladd", f.b.fneg(x) if negated else x, y, other)
    return arithmetic.mend_product(f.b, result, x, y, other) if product.op == "chain" and f.unit.careful else result


def affine(f: Function, node: Affine) -> Value:
    b = f.b
    scalars: list[ir.Value] = []
    vectors: list[ir.Value] = []
    stride = 0
    for arg, scale in zip(node.args, node.scales, strict=True):
        term = value(f, arg)
        (vectors if term.stride is None else scalars).append(b.scaled(term.base, scale))
        stride += scale * (term.stride or 0)
    base = b.total(scalars, node.offset)
    if not vectors:
        return Value(base, stride) if stride or not f.varies(node) else Value.of(b.splat(base, f.lanes))
    total = f.vector(Value(base, stride))
    for vector in vectors:
        total = b.add(total, vector)
    return Value.of(total)


def compare_lanes(f: Function, node: Apply, left: Value, right: Value) -> ir.Value | None:
    """`i + lane < n` as `lane < n - i`, in 32 bits: one comparison where 64 bits would take two."""
    small = all(abs(end) < NO_OVERFLOW for arg in node.args for end in arg.bounds)
    if node.args[0].dtype != INT or not small or left.stride is None or right.stride is None:
        return None
    if abs(step := left.stride - right.stride) != 1:
        return None
    gap = f.b.add(f.b.sub(right.base, left.base), I64(int(node.op == "le")))
    return lanes_against(f, "<" if node.op == "le" else arithmetic.COMPARISONS[node.op], gap, step)


def lanes_against(f: Function, comparison: str, limit: ir.Value, step: int = 1) -> ir.Value:
    """The lanes `k` in which `step * k` compares so with the limit."""
    b = f.b
    near = b.intrinsic("smax", b.intrinsic("smin", limit, I64(f.lanes)), I64(-f.lanes))
    steps = listed(I32, [step * lane for lane in range(f.lanes)])
    return b.icmp_signed(comparison, steps, b.splat(b.trunc(near, I32), f.lanes))


def at_element(
    f: Function, tensor: Tensor, index: Sequence[Expr], use: Callable[[memory.Address], ir.Value]
) -> ir.Value:
    """`use` the address of an element. A boundary costs a gather only in the vectors that cross it."""

    def using(last: Expr) -> ir.Value:
        constant = last.offset if isinstance(last, Affine) else 0
        address = memory.locate(
            f, f.buffers[tensor], tensor.dtype, [*leading, value(f, last - constant if constant else last)], constant
        )
        return use(address)

    def branch(last: Expr) -> Callable[[], ir.Value]:
        return f.scope()(lambda: using(last))

    leading = [value(f, part) for part in index[:-1]]
    match index[-1:]:
        case [Apply(op, (inner, extent)) as last] if op in BOUNDARIES and not f.varies(extent):
            if value(f, inner).stride == 1:
                first, room = value(f, inner).base, f.b.sub(value(f, extent).base, I64(f.lanes))
                inside = f.b.and_(f.b.icmp_signed(">=", first, I64(0)), f.b.icmp_signed("<=", first, room))
                return f.b.either(inside, branch(inner), branch(last))
    return using(index[-1]) if index else use(memory.locate(f, f.buffers[tensor], tensor.dtype, ()))


def is_along_boundary(f: Function, tensor: Tensor, leading: Sequence[Expr], last: Apply) -> bool:
    if last.op not in BOUNDARIES or f.buffers[tensor].lanes or any(map(f.varies, (*leading, last.args[1]))):
        return False
    return value(f, last.args[0]).stride == 1


def across_edge(f: Function, tensor: Tensor, leading: Sequence[Expr], last: Apply) -> ir.Value:
    """Neighbouring elements through a boundary: one load for the lanes inside the axis, and one for each outside."""
    b, (inner, extent) = f.b, (value(f, arg) for arg in last.args)
    row = [value(f, part) for part in leading]

    def load(position: Value) -> ir.Value:
        return memory.load(f, memory.locate(f, f.buffers[tensor], tensor.dtype, [*row, position]))

    is_inside = b.icmp_unsigned("<", *f.alike(inner, Value(b.intrinsic("smax", extent.base, I64(0)))))
    with f.scope(f.narrowed(is_inside)):
        result = b.variable((inside := load(inner)).type)
    b.store(inside, result)
    with b.each_lane(f.narrowed(b.not_(is_inside))) as lane:
        folded = arithmetic.operate(b, last, [b.add(inner.base, b.zext(lane, I64)), extent.base], ())
        is_its = b.icmp_signed("==", listed(I32, range(f.lanes)), b.splat(lane, f.lanes))
        b.store(b.select(is_its, b.splat(load(Value(folded)), f.lanes), b.load(result, typ=inside.type)), result)
    return b.load(result, typ=inside.type)


def pending(f: Function, roots: Iterable[Expr]) -> list[Expr]:
    """The nodes that evaluating the roots would add to those known."""
    found: dict[Expr, None] = {}
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in found and node not in f.known:
            found[node] = None
            stack += node.args
    return list(found)


def harmless_in(f: Function) -> Callable[[Expr], bool]:
    """A test of whether a node may be evaluated here even if nothing needs it."""

    @cache
    def is_harmless(node: Expr) -> bool:
        risky = isinstance(node, Require) or (isinstance(node, Load) and bool(node.args))
        return node in f.known or (not risky and all(map(is_harmless, node.args)))

    return is_harmless


def evaluate_early(f: Function, roots: Sequence[Expr], sure: set[Expr], wanted: Callable[[Expr], bool]) -> None:
    """Evaluate here the largest wanted parts of the roots that are `sure` to be needed, or can do no harm."""
    for eligible in (sure.__contains__, harmless_in(f)):
        for node in largest(roots, lambda node: node in f.known or (wanted(node) and eligible(node))):  # noqa: B023
            value(f, node)


def due_loads(block: Block) -> set[Expr]:
    """A select that needs one of these on one side then needs no mask or branch, and shares what it computes."""
    plain = [statement for statement in block if isinstance(statement, Store)]
    if len(plain) < len(block):
        return set()
    sure, changing = certain(*(part for store in plain for part in store.expressions())), writes(block)
    return {n for n in sure if isinstance(n, Load) and not n.may_fault and n.tensors.isdisjoint(changing)}


def hoist(f: Function, loop: For | Loop, will_run: bool = True) -> None:
    """Before a loop, evaluate what doesn't change in it; if it may not run, only what can do no harm."""
    f.forget(changes(loop).tensors)
    own = (part for statement in under_conditions(loop.body) for part in statement.expressions())
    roots = list(own) if has_threads(loop) else expressions_in(loop.body)  # a kernel is a function of its own
    evaluate_early(f, roots, certain(*unconditional(loop.body)) if will_run else set(), changes(loop).spare)


def select(f: Function, node: Select) -> Value:
    b, sides = f.b, (node.then, node.otherwise)
    condition = value(f, node.condition)
    both = on_both_sides(node)
    both = both | f.due if f.due else both
    evaluate_early(f, sides, both, both.__contains__)
    costs = [sum(map(own_cost, pending(f, [side]))) for side in sides]
    cheap = [
        side for side, cost in zip(sides, costs, strict=True) if cost <= WORTH_A_BRANCH or condition.stride is None
    ]
    evaluate_early(f, cheap, set(), lambda part: True)
    if all(side in f.known or isinstance(side, Var) for side in sides):
        values = [value(f, side) for side in sides]
        # A choice between vectors by a scalar would be a branch, which data seldom lets the processor predict.
        if condition.stride is None or (node.condition.reads_array and any(v.stride is None for v in values)):
            return Value.of(b.select(f.vector(condition), *map(f.vector, values)))
        return Value.of(b.select(condition.base, *f.alike(*values)))

    def taking(side: Expr, mask: ir.Value | None = None) -> ir.Value:
        with f.scope(mask):
            result = value(f, side)
            return f.vector(result) if f.varies(node) else result.base

    if condition.stride == 0:
        return Value.of(b.either(condition.base, lambda: taking(node.then), lambda: taking(node.otherwise)))

    def masked(side: Expr, taken: ir.Value) -> ir.Value:
        mask, parts = f.narrowed(taken), pending(f, [side])
        # A load from one address ignores the mask, so it must not run for no lane at all.
        unmasked = any(isinstance(part, Load) and part.args and not any(map(f.varies, part.args)) for part in parts)
        if not unmasked and sum(map(own_cost, parts)) <= WORTH_A_TEST:
            return taking(side, mask)
        unused = b.splat(value_type(node.dtype)(0), f.lanes)
        return b.either(b.any(mask), lambda: taking(side, mask), lambda: unused)

    opposite = b.xor(condition.base, condition.base.type(1))
    return Value.of(b.select(condition.base, masked(node.then, condition.base), masked(node.otherwise, opposite)))


def check(f: Function, ok: Expr, fault: Fault, details: Sequence[Expr]) -> None:
    """Leave the function if an active lane fails. Of several threads, the first to fail reports."""
    b, holds = f.b, value(f, ok)
    if holds is PROVEN:
        return
    holding = holds.base if f.mask is None else f.vector(holds)
    failing = b.xor(holding, holding.type(1))
    failing = f.narrowed(failing) if lanes_of(failing) else failing
    number = f.unit.faults.setdefault(fault, len(f.unit.faults) + 1)
    assert len(details) <= MAX_DETAILS
    with b.if_then(b.any(failing), likely=False), f.scope():
        values = [value(f, detail) for detail in details]
        lane = b.first_lane(b.bits(failing)) if lanes_of(failing) else I32(0)
        told = [v.base if v.stride == 0 else b.extract_element(f.vector(v), lane) for v in values]
        with b.if_then(claim_fault(b, f.frame, number)):
            for position, detail in enumerate(told):
                b.store(detail, b.element(f.frame, I64, Word.DETAILS + position))
        b.ret_void()
    f.remember(ok, PROVEN)


def claim_fault(b: Builder, frame: ir.Value, number: int) -> ir.Value:
    """Record a fault unless there is one already, and say whether this one was recorded."""
    word = b.element(frame, I64, Word.FAULT)
    swap = f"cmpxchg {word.typed}, i64 0, i64 {number:d} monotonic monotonic"
    return b.instruction(BIT, f"extractvalue {b.instruction(ir.Type('{i64, i1}'), swap).typed}, 1")
