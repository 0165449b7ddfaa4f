"""Testing a gradient against finite differences."""

from gradpipe_service.schemas.base import Reply
from gradpipe_service.schemas.runs import NamedTensors, Names, Timed


class CheckRequest(Timed):
    inputs: NamedTensors
    wrt: Names
    """The inputs to test; if omitted, every differentiable float input."""


class Disagreement(Reply):
    """An input's worst comparison. A number that is not finite is left out."""

    passed: bool
    error: float | None = None
    """Relative."""
    derivative: float | None = None
    finite_difference: float | None = None
    index: list[int] | None = None
    """The element; absent for a direction across all elements."""
    probes: int
    kinks: int
    """Probes that agreed only nearby."""
    unresolved: int
    """Probes whose finite differences were too noisy to judge."""


class CheckReply(Reply):
    passed: bool
    inputs: dict[str, Disagreement]
    tolerance: float
    warnings: list[str]
