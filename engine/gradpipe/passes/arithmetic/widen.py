"""Long `float32` sums are kept in `float64`, so that their error doesn't grow with their length."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from math import prod

from gradpipe.ir import build
from gradpipe.ir.analysis.contractions import is_contraction
from gradpipe.ir.analysis.nests import Nest, is_read_from_data, unfolded
from gradpipe.ir.analysis.scopes import Scope, each_block
from gradpipe.ir.analysis.uses import Uses
from gradpipe.ir.dtypes import FLOAT32, FLOAT64, INT
from gradpipe.ir.expr import Apply, Const, Expr, Require, Tensor, ordered, union
from gradpipe.ir.rewrite import Index, map_statements
from gradpipe.ir.statements import (
    Block,
    For,
    Loop,
    Notice,
    Program,
    Statement,
    Store,
    copy,
    fill,
    index_over,
    nest,
    raising,
    stores,
    with_notice,
)
from gradpipe.ir.views import rejoined
from gradpipe.passes.setting import USUAL_SEGMENT, Setting

SHORT_SUM, LONG_SUM = 64, 1024
SPREAD, CROWDED = (
    2048,
    8192,
)  # a scatter's terms for each element: fewer on average may stay narrow, more in one may not

Loops = tuple[For | Loop, ...]


def widen_sums(program: Program, setting: Setting) -> Program:
    """t = 0; for i: t += x[i]  ->  wide = 0; for i: wide += x[i]; t = float32(wide)

    Only running totals are wide: a vector loop still adds a block of terms in `float32` first. A scatter that seems
    to spread its terms over many elements stays narrow, and the run reports if they were crowded after all.
    """
    sizes = {extent for parameter in program.parameters for extent in parameter.extents}
    crowded = Tensor("crowded", INT)

    def transform(block: Block, scope: Scope) -> Iterator[Statement]:
        uses = Uses(block)
        sums: defaultdict[Tensor, list[Expr | None]] = defaultdict(list)
        for tensor, terms in (found for statement in block for found in long_sums(statement, (), setting)):
            sums[tensor].append(terms if setting.may_assume and not scope.is_in_nest else None)
        wide: dict[Tensor, Tensor] = {}
        after: defaultdict[int, list[Statement]] = defaultdict(list)
        changed: dict[int, Block] = dict(enumerate((statement,) for statement in block))

        def retarget(statement: Statement) -> Block:
            if isinstance(statement, Store) and statement.tensor in wide:
                value = statement.value if statement.combine == "add" else build.cast(statement.value, FLOAT64)
                return (replace(statement, tensor=wide[statement.tensor], value=value),)
            return (statement,)

        for tensor in ordered(scope.declared.intersection(sums)):
            first_read = min(uses.readers[tensor], default=len(block))
            writers = [position for position in uses.writers[tensor] if position < first_read]
            later = [block[position] for position in uses.writers[tensor] if position >= first_read]
            if not writers or not all(isinstance(s, Loop) and tensor in {c.state for c in s.carries} for s in later):
                continue
            if not sets_all(block[writers[0]], tensor):  # the test or the copy below reads every element
                changed[writers[0]] = (*fill(tensor, 0), *changed[writers[0]])
            counts = [
                terms for terms in sums[tensor] if terms is not None and terms.free <= sizes and scope.can_shape(terms)
            ]
            terms = build.affine((count, 1) for count in counts)
            if len(counts) == len(sums[tensor]) and setting.typical(terms) < SPREAD * setting.elements(tensor.shape):
                after[writers[-1]] += crowding_test(tensor, terms, crowded)
                continue
            wide = {tensor: replace(tensor, dtype=FLOAT64)}
            changed |= {position: map_statements(changed[position], retarget) for position in writers}
            after[writers[-1]] += copy(tensor, wide[tensor])
        return (statement for position in changed for statement in (*changed[position], *after[position]))

    notice = Notice(crowded, "A scatter was crowded.", "wrong assumption")
    return with_notice(each_block(program, transform, [crowded]), notice)


def sets_all(statement: Statement, tensor: Tensor) -> bool:
    box = Nest.of(statement)
    own = (store for store in box.body if isinstance(store, Store) and store.tensor is tensor)
    return any(len(store.index) == len(box.loops) and box.reaches_all(store) for store in own)


def crowding_test(tensor: Tensor, terms: Expr, flag: Tensor) -> Block:
    """If terms are of about one size, an element's share of the total magnitude is its share of the terms."""
    most, total = (Tensor(name, FLOAT32, (), tensor.stage) for name in ("most", "total"))
    size = build.apply("abs", tensor[index := index_over(tensor.shape)])
    measuring = nest(index, tensor.shape, Store(most, (), size, "max"), Store(total, (), size, "add"))
    is_crowded = build.cast(terms, FLOAT32) * most[()] > CROWDED * total[()]
    return (*fill(most, 0), *fill(total, 0), *measuring, raising(flag, is_crowded))


def long_sums(statement: Statement, loops: Loops, setting: Setting) -> Iterator[tuple[Tensor, Expr | None]]:
    """With each scatter, about how many terms it has. A reduction widens for next to nothing, and so widens sooner."""
    match statement:
        case Store(value=Apply("mul", (Const(0), _))):
            pass  # a sum of zeros is exact
        case Store(tensor, index, _, "add") if tensor.dtype == FLOAT32:
            summed = [loop for loop in loops if not any(spreads(part, loop) for part in rejoined(index, tensor.shape))]
            if any(part.tensors for part in index) or any(map(is_read_from_data, set(loops) - set(summed))):
                meeting = [loop for loop in loops if loop.var not in index]  # in `d_x[n, label[n]]`, no two terms do
                yield from [(tensor, points_in(loops, index))] * is_long(meeting, setting)
            elif most_terms([loop for loop in summed if isinstance(loop, For)]) > SHORT_SUM or is_long(summed, setting):
                yield tensor, None
        case For() if is_contraction(box := Nest.of(statement)):
            (store,) = stores(box.body)
            # A matrix product adds its terms a panel at a time. Not so `d_w[r] += x[i + r] * g[i]`.
            is_correlation = any(factor.free.issuperset(box.vars) for factor in store.value.args)
            around = (*loops, *(box.loops if is_correlation else ()))
            summed = [loop for loop in around if not any(spreads(part, loop) for part in store.index)]
            yield from [(store.tensor, None)] * (store.tensor.dtype == FLOAT32 and is_long(summed, setting))
        case _:
            inner = (*loops, statement) if isinstance(statement, For | Loop) else loops
            for child in statement.children():
                yield from long_sums(child, inner, setting)


def points_in(loops: Loops, index: Index) -> Expr:
    """With a range that is read from the data, at least as many as the arrays of subscripts have entries."""
    lengths = [
        build.const(USUAL_SEGMENT) if is_read_from_data(loop) else build.trip_count(loop.start, loop.stop)
        for loop in loops
    ]
    subscripts = union(part.tensors for part in index) if any(map(is_read_from_data, loops)) else ()
    return reduce(build.maximum, (build.product(t.shape) for t in ordered(subscripts)), build.product(lengths))


def spreads(subscript: Expr, loop: For | Loop) -> bool:
    """Whether a loop's iterations go to different elements, but for a few."""
    atoms, _ = build.terms(unfolded(subscript.value if isinstance(subscript, Require) else subscript))
    coarser = (atom for atom in atoms if isinstance(atom, Apply) and atom.op == "floordiv")
    is_halved = any(atom.args[1].bounds[1] <= SHORT_SUM and spreads(atom.args[0], loop) for atom in coarser)
    rows = (atom.args for atom in atoms if isinstance(atom, Apply) and atom.op == "mul")  # as in `i * N + j`
    is_row = any(spreads(x, loop) and n.bounds[0] > 0 for pair in rows for x, n in (pair, pair[::-1]))
    return ((is_row or loop.var in atoms) and not any(atom.reads_array for atom in atoms)) or is_halved


def most_terms(loops: Sequence[For | Loop]) -> int:
    return prod(max(loop.stop.bounds[1] - loop.start.bounds[0], 0) for loop in loops)


def is_long(loops: Sequence[For | Loop], setting: Setting) -> bool:
    is_known = all(setting.is_estimated(*loop.expressions()[:2]) for loop in loops)
    return most_terms(loops) > LONG_SUM and not (is_known and prod(setting.ranges(loops).values()) <= LONG_SUM)
