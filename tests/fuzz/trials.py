"""One trial: a drawn pipeline, a route, and a machine to plan for, all from one seed."""

import re
from dataclasses import dataclass, replace
from random import Random

from pipelines import properties
from pipelines.strategies import LARGE, Case, write_case
from programs import OPTIONAL

from fuzz.checked import CheckedCompiler, PassError
from gradpipe.cpu.host import host
from gradpipe.language.models import parse_pipeline
from gradpipe.runtime.compiled import CompiledPipeline
from gradpipe.settings import EngineSettings

TINY = [5, 2, 3, 4, 7, 9, 17, 19, 1, 0], 150


def is_gradient(variant):
    return variant.wrt is not None and variant.tangents is None and not variant.batch


# What must hold, the variants that it is about, and how often it is drawn.
ROUTES = {
    "forward": (properties.forward_agrees_with_the_interpreter, lambda variant: True, 4),
    "errors": (properties.forward_agrees_with_the_interpreter, lambda variant: True, 2),
    "gradient": (properties.gradient_is_the_transpose_of_jvp, is_gradient, 7),
    "differences": (properties.gradient_agrees_with_differences, is_gradient, 2),
    "jvp": (properties.gradient_is_the_transpose_of_jvp, lambda variant: variant.tangents is not None, 1),
    "hvp": (properties.hvp_is_symmetric, lambda variant: variant.tangents is not None, 1),
    "matrices": (properties.matrices_hold_the_products, lambda variant: variant.directions, 1),
    "batch": (properties.batch_equals_its_items, lambda variant: variant.batch and variant.wrt is not None, 1),
    "large": (lambda case: properties.gradient_is_unchanged(case, without=OPTIONAL), None, 0.1),
}


@dataclass(frozen=True)
class Trial:
    """With no `machine`, the program is mapped to CUDA."""

    case: Case
    route: str
    machine: object
    is_native: bool
    is_specialised: bool
    without: tuple[str, ...]
    tape_bytes: int

    def run(self):
        """Raises an error if something is wrong. Gives the passes that acted."""
        holds, is_checked, _ = ROUTES[self.route]
        built = []

        def compile(source, without=()):
            if not built:
                settings, tolerance = EngineSettings(tape_bytes=self.tape_bytes), properties.tolerance(self.case)
                parsed = parse_pipeline(source)
                built.append(
                    CheckedCompiler(
                        parsed,
                        settings,
                        self.without,
                        is_checked,
                        self.machine,
                        self.is_native,
                        self.is_specialised,
                        tolerance,
                    )
                )
            return CompiledPipeline(parse_pipeline(source), built[0])

        case = replace(self.case, compile=compile if is_checked else None)
        if self.route in ("forward", "errors") or properties.is_differentiable(case):
            holds(case)
        else:
            replace(self, route="forward").run()
        return built[0].acted if built else set()

    def failure(self):
        """Who is to blame and why, or None."""
        try:
            self.run()
        except PassError as error:
            return error.culprit, str(error)
        except BaseException as error:  # pytest's own failures are no `Exception`
            if isinstance(error, KeyboardInterrupt):
                raise
            named = re.search(r"in the pass (\w+)", str(error))
            return named[1] if named else self.culprit(error), f"{type(error).__name__}: {str(error)[:1500]}"
        return None

    def culprit(self, error):
        """Large programs are not interpreted, so there the switch is sought without which all is well."""
        if self.route == "large" and isinstance(error, AssertionError):
            for name in OPTIONAL:
                try:
                    properties.gradient_is_unchanged(self.case, usual=[name], without=OPTIONAL)
                except AssertionError:
                    continue
                return name
        return f"the {self.route} route ({getattr(error, 'code', type(error).__name__)})"


def drawn(seed):
    random = Random(seed)
    (route,) = random.choices(list(ROUTES), [weight for _, _, weight in ROUTES.values()])
    is_precise = route in ("differences", "large") or random.random() < 0.7
    case = write_case(
        random,
        floats=["float64"] if is_precise else ["float32", "float64"],
        may_fail=route == "errors",
        fixed_shapes=route == "batch",
        scale=LARGE if route == "large" else TINY,
    )
    # On so small a machine, tiny tensors reach threads, blocks of rows and tiles.
    toy = replace(
        host().machine,
        vector_bytes=random.choice([16, 16, 32]),
        cheap_masks=random.random() < 0.5,
        cache_bytes=random.choice([512, 4096]),
        cores=random.choice([2, 3]),
        thread_work=random.choice([5, 50]),
    )
    machine = random.choice([toy, toy, toy, toy, host().machine, host().machine, None])
    without = tuple(random.sample(OPTIONAL, random.choice([0, 0, 0, 0, 1, 5])))
    return Trial(
        case,
        route,
        machine,
        random.random() < 0.3,
        random.random() < 0.4,
        without,
        random.choice([2**27, 2**27, 8, 512]),
    )
