"""A `Call` goes back to the runtime, which wraps its tensors as arrays where they lie."""

from gradpipe.cpu.frame import CALL_FAILED, HostCall, Word
from gradpipe.cpu.function import Function
from gradpipe.cpu.ir import I64, POINTER
from gradpipe.cpu.storage import largest
from gradpipe.cpu.values import claim_fault
from gradpipe.ir.statements import Call


def call_host(f: Function, call: Call) -> None:
    b, groups = f.b, (call.arguments, call.results)
    words = [
        word
        for tensor in (*call.arguments, *call.results)
        for word in (f.address(f.buffers[tensor]), *(largest(f, extent) for extent in tensor.shape))
    ]
    passed = b.variable(I64, len(words))
    for position, word in enumerate(words):
        b.store(word, b.element(passed, I64, position))
    callback = b.word(f.frame, Word.CALL, POINTER)
    succeeded = b.call(callback, [b.word(f.frame, Word.OWNER), I64(len(f.unit.calls)), passed], I64)
    f.unit.calls.append(HostCall(call.callee, *(tuple((t.dtype, len(t.shape)) for t in group) for group in groups)))
    with b.if_then(b.icmp_signed("==", succeeded, I64(0)), likely=False):
        claim_fault(b, f.frame, CALL_FAILED)
        b.ret_void()
    f.forget(call.results)
