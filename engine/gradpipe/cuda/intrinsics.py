"""What generated source may call on a device. `primitives` defines the same names in plain Python.

Tensors are bare pointers, which `cuda.atomic` doesn't take; and its minimum and maximum drop a NaN.
"""

from collections.abc import Callable
from math import inf, nan
from typing import Any

from llvmlite import ir
from numba import cuda
from numba.cuda import cgutils, libdevice, nvvmutils, types
from numba.cuda.extending import intrinsic

from gradpipe.cuda.primitives import COMBINERS, LIBRARY
from gradpipe.ir.dtypes import BOOL, DTYPES, FLOAT32, FLOAT64

Emit = Callable[..., ir.Value]


def on_integers(instruction: str) -> Any:
    def typer(context: Any, x: Any, y: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
            return getattr(builder, instruction)(*args)

        return types.int64(types.int64, types.int64), emit

    return intrinsic(typer)


def select(context: Any, condition: Any, then: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.select(*args)

    kind = types.unliteral(then)
    return (kind(types.boolean, kind, kind), emit) if kind == types.unliteral(otherwise) else None


def fetch(context: Any, pointer: Any, offset: Any) -> Any:
    """A load from memory that the kernel doesn't write, which may be hoisted and go through the read-only cache."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        value = builder.load(builder.gep(args[0], [args[1]]))
        value.set_metadata("invariant.load", builder.module.add_metadata([]))
        return value

    return pointer.dtype(pointer, types.int64), emit


def claim(context: Any, status: Any, number: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        return builder.extract_value(builder.cmpxchg(args[0], args[1].type(0), args[1], "monotonic", "monotonic"), 1)

    return types.boolean(status, types.int64), emit


def has_failed(context: Any, status: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        word = ir.IntType(64)
        load = ir.InlineAsm(ir.FunctionType(word, [args[0].type]), "ld.volatile.u64 $0, [$1];", "=l,l,~{memory}", True)
        return builder.icmp_signed("!=", builder.call(load, args), word(0))

    return types.boolean(status), emit


def atomic(combine: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        address, term, kind = builder.gep(args[0], [args[1]]), args[2], signature.args[2]
        if isinstance(kind, types.Float) and combine == "add":
            builder.call(getattr(nvvmutils, f"declare_atomic_add_{kind}")(builder.module), [address, term])
        elif isinstance(kind, types.Integer) and combine != "mul":
            builder.atomic_rmw(
                combine if kind.signed or combine == "add" else f"u{combine}", address, term, "monotonic"
            )
        else:
            swap_until_done(builder, address, kind.bitwidth, lambda old: combined(builder, combine, old, term))
        return context.get_dummy_value()

    def typer(context: Any, pointer: Any, offset: Any, term: Any) -> Any:
        return types.none(pointer, types.int64, pointer.dtype), emit

    return intrinsic(typer)


def combined(builder: Any, combine: str, old: ir.Value, term: ir.Value) -> ir.Value:
    if combine == "mul":
        return (builder.mul if isinstance(term.type, ir.IntType) else builder.fmul)(old, term)
    wins = builder.fcmp_ordered("<" if combine == "min" else ">", term, old)
    return builder.select(builder.or_(wins, builder.fcmp_unordered("uno", term, term)), term, old)


def swap_until_done(builder: Any, address: ir.Value, bits: int, update: Emit) -> None:
    """Compare and swap the bits, not the numbers, since a NaN never equals itself."""
    word, kind = ir.IntType(bits), address.type.pointee
    cell = builder.bitcast(address, word.as_pointer())
    first, entry = builder.load(cell), builder.block
    again, done = builder.append_basic_block(), builder.append_basic_block()
    builder.branch(again)
    builder.position_at_end(again)
    expected = builder.phi(word)
    wanted = builder.bitcast(update(builder.bitcast(expected, kind)), word)
    outcome = builder.cmpxchg(cell, expected, wanted, "monotonic", "monotonic")
    expected.add_incoming(first, entry)
    expected.add_incoming(builder.extract_value(outcome, 0), again)
    builder.cbranch(builder.extract_value(outcome, 1), done, again)
    builder.position_at_end(done)


def power(context: Any, base: Any, exponent: Any) -> Any:
    """By squaring, from the exponent's highest bit. Not a device function, which numba can't type without a driver."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> ir.Value:
        word = args[0].type
        exponent = builder.select(builder.icmp_signed(">", args[1], word(0)), args[1], word(0))
        result = cgutils.alloca_once_value(builder, word(1))
        with cgutils.for_range(builder, word(63)) as loop:
            is_odd = builder.trunc(builder.lshr(exponent, builder.sub(word(62), loop.index)), ir.IntType(1))
            so_far = builder.load(result)
            builder.store(builder.mul(builder.mul(so_far, so_far), builder.select(is_odd, args[0], word(1))), result)
        return builder.load(result)

    return types.int64(types.int64, types.int64), emit


NAMESPACE: dict[str, Any] = {
    **{dtype: getattr(types, dtype) for dtype in DTYPES if dtype != BOOL},
    **{
        f"{name}_{dtype}": getattr(libdevice, symbol)
        for name, symbols in LIBRARY.items()
        for dtype, symbol in zip((FLOAT64, FLOAT32), symbols, strict=True)
    },
    **{f"atomic_{combine}": atomic(combine) for combine in COMBINERS},
    **{typer.__name__: intrinsic(typer) for typer in (select, fetch, claim, has_failed)},
    "cuda": cuda,
    "inf": inf,
    "nan": nan,
    "wrapping_add": on_integers("add"),
    "wrapping_mul": on_integers("mul"),
    "wrapping_shl": on_integers("shl"),
    "pow": intrinsic(power),
    "unsigned_floordiv": on_integers("udiv"),
    "unsigned_mod": on_integers("urem"),
}
