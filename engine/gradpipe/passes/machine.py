"""What the scheduler knows of the processor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Machine:
    """`cache_bytes` is one core's second-level cache. With `cheap_masks`, a masked access costs no more.

    If its runtime `reruns` a program after a wrong guess, programs may guess. With less than `thread_work`
    multiplications for it to do, starting a thread costs more than it saves.
    """

    vector_bytes: int
    registers: int
    cheap_masks: bool
    cache_bytes: int
    cores: int
    reruns: bool = False
    thread_work: int = 100_000
