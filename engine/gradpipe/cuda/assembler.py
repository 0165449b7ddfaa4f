"""A kernel's source as machine code. None of this needs a driver."""

import re
from functools import lru_cache

from cuda.bindings import nvjitlink
from numba import cuda
from numba.cuda import types

from gradpipe.cuda.intrinsics import NAMESPACE
from gradpipe.cuda.kernels import VALUE, Kernel
from gradpipe.cuda.primitives import define

ENTRY = "kernel"
Capability = tuple[int, int]


@lru_cache(1024)  # a pipeline's variants share many kernels, and all pipelines their fills and copies
def to_ptx(kernel: Kernel, capability: Capability) -> str:
    """The bound on threads keeps the assembler to the registers that a whole block can have."""
    signature = tuple(
        types.int64 if kind == VALUE else types.CPointer(getattr(types, kind)) for kind in kernel.parameters
    )
    function = define(kernel.source, "kernel", NAMESPACE)
    ptx, _ = cuda.compile_ptx(function, signature, debug=False, cc=capability, launch_bounds=kernel.threads)
    (mangled,) = re.findall(r"\.entry (\w+)", ptx)
    return str(ptx.replace(mangled, ENTRY))


def to_cubin(ptx: str, capability: Capability) -> bytes:
    linker = nvjitlink.create(1, ["-arch=sm_{}{}".format(*capability)])
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), ENTRY)
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    finally:
        nvjitlink.destroy(linker)
