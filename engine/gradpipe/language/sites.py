"""From expressions that hold deferred values to statements. Each is computed once, where `placement` says.

y[i] = x[i] - sum(x)    ->    s = 0
                              for j in range(N): s += x[j]
                              for i in range(N): y[i] = x[i] - s
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import inf

from gradpipe.ir import build
from gradpipe.ir.dtypes import BOOL, FLOAT64, FLOATS, INT, RANGES, Number, identity
from gradpipe.ir.expr import Const, Expr, Load, Select, Tensor, Var
from gradpipe.ir.rewrite import Rewrite, rebuild, replacing
from gradpipe.ir.statements import Carry, If, Loop, Store, fill, index_over
from gradpipe.language.complexes import Pair, multiply
from gradpipe.language.deferred import (
    Deferred,
    Definition,
    Domain,
    Procedure,
    Range,
    Reduction,
    Storage,
    domain_of,
    is_pending,
    variables,
    without_surrogates,
)
from gradpipe.language.frames import Frame
from gradpipe.language.placement import Placement, placement


@dataclass(frozen=True)
class Site:
    """Where expressions are evaluated: in a frame, under the `conditions` of the lazy branches around them.

    An expression's variables are formal. Every loop gets a fresh one, which `values` puts in their place.
    `spend` counts the work done against a limit.
    """

    frame: Frame
    stage: str
    spend: Callable[[], None]
    values: Mapping[Var, Expr] = field(default_factory=dict)
    conditions: tuple[Expr, ...] = ()
    done: ChainMap[Expr, Expr] = field(default_factory=ChainMap)

    @cached_property
    def substitute(self) -> Rewrite:
        return replacing(self.values)

    def moved(self, frame: Frame, values: Mapping[Var, Expr], conditions: Sequence[Expr] = ()) -> "Site":
        return Site(frame, self.stage, self.spend, values, tuple(conditions))

    def assuming(self, condition: Expr) -> "Site":
        return replace(self, conditions=(*self.conditions, condition), done=self.done.new_child())

    def value(self, node: Expr) -> Expr:
        """The expression in the IR's own terms, once the statements of its deferred values are emitted."""
        if not is_pending(node):
            return self.substitute(node)
        if node not in self.done:
            self.spend()
            self.done[node] = self._value(node)
        return self.done[node]

    def _value(self, node: Expr) -> Expr:
        match node:
            case Load(Deferred(definition=definition, position=position), args):
                given, count = [self.value(arg) for arg in args], len(definition.captured)
                tensors, row = self.computed(definition, dict(zip(definition.captured, given, strict=False)))
                return tensors[position][(*row, *given[count:])]
            case Select(test, then, otherwise):
                condition = self.value(test)
                if isinstance(condition, Const):
                    return self.value(then if condition.value else otherwise)
                return build.select(
                    condition, self.assuming(condition).value(then), self.assuming(~condition).value(otherwise)
                )
        return rebuild(node, [self.value(arg) for arg in node.args])

    def store(self, tensor: Tensor, index: Sequence[Expr], value: Expr, combine: str | None = None) -> None:
        self.frame.emit(Store(tensor, tuple(map(self.value, index)), self.value(value), combine))

    def filled(self, name: str, dtype: str, value: Number, shape: Sequence[Expr] = ()) -> Tensor:
        tensor = self.frame.allocate(name, dtype, shape, self.stage)
        self.frame.emit(*fill(tensor, value))
        return tensor

    def allocate(self, like: Tensor, rows: Sequence[Expr] = ()) -> Tensor:
        return self.frame.allocate(like.name, like.dtype, (*rows, *like.shape), self.stage)

    def kept(self, name: str, value: Expr) -> Tensor:
        """A scalar, computed here and loaded wherever it is used."""
        tensor = self.frame.allocate(name, value.dtype, (), self.stage)
        self.frame.emit(Store(tensor, (), value))
        return tensor

    def instance(self, formal: Range) -> Range:
        start, stop = self.value(formal.start), self.value(formal.stop)
        (low, high), (least, most) = formal.var.bounds, build.loop_var("", start, stop).bounds
        var = Var(formal.var.name, (max(low, least), max(low, least, min(high, most))))
        return Range(var, start, stop, formal.reverse)

    @contextmanager
    def sweep(self, domain: Sequence[Range | Expr]) -> Iterator["Site"]:
        """The site inside a domain's loops, which themselves stand under this site's conditions."""
        with ExitStack() as bodies:
            frame = self.frame
            for condition in self.conditions:
                frame = bodies.enter_context(frame.enter(condition))
            site = self.moved(frame, self.values)
            for clause in domain:
                if isinstance(clause, Range):
                    loop = site.instance(clause)
                    values = {**site.values, clause.var: loop.var}
                    site = site.moved(bodies.enter_context(site.frame.enter(loop)), values)
                else:
                    site = site.moved(bodies.enter_context(site.frame.enter(site.value(clause))), site.values)
            yield site

    def computed(self, definition: Definition, values: Mapping[Var, Expr]) -> tuple[Sequence[Tensor], list[Expr]]:
        """The tensors that hold a definition's results, and the leading subscripts of those for these values."""
        holding = {*self.conditions, *(frame.guard for frame in self.frame.path)}

        def recall(key: tuple[object, ...], renamed: Rewrite = lambda same: same) -> Sequence[Tensor]:
            known = (entry for frame in self.frame.path for entry in frame.computed.get(key, ()))
            return next((tensors for conditions, tensors in known if conditions <= set(map(renamed, holding))), ())

        if tensors := recall((definition, *values.values())):
            return tensors, []
        place = placement(self.frame, self.conditions, definition, values)
        # Other loops over the same ranges can share a table.
        renamed = replacing({loop.var: table_axis(axis) for axis, loop in enumerate(place.table)})
        key = definition, *map(renamed, values.values()), *((loop.start, loop.stop) for loop in place.table)
        if not (place.table and (tensors := recall(key, renamed))):
            site = self.moved(place.frame, {}, place.conditions)
            if place.table or place.demand:
                tensors = site.tabulated(definition, values, place)
            else:
                tensors = replace(site, values=values).emit(definition)
            if not place.demand:
                place.frame.computed[key].append((frozenset(map(renamed, place.conditions)), tensors))
        return tensors, [loop.var - loop.start for loop in place.table]

    def tabulated(self, definition: Definition, values: Mapping[Var, Expr], place: Placement) -> Sequence[Tensor]:
        outside, conditions = self.moved(self.frame, {}), place.conditions
        rows = [build.trip_count(loop.start, loop.stop) for loop in place.table]
        row = tuple(loop.var - loop.start for loop in place.table)
        if place.demand:
            wanted = outside.filled("wanted", BOOL, False, rows)
            with outside.sweep(place.demand) as site:
                site.store(wanted, row, build.const(True, BOOL), "max")
            conditions = (wanted[row],)
        with outside.sweep([replace(loop, reverse=False) for loop in place.table]) as site:
            given = {var: site.value(value) for var, value in values.items()}
            inner = site.moved(site.frame, given, [site.value(condition) for condition in conditions])
            results = inner.emit(definition)
            tables = [outside.allocate(result, rows) for result in results]
            # A reduction that is skipped has its empty value, and an array none.
            copier = site if isinstance(definition, Reduction) else replace(site, conditions=inner.conditions)
            for table, result in zip(tables, results, strict=True):
                index = index_over(result.shape)
                with copier.sweep(domain_of(index, result.shape)) as element:
                    element.store(table, (*row, *index), result[index])
        return tables

    def emit(self, definition: Definition) -> Sequence[Tensor]:
        match definition:
            case Reduction():
                return METHODS[definition.method](self, definition)
            case Storage():
                return [self.stored(definition)]
            case Procedure():
                results = [self.allocate(like) for like in definition.like]
                operands = [self.whole(operand) for operand in definition.operands]
                with self.sweep(()) as site:
                    definition.emit(site, operands, results)
                return results
        raise AssertionError(type(definition).__name__)

    def stored(self, storage: Storage) -> Tensor:
        tensor = self.allocate(storage.result)
        for piece in storage.pieces:
            with self.sweep(piece.domain) as site:
                site.store(tensor, piece.at, piece.value)
        return tensor

    def whole(self, storage: Storage) -> Tensor:
        """A tensor that holds just these elements: without a copy, if there is one."""
        (piece,) = storage.pieces
        match piece.value:
            case Load(Deferred() as result, args) if result.shape == storage.shape and (
                args == (*result.definition.captured, *piece.at)
                and set(piece.at).isdisjoint(result.definition.captured)
            ):
                values = {var: self.value(var) for var in result.definition.captured}
                tensors, row = self.computed(result.definition, values)
                if not row:
                    return tensors[result.position]
            case Load(tensor, args) if (args, tensor.shape) == (piece.at, storage.shape) and not is_pending(
                piece.value
            ):
                return tensor
        return self.stored(storage)

    def stepped(self, states: Sequence[Tensor], name: str, count: Expr, step: "Step") -> None:
        """A loop in which some scalars become what `step` gives, from its site and its counter."""
        loop = Range(build.loop_var(name, 0, count), build.const(0), count)
        body = Frame(self.frame, loop)
        body.homes.update(dict.fromkeys(states, body))
        site = self.moved(body, self.values)
        values = step(site, loop.var)
        carries = tuple(Carry(s, site.kept(f"next_{s.name}", v)) for s, v in zip(states, values, strict=True))
        self.frame.emit(Loop(loop.var, loop.start, count, tuple(body.statements), tuple(body.locals), carries=carries))


Step = Callable[[Site, Var], Sequence[Expr]]


@cache
def table_axis(axis: int) -> Var:
    return Var("row", RANGES[INT])


def combine(site: Site, node: Reduction) -> list[Tensor]:
    (term,) = node.terms
    result = site.filled(RESULT_NAMES[node.op], term.dtype, identity(node.op, term.dtype))
    with site.sweep(node.domain) as inner:
        inner.store(result, (), term, node.op)
    return [result]


def carry(site: Site, node: Reduction) -> list[Tensor]:
    """A product whose derivative divides by no factor."""
    (formal,) = node.domain
    assert isinstance(formal, Range)
    running = [site.filled("running", term.dtype, unit) for term, unit in zip(node.terms, (1, 0), strict=False)]

    def step(body: Site, counter: Var) -> Sequence[Expr]:
        inner = body.moved(body.frame, {**body.values, formal.var: written.start + counter})
        so_far, factor = [part[()] for part in running], [inner.value(term) for term in node.terms]
        return multiply(Pair(*so_far), Pair(*factor)) if factor[1:] else [so_far[0] * factor[0]]

    with site.sweep(()) as outer:
        written = outer.instance(formal)
        count = written.stop if build.is_const(written.start, 0) else build.trip_count(written.start, written.stop)
        outer.stepped(running, formal.var.name, count, step)  # from 0, as a tape's rows are
    return running


def bisect(site: Site, node: Reduction) -> list[Tensor]:
    """Finds the count one bit at a time, so that every search takes the same steps."""
    (formal,) = node.domain
    assert isinstance(formal, Range)
    found, length = site.filled("found", INT, 0), formal.stop
    bits = build.cast(build.apply("log2", build.cast(2 * length + 1, FLOAT64)), INT)

    def step(body: Site, counter: Var) -> list[Expr]:
        probe = found[()] + build.apply("shl", 1, bits - 1 - counter)
        inner = body.moved(body.frame, {**body.values, formal.var: probe - 1}, [probe <= length])
        return [build.select(build.select(probe <= length, inner.value(node.terms[0]), False), probe, found[()])]

    with site.sweep(()) as outer:
        outer.stepped([found], "bit", bits, step)
    return [found]


def logsumexp(site: Site, node: Reduction) -> list[Tensor]:
    (term,) = node.terms
    (most,) = combine(site, Reduction("combine", "max", node.domain, (without_surrogates(term),)))
    top = constant(most[()])
    shift = site.kept("shift", build.select(top > -inf, top, 0))[()]
    share = build.apply("exp", build.apply("gap", term, shift))  # 1 for each term of +inf
    (total,) = combine(site, Reduction("combine", "add", node.domain, (share,)))
    return [site.kept("logsumexp", shift + build.apply("log", total[()]))]


def constant(value: Expr) -> Expr:
    return build.apply("stop_gradient", value) if value.dtype in FLOATS else value


def search(
    site: Site,
    op: str,
    domain: Domain,
    term: Expr,
    marks: Sequence[Expr],
    at: Sequence[Expr] = (),
    shape: Sequence[Expr] = (),
) -> tuple[Tensor, list[Tensor]]:
    """Whether the domain has a point, and the value of each mark at its first extreme, or else -1.

    For a scatter there is one search for each element `at` of a `shape`. The first NaN is an extreme.
    """
    best = site.filled("best", term.dtype, identity(op, term.dtype), shape)
    found = site.filled("found", BOOL, False, shape)
    witnesses = [site.filled(f"arg{op}", INT, -1, shape) for _ in marks]
    with site.sweep(domain) as inner:
        index = tuple(map(inner.value, at))
        candidate, record = constant(inner.value(without_surrogates(term))), best[index]
        beats = ~(candidate <= record if op == "max" else record <= candidate) & build.equal(record, record)
        updates = [(best, candidate), *zip(witnesses, map(inner.value, marks), strict=True)]
        stores = [Store(tensor, index, value) for tensor, value in (*updates, (found, build.const(True, BOOL)))]
        inner.frame.emit(If(~found[index] | beats, tuple(stores)))
    return found, witnesses


def locate(site: Site, node: Reduction) -> list[Tensor]:
    term, position = node.terms
    return search(site, node.op, node.domain, term, [position])[1]


def pick(site: Site, node: Reduction) -> list[Tensor]:
    formals, (term,) = variables(node.domain), node.terms
    found, witnesses = search(site, node.op, node.domain, term, formals)
    values = {**site.values, **{var: witness[()] for var, witness in zip(formals, witnesses, strict=True)}}
    first = site.moved(site.frame, values, [found[()]]).value(term)
    return [site.kept(f"first_{node.op}", build.select(found[()], first, identity(node.op, term.dtype)))]


RESULT_NAMES = {"add": "total", "mul": "product", "min": "least", "max": "most"}
METHODS = {method.__name__: method for method in (combine, carry, bisect, logsumexp, locate, pick)}
