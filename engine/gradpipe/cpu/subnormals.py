"""Kernels count subnormal numbers as zero. `maths` relies on it, and on x86 they make a decaying wave slow."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradpipe.cpu.host import Processor
from gradpipe.cpu.instructions import Builder
from gradpipe.cpu.ir import I32, I64, VOID

MXCSR_FLUSH = 0x8040  # results, and operands
FPCR_FLUSH = 1 << 24  # both


@contextmanager
def subnormals_flushed(b: Builder, processor: Processor) -> Iterator[None]:
    """On x86-64 or aarch64. The thread's own mode comes back afterwards."""
    if processor.is_x86:
        saved, flushing = b.variable(I32), b.variable(I32)
        b.plumbing.call("llvm.x86.sse.stmxcsr", VOID, saved)
        b.store(b.or_(b.load(saved, typ=I32), I32(MXCSR_FLUSH)), flushing)
        set_mode = "llvm.x86.sse.ldmxcsr"
    else:
        saved = b.plumbing.call("llvm.aarch64.get.fpcr", I64)
        flushing = b.or_(saved, I64(FPCR_FLUSH))
        set_mode = "llvm.aarch64.set.fpcr"
    b.plumbing.call(set_mode, VOID, flushing)
    yield
    b.plumbing.call(set_mode, VOID, saved)
