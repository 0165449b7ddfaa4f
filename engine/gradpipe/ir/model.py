"""A lowered pipeline: its forward program, and what callers need to know of its ends."""

from dataclasses import dataclass

from gradpipe.ir.dtypes import INTEGERS
from gradpipe.ir.expr import Expr
from gradpipe.ir.statements import Program
from gradpipe.results import StageNode, TensorSpec


@dataclass(frozen=True)
class Input:
    spec: TensorSpec
    default: float | int | None
    differentiable: bool


@dataclass(frozen=True)
class Output:
    """`sources` names the inputs whose elements the output's text reads, directly or through other stages."""

    spec: TensorSpec
    sources: frozenset[str]


@dataclass(frozen=True)
class Model:
    """`inputs` and `outputs` line up with the program's parameters and outputs.

    `estimates` gives typical values for sizes and integer scalar inputs, by the name of their `Var` or `Tensor`.
    """

    program: Program
    inputs: tuple[Input, ...]
    outputs: tuple[Output, ...]
    estimates: dict[str, int]
    graph: tuple[StageNode, ...]

    @property
    def sizes(self) -> dict[Expr, str]:
        """The inputs' extents, and the integer scalar inputs, with their names."""
        inputs = [parameter.tensor for parameter in self.program.parameters]
        scalars = {tensor[()]: tensor.name for tensor in inputs if tensor.dtype in INTEGERS and not tensor.shape}
        return {extent: extent.name for p in self.program.parameters for extent in p.extents} | scalars
