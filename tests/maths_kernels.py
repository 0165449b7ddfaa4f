"""Runs the vector maths library on arrays. Shared with benchmarks/accuracy.py."""

import ctypes
import platform

import llvmlite.binding as llvm
import numpy as np

from gradpipe.cpu import ir, maths

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

ON_X86 = platform.machine() in ("x86_64", "AMD64")
HOST = frozenset(name for name, present in llvm.get_host_cpu_features().items() if present)
PROCESSORS = {"host": HOST, "generic": frozenset()}
if {"avx512f", "avx2", "fma"} <= HOST:
    PROCESSORS["avx2"] = frozenset({"avx2", "fma"})
TYPES = {"float32": ir.FLOAT, "float64": ir.DOUBLE, "int64": ir.I64}
BINARY = {"atan2", "hypot", "logaddexp", "gap", "pow", "mod", "floordiv"}
FLUSH_SUBNORMALS = 0x9FC0


def build_module(name, dtype, lanes, features, flush=ON_X86):
    """void run(first*, second*, out*, vectors), for at least one vector. `lanes` is None for scalars."""
    random = name.startswith(("uniform", "normal"))
    argument = ir.shaped(TYPES["int64" if random else dtype], lanes or 0)
    word, count, pointer = ir.I32, ir.I64, ir.POINTER
    module = ir.Module()
    run = ir.Function(module, "run", ir.VOID, [pointer] * 3 + [count])
    builder = ir.Builder(run)
    entry, loop, done = builder.block, run.append_basic_block(), run.append_basic_block()
    if flush:
        get_mode, set_mode = (ir.Function(module, f"llvm.x86.sse.{op}mxcsr", ir.VOID, [pointer]) for op in ("st", "ld"))
        callers_mode, kernel_mode = (builder.instruction(pointer, "alloca i32") for _ in range(2))
        builder.store(word(FLUSH_SUBNORMALS), kernel_mode)
        builder.call(get_mode, [callers_mode])
        builder.call(set_mode, [kernel_mode])
    builder.branch(loop)
    builder.position_at_end(loop)
    index = builder.phi(count)
    sources = run.args[: 2 if random or name in BINARY else 1]
    args = [builder.load(builder.element(p, argument, index), typ=argument, align=1) for p in sources]
    result = maths.emit(builder, name, args, features)
    builder.store(result, builder.element(run.args[2], result.type, index), align=1)
    following = builder.add(index, count(1))
    index.add_incoming(count(0), entry)
    index.add_incoming(following, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, run.args[3]), loop, done)
    builder.position_at_end(done)
    if flush:
        builder.call(set_mode, [callers_mode])
    builder.ret_void()
    return module


class Kernel:
    """One function of the library, compiled to map over arrays."""

    def __init__(self, name, dtype, lanes=8, processor="host"):
        self.dtype, self.lanes, features = dtype, lanes or 1, PROCESSORS[processor]
        machine = llvm.Target.from_default_triple().create_target_machine(
            cpu=llvm.get_host_cpu_name() if processor == "host" else "generic",
            features=",".join(f"+{feature}" for feature in features),
            jit=True,
        )
        module = llvm.parse_assembly(str(build_module(name, dtype, lanes, features)))
        module.verify()
        passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
        passes.getModulePassManager().run(module, passes)
        self.engine = llvm.create_mcjit_compiler(module, machine)
        self.engine.finalize_object()
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, ctypes.c_int64)
        self.run = signature(self.engine.get_function_address("run"))

    def __call__(self, *args):
        size = len(args[0])
        vectors = -(-size // self.lanes)
        padded = [np.resize(arg, vectors * self.lanes) for arg in args]
        out = np.empty(vectors * self.lanes, self.dtype)
        self.run(padded[0].ctypes.data, padded[-1].ctypes.data, out.ctypes.data, vectors)
        return out[:size]
