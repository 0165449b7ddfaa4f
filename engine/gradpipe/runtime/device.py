"""The CUDA target: finding a device, and building, storing and loading kernels for it."""

import base64
import json
from dataclasses import asdict
from functools import partial
from typing import Any

from numba import config

from gradpipe.cuda.arrays import DeviceArray, adopted
from gradpipe.cuda.device import Device, UnavailableError
from gradpipe.cuda.kernels import Kernel
from gradpipe.cuda.mapping import mapped
from gradpipe.cuda.meaning import DeviceScopes
from gradpipe.cuda.memory import Pool
from gradpipe.cuda.plan import Plan, print_plan
from gradpipe.cuda.run import DeviceRunner
from gradpipe.errors import Error, pointer_to
from gradpipe.ir.expr import Fault
from gradpipe.ir.statements import Program
from gradpipe.ir.verifier import verify
from gradpipe.passes.machine import Machine
from gradpipe.passes.order import run, streamline
from gradpipe.passes.setting import Setting
from gradpipe.runtime import binding, buffers
from gradpipe.settings import EngineSettings


def find_target() -> "CudaTarget | str":
    """The target, or why no device works."""
    try:
        if config.ENABLE_CUDASIM:
            from gradpipe.cuda.simulator import Simulator

            return CudaTarget(Simulator())
        from gradpipe.cuda.driver import Gpu

        return CudaTarget(Gpu())
    except (UnavailableError, ImportError) as error:
        return str(error)


class CudaTarget:
    name = "cuda"
    # A warp as a vector. The passes that this target shares don't depend on the details.
    machine = Machine(vector_bytes=128, registers=64, cheap_masks=True, cache_bytes=2**17, cores=128)

    def __init__(self, gpu: Device) -> None:
        self.gpu, self.device, self.identity = gpu, gpu.name, gpu.identity
        self.pool = Pool(gpu)
        buffers.other_pools.add(self.pool)

    def convert(self, value: Any, dtype: str, rank: int, field: str, name: str) -> Any:
        """An array on the device is used where it lies, if it is dense and has the declared type. Not so a scalar."""
        try:
            value = adopted(value, self.gpu)
        except (ValueError, TypeError, BufferError, RuntimeError) as error:
            detail = f"{field}/{name} can't be used on the GPU: {str(error)[:200]}"
            raise Error("invalid_request", detail, pointer_to(field, name)) from None
        if isinstance(value, DeviceArray) and value.dtype == dtype and value.ndim == rank > 0:
            return value
        return binding.convert(value, dtype, rank, field, name)

    def schedule(self, program: Program, setting: Setting) -> Program:
        def map_to_threads(streamlined: Program, setting: Setting) -> Program:
            return mapped(streamlined, setting, self.gpu.geometry)

        return run([map_to_threads], streamline(program, setting), setting, partial(verify, scopes=DeviceScopes))

    def build(self, program: Program, careful: bool) -> bytes:
        plan = print_plan(program, self.gpu.geometry, careful)
        code = [base64.b64encode(self.gpu.compile(kernel)).decode() for kernel in plan.kernels]
        return json.dumps([asdict(plan), code]).encode()

    def load(self, artifact: bytes, settings: EngineSettings) -> DeviceRunner:
        fields, code = json.loads(artifact)
        kernels = [Kernel(**kernel) for kernel in fields["kernels"]]
        plan = Plan(**fields | {"kernels": kernels, "faults": [Fault(**fault) for fault in fields["faults"]]})
        try:
            with self.gpu.current():
                launchers = [self.gpu.load(k, base64.b64decode(text)) for k, text in zip(kernels, code, strict=True)]
        except MemoryError:
            raise Error("too_large", f"The {self.device} has no memory left for this pipeline's kernels.") from None
        return DeviceRunner(plan, launchers, self.pool, settings.max_memory_bytes)
