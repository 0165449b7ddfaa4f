"""Ways to rebuild expressions and statements, which every transformation shares."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import partial

from gradpipe.ir import build
from gradpipe.ir.expr import Affine, Apply, Const, Expr, Load, Node, Require, Select, Tensor, Var, ordered, union
from gradpipe.ir.statements import (
    Block,
    Call,
    Carry,
    Check,
    For,
    If,
    Loop,
    Statement,
    Store,
    copy,
    guarded,
    reads,
    walk,
    writes,
)

Index = tuple[Expr, ...]
Rewrite = Callable[[Expr], Expr]
Place = Callable[[Index], tuple[Tensor, Index]]


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands."""
    if tuple(args) == node.args:
        return node
    match node:
        case Apply():
            return build.cast(args[0], node.dtype) if node.op == "cast" else build.apply(node.op, *args)
        case Load():
            return build.load(node.tensor, args)
        case Affine():
            return build.affine(zip(args, node.scales, strict=True), node.offset)
        case Select():
            return build.select(*args)
        case Require():
            return build.require(args[0], args[1], node.fault, args[2:])
    raise AssertionError(f"{type(node).__name__} has no operands")


def bottom_up(rule: Rewrite, enter: Callable[[Expr], bool] = lambda node: True) -> Rewrite:
    """A function that applies `rule` to each node after its operands, skipping those it may not `enter`."""
    return partial(_bottom_up, rule, enter, {})


def _bottom_up(rule: Rewrite, enter: Callable[[Expr], bool], done: dict[Expr, Expr], node: Expr) -> Expr:
    """Not a closure: one that calls itself is a cycle, which would keep every node until the compile ends."""
    if node not in done:
        if not enter(node):
            return node
        done[node] = rule(rebuild(node, [_bottom_up(rule, enter, done, arg) for arg in node.args]))
    return done[node]


def replacing(replacements: Mapping[Node, Expr]) -> Rewrite:
    """A function that replaces these nodes, all at once."""
    done: dict[Expr, Expr] = {old: new for old, new in replacements.items()}  # noqa: C416 (widens the keys' type)
    return partial(_replaced, frozenset(done) if all(isinstance(node, Var) for node in done) else None, done)


def _replaced(only_vars: frozenset[Expr] | None, done: dict[Expr, Expr], node: Expr) -> Expr:
    if node not in done:
        if only_vars is not None and only_vars.isdisjoint(node.free):
            return node
        done[node] = rebuild(node, [_replaced(only_vars, done, arg) for arg in node.args])
    return done[node]


def with_expressions(statement: Statement, change: Rewrite) -> Statement:
    """The statement with its own expressions changed, and its body left alone."""
    old = statement.expressions()
    if (new := tuple(map(change, old))) == old:
        return statement
    match statement:
        case Store():
            return Store(statement.tensor, new[:-1], new[-1], statement.combine)
        case Check(_, fault):
            return Check(new[0], fault, new[1:])
        case If(_, body):
            return If(new[0], body)
        case Loop(condition=Expr()):
            return replace(statement, start=new[0], stop=new[1], condition=new[2])
        case For() | Loop():
            return replace(statement, start=new[0], stop=new[1])
    raise AssertionError(type(statement).__name__)


def with_body(statement: Statement, body: Iterable[Statement]) -> Block:
    """The statement around another body; nothing, if nothing is left to do."""
    body = tuple(body)
    match statement:
        case If(condition) if not body or body != statement.body or isinstance(condition, Const):
            return guarded(condition, *body)
        case For() | Loop():
            if not (body or (isinstance(statement, Loop) and statement.count)):
                return ()
            kept = statement.locals
            if kept:
                used = reads(body) | writes(body)
                kept = tuple(local for local in kept if local in used)
            if body != statement.body or kept != statement.locals:
                return (replace(statement, body=body, locals=kept),)
    return (statement,)


def map_statements(block: Iterable[Statement], rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement, after those in its body."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, Store):
            result += rule(statement)
        else:
            for rebuilt in with_body(statement, map_statements(statement.children(), rule)):
                result += rule(rebuilt)
    return tuple(result)


def map_expressions(block: Iterable[Statement], change: Rewrite) -> Block:
    return map_statements(block, lambda statement: (with_expressions(statement, change),))


def substitute(block: Iterable[Statement], values: Mapping[Var, Expr]) -> Block:
    return map_expressions(block, replacing(values))


def at_row(stack: Tensor, position: Expr) -> Place:
    """The place of a tensor that is one of a stack."""
    return lambda index: (stack, (position, *index))


def without_axes(tensor: Tensor, count: int) -> Place:
    """The place of a tensor that has lost its first axes."""
    return lambda index: (tensor, index[count:])


def relocate(block: Iterable[Statement], places: Mapping[Tensor, Place]) -> Block:
    """Send every load and store of some tensors to another place. Their declarations are the caller's job.

    A `Call` needs whole tensors, so it gets new copies, which are the caller's to declare too.
    """

    def move_load(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in places:
            return build.load(*places[node.tensor](node.args))
        return node

    moved = frozenset(places)
    change = bottom_up(move_load, lambda node: not node.tensors.isdisjoint(moved))

    def move(statement: Statement) -> Block:
        if moved.isdisjoint(statement.reads) and moved.isdisjoint(statement.writes):
            return (statement,)
        match statement := with_expressions(statement, change):
            case Store(tensor, index, value, combine) if tensor in moved:
                return (Store(*places[tensor](index), value, combine),)
            case If() | For() | Loop():
                return (replace(statement, body=move_all(statement.body)),)
            case Call(_, arguments, results):
                whole = clones(moved.intersection((*arguments, *results)))
                before = [s for tensor in arguments if tensor in whole for s in copy(whole[tensor], tensor)]
                after = [s for tensor in results if tensor in whole for s in copy(tensor, whole[tensor])]
                return (*move_all(before), *rename([statement], whole), *move_all(after))
        return (statement,)

    def move_all(statements: Iterable[Statement]) -> Block:
        return tuple(result for statement in statements for result in move(statement))

    return move_all(block)


def rename(block: Iterable[Statement], names: Mapping[Tensor, Tensor]) -> Block:
    """Replace tensors by others of their rank, in declarations too."""

    def new(tensor: Tensor) -> Tensor:
        return names.get(tensor, tensor)

    def rename_load(node: Expr) -> Expr:
        return build.load(new(node.tensor), node.args) if isinstance(node, Load) else node

    renamed = frozenset(names)
    change = bottom_up(rename_load, lambda node: not node.tensors.isdisjoint(renamed))

    def visit(statement: Statement) -> Statement:
        statement = with_expressions(statement, change)
        if isinstance(statement, Store):
            tensor = new(statement.tensor)
            return (
                statement
                if tensor is statement.tensor
                else Store(tensor, statement.index, statement.value, statement.combine)
            )
        if isinstance(statement, Call):
            return Call(statement.callee, tuple(map(new, statement.arguments)), tuple(map(new, statement.results)))
        if isinstance(statement, Loop):
            carries = tuple(Carry(new(carry.state), new(carry.next)) for carry in statement.carries)
            if (carries, count := statement.count and new(statement.count)) != (statement.carries, statement.count):
                statement = replace(statement, carries=carries, count=count)
        if isinstance(statement, For | Loop) and not renamed.isdisjoint(statement.locals):
            statement = replace(statement, locals=tuple(map(new, statement.locals)))
        if isinstance(statement, If | For | Loop) and (body := tuple(map(visit, statement.body))) != statement.body:
            return replace(statement, body=body)
        return statement

    return tuple(map(visit, block) if names else block)


def clones(tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """A new tensor like each of these. A shape that loads one of them loads its clone."""
    found: dict[Tensor, Tensor] = {}
    for tensor in ordered(tensors):
        sizes = union(extent.tensors for extent in tensor.shape)
        change = replacing({size[()]: found[size][()] for size in sizes if size in found and not size.shape})
        found[tensor] = replace(tensor, shape=tuple(map(change, tensor.shape)) if sizes else tensor.shape)
    return found


def locals_in(block: Iterable[Statement]) -> list[Tensor]:
    return [local for loop in walk(block) if isinstance(loop, For | Loop) for local in loop.locals]


def with_fresh_locals(block: Block) -> Block:
    """A copy of the block that can stand in one program with the original."""
    return rename(block, clones(locals_in(block)))


def without_writes(block: Iterable[Statement], tensors: Set[Tensor]) -> Block:
    """The block without the stores and calls that write only these tensors."""
    return map_statements(block, lambda s: () if isinstance(s, Store | Call) and s.writes <= tensors else (s,))


def sliced(block: Block, wanted: Collection[Tensor]) -> Block:
    """Only the checks, and the statements that they or the final values of the wanted tensors depend on."""
    needed = set(wanted)

    def keep(statement: Statement) -> Block:
        if isinstance(statement, Store | Call):
            if needed.isdisjoint(statement.writes):
                return ()
            needed.update(statement.reads)
            return (statement,)
        if isinstance(statement, Loop):
            carries = tuple(carry for carry in statement.carries if carry.state in needed)
            needed.update(carry.next for carry in carries)
            count = statement.count if statement.count in needed else None
            if count or not needed.isdisjoint(statement.writes):
                needed.update(*(part.tensors for part in statement.expressions()))
            if (carries, count) != (statement.carries, statement.count):
                statement = replace(statement, carries=carries, count=count)
        body = [kept for child in reversed(statement.children()) for kept in reversed(keep(child))]
        result = with_body(statement, reversed(body))
        for kept in result:
            used = union(part.tensors for part in kept.expressions())
            needed.update(used, *(extent.tensors for tensor in used for extent in tensor.shape))
        return result

    result: list[Statement] = []
    size = -1
    while size != len(needed):
        size = len(needed)
        result = [kept for statement in reversed(block) for kept in reversed(keep(statement))]
    return tuple(reversed(result))


def rehoused(statement: Statement, body: Iterable[Statement], outer: Iterable[Tensor] = ()) -> Block:
    """The statement around a new body. Tensors that only the new body writes become a loop's locals, unless `outer`."""
    body = tuple(body)
    if body == statement.children():
        return (statement,)
    if isinstance(statement, For | Loop):
        added = ordered(writes(body) - statement.writes - {*statement.locals, *outer})
        statement = replace(statement, locals=(*statement.locals, *added))
    return with_body(statement, body)
