"""What a compiled pipeline says of itself, and what its runs return, in process or over HTTP."""

from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

Arrays = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class TensorSpec:
    """A tensor's declaration. Each entry of `shape` is a size expression."""

    name: str
    dtype: str
    shape: list[str]


@dataclass(frozen=True)
class Signature:
    inputs: list[TensorSpec]
    outputs: list[TensorSpec]


@dataclass(slots=True)
class Result:
    """A run's reply. The fields that its route doesn't fill are empty. Sparse blocks are SciPy's `csr_array`."""

    outputs: Arrays
    gradients: Arrays = field(default_factory=dict)
    tangents: Arrays = field(default_factory=dict)
    products: Arrays = field(default_factory=dict)
    jacobians: dict[str, Any] = field(default_factory=dict)
    hessians: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    seconds: float = 0.0


@dataclass(frozen=True)
class KernelReport:
    """One kernel: the stages that it fuses, and its code after scheduling."""

    name: str
    stages: list[str]
    code: str


@dataclass(frozen=True)
class StageNode:
    """A node of the stage graph. `kind` is `input` or a stage's kind."""

    name: str
    kind: str
    reads: list[str]


@dataclass(frozen=True)
class Explanation:
    adjoint: str
    kernels: list[KernelReport]
    graph: list[StageNode]
