"""The LLVM plumbing under `lanes`: types, constants, calls, and functions defined once a module."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gradpipe.cpu import ir
from gradpipe.cpu.ir import BIT, FLOAT, I32, listed, shaped


def lane_numbers(start: int, count: int, last: int) -> ir.Value:
    """A shuffle's mask: `count` lanes from `start` on, which repeats lane `last` when they run out."""
    return listed(I32, [min(start + lane, last) for lane in range(count)])


@dataclass(frozen=True)
class Emitter:
    """Where instructions go, how many lanes they have (None for scalars), and what the processor offers."""

    builder: ir.Builder
    lanes: int | None
    features: frozenset[str]

    @property
    def has_fma(self) -> bool:
        return "fma" in self.features or "neon" in self.features

    @property
    def has_avx512(self) -> bool:
        return "avx512f" in self.features

    def type_of(self, element: ir.Type) -> ir.Type:
        return shaped(element, self.lanes or 0)

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        """Calls an intrinsic or a function of the C library."""
        module = self.builder.module
        callee = module.functions.get(name) or ir.Function(module, name, result, [arg.type for arg in args])
        return self.builder.call(callee, args)

    def call_outlined(
        self, name: str, result: ir.Type, args: Sequence[ir.Value], body: Callable[..., ir.Value]
    ) -> ir.Value:
        """Calls a pure function, which `body(emitter, *parameters)` defines if the module lacks it."""
        module, name = self.builder.module, f"maths.{name}.{args[0].type.suffix}"
        callee = module.functions.get(name)
        if callee is None:
            types = [arg.type for arg in args]
            callee = ir.Function(module, name, result, types, "noinline", "nounwind", "readnone", internal=True)
            inner = replace(self, builder=ir.Builder(callee))
            inner.builder.ret(body(inner, *callee.args))
        return self.builder.call(callee, args)

    def call_each_lane(self, name: str, *args: ir.Value) -> ir.Value:
        """Calls a function of the C library for one lane after another."""
        type = args[0].type
        if not self.lanes:
            return self.call(name, type, *args)

        def body(inner: Emitter, *vectors: ir.Value) -> ir.Value:
            builder = inner.builder
            entry, loop, done = builder.block, builder.append_basic_block(), builder.append_basic_block()
            builder.branch(loop)
            builder.position_at_end(loop)
            lane, so_far = builder.phi(I32), builder.phi(type)
            scalar = inner.call(name, type.element, *(builder.extract_element(v, lane) for v in vectors))
            filled, following = builder.insert_element(so_far, scalar, lane), builder.add(lane, I32(1))
            for phi, first, then in ((lane, I32(0), following), (so_far, vectors[0], filled)):
                phi.add_incoming(first, entry)
                phi.add_incoming(then, loop)
            builder.cbranch(builder.icmp_unsigned("<", following, I32(type.lanes)), loop, done)
            builder.position_at_end(done)
            return filled

        return self.call_outlined(f"each.{name}", type, args, body)

    def call_avx512(self, operation: str, *operands: ir.Value, control: int | None = None) -> ir.Value:
        """One AVX-512 instruction for each register that the operands fill. LLVM won't split these itself."""
        builder, element = self.builder, operands[0].type.element
        width, kind = (16, "ps") if element is FLOAT else (8, "pd")
        register, lanes = shaped(element, width), self.lanes or 1
        nothing = ir.Value(register, "zeroinitializer")
        every_lane, current_rounding = ir.integer(width)(-1), I32(4)
        options = [*([] if control is None else [I32(control)]), nothing, every_lane, current_rounding]

        def run(registers: Sequence[ir.Value]) -> ir.Value:
            return self.call(f"llvm.x86.avx512.mask.{operation}.{kind}.512", register, *registers, *options)

        def take(vector: ir.Value, start: int, count: int) -> ir.Value:
            if count == vector.type.lanes:
                return vector
            return builder.shuffle_vector(vector, vector, lane_numbers(start, count, vector.type.lanes - 1))

        def span(start: int, count: int) -> ir.Value:
            if count == width:
                return run([take(operand, start, width) for operand in operands])
            halves = span(start, count // 2), span(start + count // 2, count // 2)
            return builder.shuffle_vector(*halves, lane_numbers(0, count, count - 1))

        if not self.lanes:
            padded = [builder.insert_element(nothing, operand, I32(0)) for operand in operands]
            return builder.extract_element(run(padded), I32(0))
        return take(span(0, max(width, 1 << (lanes - 1).bit_length())), 0, lanes)

    def patch(self, usual: ir.Value, mask: ir.Value, unusual: Callable[[], ir.Value]) -> ir.Value:
        """`unusual()` in the lanes of `mask`, behind a branch that is skipped when there are none."""
        builder = self.builder
        needed = self.call(f"llvm.vector.reduce.or.{mask.type.suffix}", BIT, mask) if self.lanes else mask
        before, detour, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(needed, detour, after, odds=(1, 2000))
        builder.position_at_end(detour)
        patched = builder.select(mask, unusual(), usual)
        detour_end = builder.block
        builder.branch(after)
        builder.position_at_end(after)
        merged = builder.phi(usual.type)
        merged.add_incoming(usual, before)
        merged.add_incoming(patched, detour_end)
        return merged
