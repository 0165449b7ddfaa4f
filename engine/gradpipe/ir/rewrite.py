"""Ways to rebuild expressions and statements, which every transformation shares."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from gradpipe.ir import build
from gradpipe.ir.expr import Affine, Apply, Expr, Load, Node, Require, Select, Tensor, Var, ordered, union
from gradpipe.ir.statements import Block, Carry, Check, For, If, Loop, Statement, Store, guarded, walk, writes

Index = tuple[Expr, ...]
Rewrite = Callable[[Expr], Expr]
Place = Callable[[Index], tuple[Tensor, Index]]


def rebuild(node: Expr, args: Sequence[Expr]) -> Expr:
    """The same operation on other operands."""
    if all(new is old for new, old in zip(args, node.args, strict=True)):
        return node
    match node:
        case Load(tensor):
            return build.load(tensor, args)
        case Apply("cast"):
            return build.cast(args[0], node.dtype)
        case Apply(op):
            return build.apply(op, *args)
        case Affine():
            return build.affine(zip(args, node.scales, strict=True), node.offset)
        case Select():
            return build.select(*args)
        case Require():
            return build.require(args[0], args[1], node.fault, args[2:])
    raise AssertionError(f"{type(node).__name__} has no operands")


def bottom_up(rule: Rewrite, enter: Callable[[Expr], bool] = lambda node: True) -> Rewrite:
    """A function that applies `rule` to each node after its operands, skipping those it may not `enter`."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = rule(rebuild(node, [visit(arg) for arg in node.args])) if enter(node) else node
        return done[node]

    return visit


def replacing(replacements: Mapping[Node, Expr]) -> Rewrite:
    """A function that replaces these nodes, all at once."""
    done: dict[Expr, Expr] = {old: new for old, new in replacements.items()}  # noqa: C416 (widens the keys' type)
    only_vars = frozenset(done) if all(isinstance(node, Var) for node in done) else None

    def visit(node: Expr) -> Expr:
        if only_vars is not None and only_vars.isdisjoint(node.free):
            return node
        if node not in done:
            done[node] = rebuild(node, [visit(arg) for arg in node.args])
        return done[node]

    return visit


def with_expressions(statement: Statement, change: Rewrite) -> Statement:
    """The statement with its own expressions changed, and its body left alone."""
    match statement:
        case Store(tensor, index, value, combine):
            return Store(tensor, tuple(map(change, index)), change(value), combine)
        case Check(ok, fault, details):
            return Check(change(ok), fault, tuple(map(change, details)))
        case If(condition, body):
            return If(change(condition), body)
        case Loop(condition=Expr() as condition):
            start, stop = change(statement.start), change(statement.stop)
            return replace(statement, start=start, stop=stop, condition=change(condition))
        case For() | Loop():
            return replace(statement, start=change(statement.start), stop=change(statement.stop))
    raise AssertionError(type(statement).__name__)


def with_body(statement: Statement, body: Iterable[Statement]) -> Block:
    """The statement around another body; nothing, if nothing is left to do."""
    body = tuple(body)
    match statement:
        case If(condition):
            return guarded(condition, *body)
        case For() | Loop():
            used = union(child.reads | child.writes for child in body)
            used |= union(extent.tensors for tensor in used for extent in tensor.shape)
            kept = tuple(local for local in statement.locals if local in used)
            needed = body or (isinstance(statement, Loop) and statement.count)
            return (replace(statement, body=body, locals=kept),) if needed else ()
    return (statement,)


def map_statements(block: Iterable[Statement], rule: Callable[[Statement], Iterable[Statement]]) -> Block:
    """Replace each statement, after those in its body."""
    return tuple(
        result
        for statement in block
        for rebuilt in with_body(statement, map_statements(statement.children(), rule))
        for result in rule(rebuilt)
    )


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
    """Send every load and store of some tensors to another place. Their declarations are the caller's job."""

    def move_load(node: Expr) -> Expr:
        if isinstance(node, Load) and node.tensor in places:
            return build.load(*places[node.tensor](node.args))
        return node

    change = bottom_up(move_load, lambda node: not node.tensors.isdisjoint(places))

    def move(statement: Statement) -> Statement:
        if (statement.reads | statement.writes).isdisjoint(places):
            return statement
        statement = with_expressions(statement, change)
        if isinstance(statement, Store) and statement.tensor in places:
            return Store(*places[statement.tensor](statement.index), statement.value, statement.combine)
        if isinstance(statement, If | For | Loop):
            return replace(statement, body=tuple(map(move, statement.body)))
        return statement

    return tuple(map(move, block))


def rename(block: Iterable[Statement], names: Mapping[Tensor, Tensor]) -> Block:
    """Replace tensors by others of their rank, in declarations too."""

    def new(tensor: Tensor) -> Tensor:
        return names.get(tensor, tensor)

    def rename_load(node: Expr) -> Expr:
        return build.load(new(node.tensor), node.args) if isinstance(node, Load) else node

    change = bottom_up(rename_load, lambda node: not node.tensors.isdisjoint(names))

    def visit(statement: Statement) -> Statement:
        statement = with_expressions(statement, change)
        if isinstance(statement, Store):
            return replace(statement, tensor=new(statement.tensor))
        if isinstance(statement, Loop):
            carries = tuple(Carry(new(carry.state), new(carry.next)) for carry in statement.carries)
            statement = replace(statement, carries=carries, count=statement.count and new(statement.count))
        if isinstance(statement, For | Loop):
            statement = replace(statement, locals=tuple(map(new, statement.locals)))
        if isinstance(statement, If | For | Loop):
            return replace(statement, body=tuple(map(visit, statement.body)))
        return statement

    return tuple(map(visit, block))


def clones(tensors: Iterable[Tensor]) -> dict[Tensor, Tensor]:
    """A fresh twin of each tensor. A shape that loads one of them loads its twin."""
    twins: dict[Tensor, Tensor] = {}
    for tensor in sorted(tensors, key=lambda tensor: tensor.serial):
        change = replacing({old[()]: new[()] for old, new in twins.items() if not old.shape})
        twins[tensor] = replace(tensor, shape=tuple(map(change, tensor.shape)))
    return twins


def locals_in(block: Iterable[Statement]) -> list[Tensor]:
    return [local for loop in walk(block) if isinstance(loop, For | Loop) for local in loop.locals]


def with_fresh_locals(block: Block) -> Block:
    """A copy of the block that can stand in one program with the original."""
    return rename(block, clones(locals_in(block)))


def sliced(block: Block, wanted: Collection[Tensor], keep_checks: bool = True) -> Block:
    """Only the statements that the final values of the wanted tensors depend on."""
    needed, size = set(wanted), -1

    def keep(statement: Statement) -> Block:
        match statement:
            case Store(tensor) if tensor not in needed:
                return ()
            case Check() if not keep_checks:
                return ()
            case Loop():
                carries = tuple(carry for carry in statement.carries if carry.state in needed)
                needed.update(carry.next for carry in carries)
                count = statement.count if statement.count in needed else None
                statement = replace(statement, carries=carries, count=count)
        body = [kept for child in reversed(statement.children()) for kept in keep(child)]
        result = with_body(statement, reversed(body))
        for kept in result:
            used = union(part.tensors for part in kept.expressions())
            shaped = used | {kept.tensor} if isinstance(kept, Store) else used
            needed.update(used, *(extent.tensors for tensor in shaped for extent in tensor.shape))
        return result

    result: list[Statement] = []
    while size != len(needed):
        size = len(needed)
        result = [kept for statement in reversed(block) for kept in keep(statement)]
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
