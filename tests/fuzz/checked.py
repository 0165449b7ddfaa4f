"""A compiler that verifies and interprets the program after every pass, and so can say which one went wrong."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np
from programs import OPTIONAL

from gradpipe import Error
from gradpipe.cuda.geometry import SIMULATED
from gradpipe.cuda.meaning import DeviceScopes, Host
from gradpipe.cuda.simulator import Simulator
from gradpipe.ir.interpreter import Machine
from gradpipe.ir.verifier import verify
from gradpipe.passes.loops.specialise import size_class, sizes_of
from gradpipe.runtime.compiler import Compiler, with_deep_stack
from gradpipe.runtime.device import CudaTarget
from gradpipe.runtime.variants import forward_program

# Recomputing and filling out tiles may multiply the work, but only by a constant.
MORE_WORK, SOME_WORK = 8, 2000


class PassError(AssertionError):
    def __init__(self, culprit, complaint):
        super().__init__(f"{culprit}: {complaint}")
        self.culprit = culprit


def outcome(run):
    """The outputs and the warnings, or the error that the program raised."""
    try:
        return run()
    except Error as error:
        if error.code == "internal":
            raise
        return error


def interpreted(program, arguments, machine=None):
    arrays = (machine or Machine()).results(program, arguments[: len(program.parameters)])
    flags = arrays[len(program.outputs) :]
    return arrays[: len(program.outputs)], [
        n.text for n, flag in zip(program.notices, flags, strict=True) if flag and n.kind == "warning"
    ]


def assert_same(actual, expected, tolerance):
    if isinstance(actual, Error) or isinstance(expected, Error):
        assert getattr(actual, "code", None) == getattr(expected, "code", None), f"{actual!r}, not {expected!r}"
        return
    for got, wanted in zip(actual[0], expected[0], strict=True):
        scale = 1 + np.abs(wanted[np.isfinite(wanted)]).max(initial=0) if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, strict=True)
    assert actual[1] == expected[1], f"the warnings are {actual[1]}, not {expected[1]}"


def assert_little_more_work(counts):
    """Only what is left at the end counts: `distribute` repeats shared values, and `merge_nests` shares them again."""
    (_, first), (_, last) = counts[0], counts[-1]
    if last > MORE_WORK * first + SOME_WORK:
        _, culprit = max((after - before, name) for (_, before), (name, after) in pairwise(counts))
        raise PassError(culprit, f"the program takes {last} operations, where it took {first}")


class CheckedCompiler(Compiler):
    """Variants that `is_checked` go through every pass. The others, which only give reference values, are interpreted.

    With a `machine`, the passes plan for that one and, if `is_native`, the code runs on this processor too.
    Without one, they map to CUDA.
    """

    def __init__(self, pipeline, settings, without, is_checked, machine, is_native, is_specialised, tolerance):
        super().__init__(pipeline, "cpu", settings, frozenset(without))
        self.is_checked, self.tolerance, self.steps, self.acted = is_checked, tolerance, [], set()
        self.scheduler = self.target if machine else CudaTarget(Simulator())
        self.setting = replace(self.setting, machine=machine or self.scheduler.machine)
        self.is_specialised = is_specialised
        self.is_native, self.checked = is_native and machine is not None, {}

    def runner(self, variant, arguments):
        if self.is_specialised and self.is_checked(variant):
            sizes = with_deep_stack(lambda: sizes_of(forward_program(self.model, variant.batch)))
            lengths = (int(arguments[k]) if axis is None else arguments[k].shape[axis] for k, axis, _ in sizes)
            directions = arguments[-1].shape[-1:] if variant.directions else ()
            variant = replace(variant, sizes=(*map(size_class, lengths), *directions))
        if variant not in self.checked:
            self.checked[variant] = with_deep_stack(partial(self.checked_runner, variant))
        return self.checked[variant]

    def checked_runner(self, variant):
        if not self.is_checked(variant):
            return partial(interpreted, self.derived(variant, replace(self.setting, without=frozenset(OPTIONAL)))[0])
        steps = []
        program = self.scheduler.schedule(
            *self.derived(variant, replace(self.setting, observer=lambda *step: steps.append(step)))
        )
        run = partial(interpreted if self.scheduler is self.target else interpreted_on_device, program)
        if self.is_native:
            steps.append(("the scheduler", program, program))  # no pass may have acted since differentiation
            run = self.target.load(self.target.build(program, careful=True), self.settings)
        self.acted |= {name for name, _, _ in steps}
        return partial(self.check_once, steps, run)

    def check_once(self, steps, run, arguments):
        last = expected = None
        counts = []  # for each run of passes, the work before it and after each pass
        for name, before, after in steps:
            is_mapped = name == "map_to_threads"
            if before != last:
                expected = blaming("the front end or autodiff", self.meaning, before, arguments, False)
                counts.append([(None, self.work)])
            last, actual = after, blaming(name, self.meaning, after, arguments, is_mapped)
            blaming(name, assert_same, actual, expected, self.tolerance)
            counts[-1].append((name, self.work))
        if self.setting.allows("merge_nests") and not isinstance(expected, Error):
            for each in counts:
                assert_little_more_work(each)
        if steps and self.is_native:
            blaming("code generation", assert_same, outcome(lambda: run(arguments)), expected, self.tolerance)
        steps.clear()
        return run(arguments)

    def meaning(self, program, arguments, is_mapped):
        verify(program, DeviceScopes if is_mapped else None)
        machine = Host(SIMULATED) if is_mapped else Machine()
        found, self.work = outcome(partial(interpreted, program, arguments, machine)), machine.operations
        return found


def interpreted_on_device(program, arguments):
    return interpreted(program, arguments, Host(SIMULATED))


def blaming(culprit, check, *arguments):
    try:
        return check(*arguments)
    except Exception as error:
        raise PassError(culprit, str(error).strip()[:1500]) from error
