"""Reverse mode: the tangent statements of a linearized block, run backwards.

A load of a tangent becomes an accumulation into its adjoint, and a store a load. No subscript is inverted,
so this is right for every one: diagonals, gathers and boundaries alike. The adjoint of a tangent tensor
takes over that tensor, since the tangents themselves are gone.
"""

from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, replace

from gradpipe.autodiff.growth import GrowthWatch
from gradpipe.autodiff.linearize import linear_tensors
from gradpipe.autodiff.tape import Changing, Step, is_short, reverse_loop, varying
from gradpipe.ir import build
from gradpipe.ir.analysis.evaluation import WORTH_STORING, certain, cost
from gradpipe.ir.calls import CALLEES
from gradpipe.ir.dtypes import INT
from gradpipe.ir.expr import Apply, Expr, Load, Require, Select, Tensor, nodes, ordered, union
from gradpipe.ir.loops import count_first, counted
from gradpipe.ir.rewrite import locals_in, map_statements, rename, sliced, with_body, with_fresh_locals, without_writes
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
    fill,
    guarded,
    has_call,
    reads,
    stores,
    walk,
    writes,
)
from gradpipe.ir.verifier import verify_single_assignment


@dataclass(frozen=True)
class Passes:
    """What a block becomes, and the tensors that this adds to the scope around it."""

    forward: Block = ()
    backward: Block = ()
    added: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Transposer:
    linear: frozenset[Tensor]
    enclosing: Changing = frozenset()
    watch: GrowthWatch | None = None

    def block(self, block: Block) -> Passes:
        parts = [self.statement(statement) for statement in block]
        return Passes(
            tuple(statement for part in parts for statement in part.forward),
            tuple(statement for part in reversed(parts) for statement in part.backward),
            tuple(tensor for part in parts for tensor in part.added),
        )

    def statement(self, statement: Statement) -> Passes:
        if statement.writes.isdisjoint(self.linear):
            return Passes(self.primal([statement]))
        match statement:
            case Store(tensor, index, value):
                backward, _ = self.spread({value: tensor[index]}, set())
                return Passes(backward=backward)
            case Call(callee) if rule := CALLEES[callee].transpose:
                backward = rule(statement, self.linear)
                return Passes(backward=backward, added=tuple(ordered(writes(backward) - self.linear)))
            case If(condition, body):
                inner = self.block(body)
                return Passes(guarded(condition, *inner.forward), guarded(condition, *inner.backward), inner.added)
            case For():
                backward = self.reverse_for(statement)
                return Passes(self.primal([statement]), backward if self.enclosing else recurrence_first(backward))
            case Loop(condition=None):
                return self.reverse_counted(statement)
            case Loop() if self.enclosing and needs_no_count(statement, self.linear):
                count = statement.count or Tensor("steps", INT)
                inner = self.reverse_counted(replace(statement, count=count))
                return replace(inner, added=inner.added + (() if statement.count else (count,)))
            case Loop():
                counting, known = count_first(statement)
                inner = self.reverse_counted(known)
                added = tuple(ordered(writes(counting) - statement.writes))
                states = (carry.state for carry in statement.carries if carry.state in self.linear)
                backward = (
                    self.watch.around(inner.backward, states) if self.watch and not self.enclosing else inner.backward
                )
                return Passes(counting + inner.forward, backward, added + inner.added)
        raise AssertionError(type(statement).__name__)

    def primal(self, block: Iterable[Statement]) -> Block:
        def drop_tangents(statement: Statement) -> Block:
            if isinstance(statement, Loop):
                carries = tuple(carry for carry in statement.carries if carry.state not in self.linear)
                return (replace(statement, carries=carries),)
            return () if isinstance(statement, Store | Call) and statement.writes <= self.linear else (statement,)

        return map_statements(block, drop_tangents)

    def zeroed(self, tensors: Iterable[Tensor]) -> Block:
        return tuple(statement for tensor in tensors if tensor in self.linear for statement in fill(tensor, 0))

    def reverse_for(self, loop: For) -> Block:
        """Each iteration computes again the locals that its adjoint reads."""
        inner = Transposer(self.linear, self.enclosing | {loop.var, *loop.locals}).block(loop.body)
        owned = (*loop.locals, *inner.added)
        backward = self.zeroed(loop.locals) + inner.backward
        again = sliced(only_writing(inner.forward, set(owned)), reads(backward))
        # A scan: later iterations read what earlier ones wrote, so their adjoints must come first.
        dependent = not (loop.reads & loop.writes).isdisjoint(self.linear)
        flipped = replace(loop, locals=owned, reverse=loop.reverse != dependent)
        return with_fresh_locals(with_body(flipped, again + backward))

    def reverse_counted(self, loop: Loop) -> Passes:
        """The adjoint of the next state is carried into a step, and the adjoint of its own state out of it."""
        loop, body, counts = with_inner_counts(loop, self.linear)
        inner = replace(self, enclosing=self.enclosing | {loop.var, *varying(loop)}).block(body)
        carried = [carry for carry in loop.carries if carry.state in self.linear]
        earlier = {
            carry.state: replace(carry.state, name=f"{carry.state.name}_before", origin=object()) for carry in carried
        }
        nexts = {carry.next for carry in carried}
        backward = (
            *(statement for carry in carried for statement in copy(carry.next, carry.state)),
            *self.zeroed(local for local in loop.locals if local not in nexts),
            *rename(self.zeroed(earlier) + inner.backward, earlier),
        )
        step = Step(
            replace(
                loop,
                body=self.primal(loop.body),
                locals=(*(local for local in loop.locals if local not in self.linear), *inner.added),
                carries=tuple(carry for carry in loop.carries if carry not in carried),
            ),
            inner.forward,
            backward,
            (*(local for local in loop.locals if local in self.linear), *earlier.values()),
            tuple(Carry(state, before) for state, before in earlier.items()),
            counts,
        )
        return Passes(*reverse_loop(step, self.enclosing))

    def is_linear(self, node: Expr) -> bool:
        return not node.tensors.isdisjoint(self.linear)

    def spread(self, seeds: Mapping[Expr, Expr], outside: Set[Expr]) -> tuple[Block, dict[Expr, Expr]]:
        """Send cotangents down a linear expression to its loads.

        A side of a `Select` becomes an `If`, never a product with a mask. The cotangents of nodes that are
        evaluated `outside` this branch anyway are handed back, so that each node is spread once.
        """
        pending = {node: cotangent for node, cotangent in seeds.items() if self.is_linear(node)}
        here = certain(*pending)
        checks: list[Statement] = []
        block: list[Statement] = []

        def send(node: Expr, cotangent: Expr) -> None:
            if self.is_linear(node):
                pending[node] = pending[node] + cotangent if node in pending else cotangent

        for node in reversed(nodes(*pending)):
            if node in outside or node not in pending:
                continue
            cotangent = pending.pop(node)
            match node:
                case Load(tensor, index):
                    block.append(Store(tensor, index, cotangent, "add"))
                case Apply("add" | "sub" as op, (left, right)):
                    send(left, cotangent)
                    send(right, cotangent if op == "add" else -cotangent)
                case Apply("neg", (operand,)):
                    send(operand, -cotangent)
                case Apply("cast", (operand,)):
                    send(operand, build.cast(cotangent, operand.dtype))
                case Apply("mul" | "chain", (left, right)):
                    factor, operand = (right, left) if self.is_linear(left) else (left, right)
                    send(operand, build.apply("chain", factor, cotangent))
                case Apply("div", (operand, divisor)):
                    send(operand, cotangent / divisor)
                case Require(ok, value):
                    checks.append(Check(ok, node.fault, node.details))
                    send(value, cotangent)
                case Select(condition, then, otherwise):
                    for taken, side in ((condition, then), (~condition, otherwise)):
                        inner, returned = self.spread({side: cotangent}, here | outside)
                        block += guarded(taken, *inner)
                        for shared, share in returned.items():
                            send(shared, build.select(taken, share, 0))
                case _:
                    raise AssertionError(f"not linear: {type(node).__name__}")
        return (*checks, *block), pending


def recurrence_first(backward: Block) -> Block:
    """A scan's adjoint as two nests: the recurrence, and then what merely reads its result, which can run in parallel.

    That is worth it if the second has little to compute again.
    """
    recurrent = reads(backward) & writes(backward)
    others = [store for store in stores(backward) if store.tensor not in recurrent]
    if (
        not recurrent
        or locals_in(backward)
        or any(map(has_call, backward))
        or any(cost(store.value) > WORTH_STORING for store in others)
    ):
        return backward
    return only_writing(backward, recurrent) + only_writing(backward, writes(backward) - recurrent)


def needs_no_count(loop: Loop, linear: Set[Tensor]) -> bool:
    """Whether a loop that stops on its data can have a tape for all the steps up to its cap."""
    has_inner = any(isinstance(inner, Loop) for inner in walk(loop.body))
    return not has_inner and is_short(loop, varying(loop) - linear)


def with_inner_counts(loop: Loop, linear: Set[Tensor]) -> tuple[Loop, Block, frozenset[Tensor]]:
    """A loop inside another is counted as the outer one runs forwards, so the reverse pass needn't run it for that.

    Gives the loop that counts, its body with the counts known, and the counts.
    """
    sizes = union(extent.tensors for local in locals_in([loop]) for extent in local.shape)
    counts = {
        inner: inner.count or Tensor("steps", INT)
        for inner in loop.body
        if isinstance(inner, Loop) and inner.condition is not None and not inner.writes.isdisjoint(linear)
        if not needs_no_count(inner, linear) and inner.count in (None, *loop.locals) and inner.count not in sizes
    }
    counting = (replace(s, count=counts[s]) if isinstance(s, Loop) and s in counts else s for s in loop.body)
    known = tuple(counted(s, counts[s]) if isinstance(s, Loop) and s in counts else s for s in loop.body)
    owned = tuple(dict.fromkeys((*loop.locals, *counts.values())))
    return replace(loop, body=tuple(counting), locals=owned), known, frozenset(counts.values())


def only_writing(block: Block, tensors: Set[Tensor]) -> Block:
    """The block without its stores to the tensors around it, other than these."""
    return without_writes(block, writes(block) - tensors)


def transpose(block: Block, tangents: Iterable[Tensor], seed: Block, watch: GrowthWatch | None = None) -> Block:
    """The forward pass, then the backward one. `seed` adds the cotangents to the outputs' adjoints.

    y[i] = x[at[i]] * w[i]; d_y[i] = w[i] * d_x[at[i]]  ->  y[i] = ...; d_x[at[i]] += w[i] * d_y[i]
    """
    transposer = Transposer(linear_tensors(block, tangents), watch=watch)
    verify_single_assignment(block, transposer.linear)
    passes = transposer.block(block)
    adjoints = ordered(reads(block) | writes(block) | writes(seed))
    return passes.forward + transposer.zeroed(adjoints) + seed + passes.backward
