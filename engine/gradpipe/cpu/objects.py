"""From an LLVM module to object code, and from object code to a function that Python can call."""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass

import llvmlite.binding as llvm
from numba.core.compiler_lock import global_compiler_lock

from gradpipe.cpu.frame import Layout
from gradpipe.cpu.host import Processor
from gradpipe.cpu.module import ENTRY, emit_module
from gradpipe.ir.statements import Program


@dataclass(frozen=True)
class ObjectCode:
    code: bytes
    layout: Layout


def target_machine(processor: Processor) -> llvm.TargetMachine:
    return llvm.Target.from_triple(processor.triple).create_target_machine(
        cpu=processor.name, features=processor.attributes, opt=1, codemodel="jitdefault", jit=True
    )


def compile_program(program: Program, processor: Processor, careful: bool) -> ObjectCode:
    """The code is vectorised, unrolled and hoisted already. LLVM's usual passes would double the time for nothing."""
    module, layout = emit_module(program, processor, careful)
    text = str(module)
    with global_compiler_lock:
        machine = target_machine(processor)
        parsed = llvm.parse_assembly(text, llvm.create_context())
        parsed.data_layout = str(machine.target_data)
        parsed.verify()
        passes = llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1)))
        return ObjectCode(machine.emit_object(parsed), layout)


class Executable:
    """Loaded object code. It stays in memory for as long as this object does."""

    def __init__(self, code: bytes, processor: Processor) -> None:
        with global_compiler_lock:
            self.engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine(processor))
            self.engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            self.engine.finalize_object()
            address = self.engine.get_function_address(ENTRY)
        self.run: Callable[[int], None] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(address)
