"""From expressions that hold reductions to statements: each reduction runs as far out as it can, and once.

y[i] = x[i] - sum(x)    ->    s = 0
                              for j in range(N): s += x[j]
                              for i in range(N): y[i] = x[i] - s
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import inf

from gradpipe.ir import build
from gradpipe.ir.analysis.facts import Facts
from gradpipe.ir.dtypes import BOOL, FLOATS, INT, Number, identity
from gradpipe.ir.expr import Const, Expr, Require, Select, Tensor, Var, nodes, ordered
from gradpipe.ir.rewrite import Rewrite, rebuild, replacing
from gradpipe.ir.statements import Carry, If, Loop, Store, fill
from gradpipe.language.frames import Frame
from gradpipe.language.reductions import PENDING, Domain, Range, Reduction, variables, without_surrogates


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
        """The expression in the IR's own terms, once the statements of its reductions are emitted."""
        if PENDING not in node.tensors:
            return self.substitute(node)
        if node not in self.done:
            self.spend()
            self.done[node] = self._value(node)
        return self.done[node]

    def _value(self, node: Expr) -> Expr:
        match node:
            case Reduction():
                return self.reduced(node)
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

    def kept(self, name: str, value: Expr) -> Expr:
        """A scalar, computed here and loaded wherever it is used."""
        tensor = self.frame.allocate(name, value.dtype, (), self.stage)
        self.frame.emit(Store(tensor, (), value))
        return tensor[()]

    def instance(self, formal: Range) -> Range:
        start, stop = self.value(formal.start), self.value(formal.stop)
        (low, high), (least, most) = formal.var.bounds, build.loop_var("", start, stop).bounds
        var = Var(formal.var.name, (max(low, least), max(low, least, min(high, most))))
        return Range(var, start, stop, formal.reverse)

    @contextmanager
    def sweep(self, domain: Domain) -> Iterator["Site"]:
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

    def reduced(self, node: Reduction) -> Expr:
        values = {var: self.values.get(var, var) for var in ordered(node.free)}
        key = node, *values.values()
        holding = {*self.conditions, *(frame.guard for frame in self.frame.path)}
        for frame in self.frame.path:
            for conditions, result in frame.reductions.get(key, ()):
                if conditions <= holding:
                    return result
        site = self.hoisted(node, values)
        result = METHODS[node.method](site, node)
        site.frame.reductions[key].append((frozenset(site.conditions), result))
        return result

    def hoisted(self, node: Reduction, values: Mapping[Var, Expr]) -> "Site":
        """The outermost site at which the reduction has the same value, and raises no error that it wouldn't here."""
        here, path = self.frame, self.frame.path
        depth = max([here.level(node.tensors), *map(here.level_of, values.values())])
        if not any(isinstance(frame.header, Range) for frame in path[depth + 1 :]):
            return self.moved(here, values, self.conditions)
        facts = path[depth].facts()
        if not can_fault(node, facts, replacing(values)):
            tests = [frame.header for frame in path[depth + 1 :] if isinstance(frame.header, Expr)]
            steady = [test for test in (*tests, *self.conditions) if here.level_of(test) <= depth]
            return self.moved(path[depth], values, [test for test in steady if not facts.simplify(test).may_fault])
        while True:
            guards = [*(frame.guard for frame in path[depth + 1 :]), *self.conditions]
            if all(here.level_of(guard) <= depth for guard in guards):
                return self.moved(path[depth], values, guards)
            depth += 1


def can_fault(root: Expr, facts: Facts, substitute: Rewrite) -> bool:
    if not root.may_fault:
        return False
    if not isinstance(root, Reduction):
        return any(
            isinstance(node, Require) or (isinstance(node, Reduction) and can_fault(node, facts, substitute))
            for node in nodes(facts.simplify(substitute(root)))
        )
    for clause in root.domain:
        parts = (clause.start, clause.stop) if isinstance(clause, Range) else (clause,)
        if any(can_fault(part, facts, substitute) for part in parts):
            return True
        known = map(substitute, parts)
        facts = facts.inside(clause.var, *known) if isinstance(clause, Range) else facts.assuming(*known)
    return can_fault(root.term, facts, substitute)


def combine(site: Site, node: Reduction) -> Expr:
    result = site.filled(RESULT_NAMES[node.op], node.dtype, identity(node.op, node.dtype))
    with site.sweep(node.domain) as inner:
        inner.store(result, (), node.term, node.op)
    return result[()]


def carry(site: Site, node: Reduction) -> Expr:
    """A product whose derivative divides by no factor."""
    (formal,) = node.domain
    assert isinstance(formal, Range)
    running = site.filled("running", node.dtype, 1)
    with site.sweep(()) as outer:
        written = outer.instance(formal)
        count = written.stop if build.is_const(written.start, 0) else build.trip_count(written.start, written.stop)
        loop = Range(build.loop_var(formal.var.name, 0, count), build.const(0), count)  # as a tape's rows are
        body = Frame(outer.frame, loop)
        longer = body.allocate("longer", node.dtype, (), site.stage)
        factor = site.moved(body, {**site.values, formal.var: written.start + loop.var}).value(node.term)
        statements = (*body.statements, Store(longer, (), running[()] * factor))
        carries = (Carry(running, longer),)
        outer.frame.emit(Loop(loop.var, loop.start, loop.stop, statements, tuple(body.locals), carries=carries))
    return running[()]


def logsumexp(site: Site, node: Reduction) -> Expr:
    top = constant(combine(site, Reduction("combine", "max", node.domain, without_surrogates(node.term))))
    shift = site.kept("shift", build.select(top > -inf, top, 0))
    share = build.apply("exp", build.apply("gap", node.term, shift))  # 1 for each term of +inf
    total = combine(site, Reduction("combine", "add", node.domain, share))
    return site.kept("logsumexp", shift + build.apply("log", total))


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


def locate(site: Site, node: Reduction) -> Expr:
    assert node.position is not None
    _, (position,) = search(site, node.op, node.domain, node.term, [node.position])
    return position[()]


def pick(site: Site, node: Reduction) -> Expr:
    formals = variables(node.domain)
    found, witnesses = search(site, node.op, node.domain, node.term, formals)
    values = {**site.values, **{var: witness[()] for var, witness in zip(formals, witnesses, strict=True)}}
    term = site.moved(site.frame, values, [found[()]]).value(node.term)
    return site.kept(f"first_{node.op}", build.select(found[()], term, identity(node.op, node.dtype)))


RESULT_NAMES = {"add": "total", "mul": "product", "min": "least", "max": "most"}
METHODS = {method.__name__: method for method in (combine, carry, logsumexp, locate, pick)}
