"""The CPU target: building, storing and calling object code."""

import ctypes
import json
from collections.abc import Sequence
from dataclasses import asdict
from math import inf
from typing import Any

import llvmlite
from numpy.typing import NDArray

from gradpipe.cpu import load, threads
from gradpipe.cpu.frame import ALONE, CALL_FAILED, MAX_DETAILS, NEEDS_THREADS, OUT_OF_MEMORY, Layout, Word
from gradpipe.cpu.host import host
from gradpipe.cpu.objects import Executable, compile_program
from gradpipe.cpu.schedule.kernels import make_kernels
from gradpipe.errors import Error
from gradpipe.ir.expr import Fault
from gradpipe.ir.statements import Program
from gradpipe.passes.machine import Machine
from gradpipe.passes.order import STREAMLINE, run
from gradpipe.passes.setting import Setting
from gradpipe.runtime import binding, buffers
from gradpipe.runtime.host_calls import CALL
from gradpipe.settings import EngineSettings

CALLS_AFTER_A_WRONG_GUESS = 32  # so that inputs which always mislead cost 3% more, and not double


class MisjudgedError(Exception):
    """The data is not as the code assumed, so the run needs cautious code."""


class CpuTarget:
    name = "cpu"
    convert = staticmethod(binding.convert)

    def __init__(self) -> None:
        self.processor = host()
        self.device: str = self.processor.name
        self.machine: Machine = self.processor.machine
        described = self.processor.triple, self.processor.name, self.processor.attributes, self.machine
        self.identity = f"{described} llvmlite {llvmlite.__version__}"

    def schedule(self, program: Program, setting: Setting) -> Program:
        return run((*STREAMLINE, make_kernels), program, setting)

    def build(self, program: Program, careful: bool) -> bytes:
        built = compile_program(program, self.processor, careful)
        return json.dumps(asdict(built.layout)).encode() + b"\n" + built.code

    def load(self, artifact: bytes, settings: EngineSettings) -> "NativeRunner":
        header, _, code = artifact.partition(b"\n")
        fields = json.loads(header)
        layout = Layout(**fields | {"faults": [Fault(**fault) for fault in fields["faults"]]})
        return NativeRunner(Executable(code, self.processor), layout, settings.max_memory_bytes)


class NativeRunner:
    """Any number of threads may call it at once: each call has a workspace to itself."""

    def __init__(self, executable: Executable, layout: Layout, memory_limit: int) -> None:
        self.executable, self.layout, self.memory_limit = executable, layout, memory_limit
        self.workspaces: list[buffers.Workspace] = []
        self.exact_calls = 0 if "wrong guess" in layout.notice_kinds else inf  # still to be made before guessing again
        self.assumes = "wrong assumption" in layout.notice_kinds
        self.frame_type = ctypes.c_int64 * layout.words

    def __call__(self, arguments: Sequence[NDArray[Any]]) -> tuple[list[NDArray[Any]], list[str]]:
        workspace = buffers.claim(self.workspaces)
        is_warm = workspace is not None
        if workspace is None:
            slots = self.layout.shared_slots + self.layout.thread_slots * threads.pool().threads
            workspace = buffers.Workspace(slots, len(self.layout.output_ranks), self.memory_limit, self.layout.calls)
            self.workspaces.append(workspace)
        try:
            self.exact_calls -= 1
            frame = (self.exact_calls < 0 and self.guess(workspace, arguments)) or self.run(workspace, arguments)
            if frame[Word.FAULT] == OUT_OF_MEMORY and is_warm:
                workspace.clear()  # larger buffers left from earlier calls may be all that stands in the way
                frame = self.run(workspace, arguments)
            if self.assumes and (frame[Word.FAULT] or self.was_given("wrong assumption", frame)):
                raise MisjudgedError  # a fault may be the result of one
            if frame[Word.FAULT]:
                raise self.failure(frame, workspace)
            return self.results(frame, workspace)
        finally:
            workspace.is_busy = False

    def was_given(self, kind: str, frame: Any) -> bool:
        flags = frame[self.layout.output_words[-1] :]
        return any(flag and own == kind for flag, own in zip(flags, self.layout.notice_kinds, strict=True))

    def guess(self, workspace: buffers.Workspace, arguments: Sequence[NDArray[Any]]) -> Any:
        """The frame of a run whose guesses held, or None. A fault may be the result of a wrong one."""
        frame = self.run(workspace, arguments, guessing=True)
        if frame[Word.FAULT] or self.was_given("wrong guess", frame):
            self.exact_calls = CALLS_AFTER_A_WRONG_GUESS
            return None
        return frame

    def frame(
        self,
        workspace: buffers.Workspace,
        arguments: Sequence[NDArray[Any]],
        pool: threads.Pool,
        guessing: bool = False,
    ) -> Any:
        table = ctypes.addressof(workspace.table)
        launch = (
            ALONE if pool.parallel_for and load.is_crowded() else pool.parallel_for
        )  # the parts and bits are the same
        frame = self.frame_type(0, pool.threads, launch, buffers.GROW, workspace.owner, table, guessing, CALL)
        words: list[Any] = []
        for array in arguments:
            words += (array.ctypes.data, *array.shape)
        frame[self.layout.parameter_words[0] : self.layout.parameter_words[-1]] = words
        return frame

    def run(self, workspace: buffers.Workspace, arguments: Sequence[NDArray[Any]], guessing: bool = False) -> Any:
        workspace.begin()
        pool = threads.pool()
        frame = self.frame(workspace, arguments, pool, guessing)
        with pool.turn:
            self.executable.run(ctypes.addressof(frame))
        if frame[Word.FAULT] == NEEDS_THREADS:
            threads.start()
            return self.run(workspace, arguments, guessing)
        return frame

    def results(self, frame: Any, workspace: buffers.Workspace) -> tuple[list[NDArray[Any]], list[str]]:
        words = self.layout.output_words
        outputs = [
            workspace.result(slot, dtype, frame[words[slot] : words[slot + 1]])
            for slot, dtype in enumerate(self.layout.output_dtypes)
        ]
        flags = frame[words[-1] :]
        return outputs, [text for text, flag in zip(self.layout.notices, flags, strict=True) if flag]

    def failure(self, frame: Any, workspace: buffers.Workspace) -> BaseException:
        if frame[Word.FAULT] == CALL_FAILED and (error := workspace.failure):
            workspace.failure = None
            return (
                Error("too_large", "The host has too little memory left.") if isinstance(error, MemoryError) else error
            )
        if frame[Word.FAULT] != OUT_OF_MEMORY:
            fault: Fault = self.layout.faults[frame[Word.FAULT] - 1]
            return fault.error(frame[Word.DETAILS : Word.DETAILS + MAX_DETAILS])
        workspace.clear()
        return Error(
            "too_large",
            f"The run needs at least {workspace.refused:,} bytes of memory, and the limit is {self.memory_limit:,}"
            " (GRADPIPE_MAX_MEMORY_BYTES). Send smaller inputs, or raise the limit.",
        )
