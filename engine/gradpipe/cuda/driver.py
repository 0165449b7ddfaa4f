"""The first visible GPU, through the driver's API.

Everything is queued on the legacy default stream, which also orders it after the default work of PyTorch and CuPy.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

import numpy as np
from cuda.bindings import driver, nvjitlink
from numba.cuda.cudadrv import nvrtc, nvvm
from numpy.typing import NDArray

from gradpipe.cuda.assembler import ENTRY, to_cubin, to_ptx
from gradpipe.cuda.device import Launcher, UnavailableError
from gradpipe.cuda.geometry import HARDWARE
from gradpipe.cuda.kernels import Kernel
from gradpipe.cuda.nodes import BLOCKS
from gradpipe.errors import Error

LEAST_DRIVER = 13_000
STREAM = driver.CUstream(driver.CU_STREAM_LEGACY)


def checked(reply: tuple[Any, ...]) -> Any:
    """The value in a reply from the driver."""
    status, *values = reply
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError
    if status != driver.CUresult.CUDA_SUCCESS:
        raise Error("internal", f"The CUDA driver reported {status.name}.")
    return values[0] if values else None


class Gpu:
    geometry = HARDWARE

    def __init__(self) -> None:
        try:
            self.open()
        except (Error, MemoryError, OSError, RuntimeError, nvvm.NvvmSupportError) as error:
            raise UnavailableError(str(error).partition("\n")[0] or "The GPU is out of memory.") from error

    def open(self) -> None:
        checked(driver.cuInit(0))
        if checked(driver.cuDriverGetVersion()) < LEAST_DRIVER:
            raise UnavailableError("The NVIDIA driver is too old for CUDA 13.")
        handle = checked(driver.cuDeviceGet(0))

        def attribute(name: str) -> int:
            key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(checked(driver.cuDeviceGetAttribute(key, handle)))

        self.name = checked(driver.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode()
        self.capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if self.capability not in nvrtc.get_supported_ccs():
            raise UnavailableError(f"CUDA 13.0 can't compile for the {self.name}.")
        compilers = (
            f"NVVM {nvvm.NVVM().get_ir_version()}, linker {nvjitlink.version()}, numba-cuda {version('numba-cuda')}"
        )
        self.identity = f"compute capability {self.capability}, {compilers}"
        threads = attribute("MULTIPROCESSOR_COUNT") * attribute("MAX_THREADS_PER_MULTIPROCESSOR")
        self.blocks = min(threads // self.geometry.block, BLOCKS.bounds[1])
        self.memory_bytes = int(checked(driver.cuDeviceTotalMem(handle)))
        self.context = checked(driver.cuDevicePrimaryCtxRetain(handle))

    def compile(self, kernel: Kernel) -> bytes:
        return to_cubin(to_ptx(kernel, self.capability), self.capability)

    @contextmanager
    def current(self) -> Iterator[None]:
        """The caller's own context comes back afterwards."""
        checked(driver.cuCtxPushCurrent(self.context))
        try:
            yield
        finally:
            driver.cuCtxPopCurrent()

    def load(self, kernel: Kernel, code: bytes) -> Launcher:
        function = checked(driver.cuModuleGetFunction(checked(driver.cuModuleLoadData(code)), ENTRY.encode()))
        threads, offsets = kernel.threads, np.arange(len(kernel.parameters), dtype=np.int64) * 8

        def launch(blocks: int, arguments: Sequence[int]) -> None:
            words = np.array(arguments, np.int64)  # every parameter is 8 bytes wide
            pointers = offsets + words.__array_interface__["data"][0]
            checked(driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, STREAM, pointers, 0))

        return launch

    def allocate(self, size: int) -> int:
        return int(checked(driver.cuMemAlloc(size)))

    def free(self, address: int) -> None:
        checked(driver.cuStreamSynchronize(STREAM))  # a queued kernel may still use it
        checked(driver.cuMemFree(address))

    def upload(self, address: int, array: NDArray[Any]) -> None:
        checked(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download(self, array: NDArray[Any], address: int) -> None:
        checked(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def admit(self, address: int, size: int, stream: int | None) -> bool:
        if stream is not None:
            checked(driver.cuStreamSynchronize(driver.CUstream(stream)))
        key = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        status, ordinal = driver.cuPointerGetAttribute(key, address)
        return bool(status == driver.CUresult.CUDA_SUCCESS and ordinal == 0)
