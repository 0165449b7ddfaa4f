"""What a call asks for, and the program that computes it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

from gradpipe.autodiff.batch import batched
from gradpipe.autodiff.checkpoints import bound_tapes
from gradpipe.autodiff.directions import DIRECTIONS, MOST_DIRECTIONS, widened
from gradpipe.autodiff.reach import reach
from gradpipe.autodiff.variants import Seed, gradient, jvp
from gradpipe.errors import pointer_to
from gradpipe.ir import build
from gradpipe.ir.dtypes import FLOATS
from gradpipe.ir.model import Model
from gradpipe.ir.statements import Program
from gradpipe.passes.loops.specialise import sizes_of, specialised
from gradpipe.passes.order import prepare
from gradpipe.passes.setting import Setting

# Passes that would hide a pattern: they turn conditions into factors, store more, or take a guess.
BLURRING = frozenset({"spread_masks", "normalise_contractions", "pack_factors", "distribute", "sink_loops"})


@dataclass(frozen=True)
class Variant:
    """Arguments are the inputs, then the cotangents, then the tangents.

    Results are the outputs, then the gradients if there is a `wrt`, then, if there are `tangents`, the derivatives
    along them: of the gradients, or else of the float outputs. Without `cotangents`, the first output gets 1.
    With `directions`, the tangents (or else the cotangents) have one more axis at their end, and only the last group of
    results is returned, with that axis. With `bits`, they and that group are those of `autodiff.reach` instead.
    `watch` makes a program that stops at the first such value.

    With `sizes`, the code is for that class of them, and unless it `is_cautious` it may assume that the data is usual.
    The last of them is the number of any `directions`.
    """

    wrt: tuple[str, ...] | None = None
    cotangents: tuple[str, ...] | None = None
    tangents: tuple[str, ...] | None = None
    batch: tuple[str, ...] = ()
    directions: bool = False
    bits: bool = False
    careful: bool = False
    watch: Literal["NaN", "infinity"] | None = None
    sizes: tuple[int, ...] | None = None
    is_cautious: bool = False

    @property
    def is_plain(self) -> bool:
        """Whether it runs on the CPU as written, one statement at a time, whatever the sizes."""
        return self.bits or self.watch is not None


def forward_program(model: Model, batch: Iterable[str]) -> Program:
    tensors = {entry.spec.name: p.tensor for entry, p in zip(model.inputs, model.program.parameters, strict=True)}
    pointers = {tensors[name]: pointer_to("inputs", name) for name in batch}
    return batched(model.program, pointers) if pointers else model.program


def derive(model: Model, variant: Variant, setting: Setting, tape_bytes: int) -> tuple[Program, Setting]:
    """The program before it is scheduled, and the setting to schedule it in."""
    program = forward_program(model, variant.batch)
    input_names = [entry.spec.name for entry in model.inputs]
    output_names = [entry.spec.name for entry in model.outputs]
    if variant.bits:
        setting = replace(setting, without=setting.without | BLURRING)
    if variant.sizes is not None:
        sizes = {size: value for (_, _, size), value in zip(sizes_of(program), variant.sizes, strict=False)}
        may_assume = setting.machine.reruns and not variant.is_cautious
        program, estimates = specialised(program, sizes)
        setting = replace(setting, estimates=estimates, may_assume=may_assume)
    program = prepare(program, setting)
    inputs = {name: parameter.tensor for name, parameter in zip(input_names, program.parameters, strict=True)}
    outputs = dict(zip(output_names, program.outputs, strict=True))

    earlier, derived = program, [output for output in program.outputs if output.dtype in FLOATS]
    if variant.wrt is not None:
        seeds = [Seed(outputs[name], "cotangents", name) for name in variant.cotangents or ()]
        program = gradient(program, [inputs[name] for name in variant.wrt], seeds)
        derived = list(program.outputs[len(outputs) :])
    if variant.tangents is not None:
        earlier = program
        program = jvp(program, [Seed(inputs[name], "tangents", name) for name in variant.tangents], derived)
    if not (variant.directions or variant.bits):
        return bound_tapes(program, tape_bytes), setting
    given = {parameter.tensor for parameter in program.parameters[len(earlier.parameters) :]}
    program = replace(program, outputs=program.outputs[len(earlier.outputs) :])
    if variant.bits:
        return reach(bound_tapes(program, tape_bytes), given), setting
    count = build.const(variant.sizes[-1]) if variant.sizes else DIRECTIONS
    program = bound_tapes(program, tape_bytes // (count.bounds[1] if variant.tangents else 1))
    estimates = {**setting.estimates, DIRECTIONS: MOST_DIRECTIONS // 2}
    return widened(program, given, count), replace(setting, estimates=estimates)
