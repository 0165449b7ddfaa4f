"""The programs that the routes run, each a composition of `linearize`, `transpose` and `batched`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gradpipe.autodiff.growth import GrowthWatch
from gradpipe.autodiff.linearize import linearize
from gradpipe.autodiff.transpose import transpose
from gradpipe.errors import pointer_to
from gradpipe.ir import build
from gradpipe.ir.expr import Fault, Tensor, Var, ordered
from gradpipe.ir.rewrite import sliced
from gradpipe.ir.statements import Block, Check, Parameter, Program, Store, copy, fill, index_over, nest, writes


@dataclass(frozen=True)
class Seed:
    """A tangent or cotangent for `tensor`, which the request holds at `field`/`name`."""

    tensor: Tensor
    field: str
    name: str

    def parameter(self) -> tuple[Parameter, Block]:
        """An input of the tensor's shape, and the checks that it has that shape."""
        extents = tuple(Var(f"{self.name}_{axis}") for axis in range(len(self.tensor.shape)))
        checks = []
        for axis, (given, due) in enumerate(zip(extents, self.tensor.shape, strict=True)):
            message = f"Axis {axis} of {self.field}/{self.name} has length {{}}; it must be {{}}, as in {self.name}."
            fault = Fault("shape_mismatch", message, pointer_to(self.field, self.name))
            checks.append(Check(build.equal(given, due), fault, (given, due)))
        return Parameter(replace(self.tensor, name=f"{self.field[:-1]}_{self.name}"), extents), tuple(checks)


def gradient(program: Program, wrt: Iterable[Tensor], cotangents: Sequence[Seed]) -> Program:
    """Adds a parameter for each cotangent, and an output for each gradient.

    Without cotangents, every element of the first output gets 1.
    """
    seeds = {tensor: tensor.derivative() for tensor in wrt}
    block, tangents = linearize(program.body, seeds)
    parameters: list[Parameter] = []
    seeding: Block = ()
    if not cotangents and (adjoint := tangents.get(program.outputs[0])):
        index = index_over(adjoint.shape)
        seeding = nest(index, adjoint.shape, Store(adjoint, index, build.const(1, adjoint.dtype), "add"))
    for seed in cotangents:
        parameter, checks = seed.parameter()
        parameters.append(parameter)
        seeding += checks
        if seed.tensor in tangents:
            seeding += copy(tangents[seed.tensor], parameter.tensor, "add")
    useful = sliced(block, {*program.results, *writes(seeding)})
    body = transpose(useful, tangents.values(), seeding, watch := GrowthWatch())
    body += zeros(ordered(set(seeds.values()) - writes(body)))
    outputs = (*program.outputs, *seeds.values())
    return Program(
        (*program.parameters, *parameters), watch.start() + body, outputs, (*program.notices, *watch.notices)
    )


def jvp(program: Program, tangents: Iterable[Seed], of: Iterable[Tensor]) -> Program:
    """Adds a parameter for each input's tangent, and an output for the tangent of each of the outputs `of`."""
    given = {seed.tensor: seed.parameter() for seed in tangents}
    block, derived = linearize(program.body, {tensor: parameter.tensor for tensor, (parameter, _) in given.items()})
    outputs = [derived.get(tensor) or tensor.derivative() for tensor in of]
    checks = tuple(check for _, block in given.values() for check in block)
    return replace(
        program,
        parameters=(*program.parameters, *(parameter for parameter, _ in given.values())),
        body=after_checks(block, checks) + zeros(output for output in outputs if output not in writes(block)),
        outputs=(*program.outputs, *outputs),
    )


def after_checks(block: Block, inserted: Block) -> Block:
    """The inputs' own shapes are checked first, so that a fault in one isn't blamed on its tangent."""
    leading = next((position for position, s in enumerate(block) if not isinstance(s, Check)), len(block))
    return block[:leading] + inserted + block[leading:]


def zeros(tensors: Iterable[Tensor]) -> Block:
    return tuple(statement for tensor in tensors for statement in fill(tensor, 0))
