"""A compiled pipeline and its inputs as a density, its chains side by side, and what their draws show."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from gradpipe.dtypes import as_real
from gradpipe.errors import Error, how_to_install
from gradpipe.fitting.job import Job, SampleOptions
from gradpipe.fitting.starts import not_finite
from gradpipe.fitting.unknowns import Bounds, Unknowns
from gradpipe.protocols import varied_inputs
from gradpipe.resources import usable_cores
from gradpipe.results import Arrays
from gradpipe.sampling.progress import Progress

if TYPE_CHECKING:
    from gradpipe import CompiledPipeline
    from gradpipe.sampling.chain import Chain

OnProgress = Callable[[Progress], bool | None]

REPORT_SECONDS = 0.05
COPIES = 4  # of the draws, at the end: by chain, joined, by input, and on their way to the caller
BYTES_A_DRAW = 400  # the sampler's own statistics
DRAWS_AT_ONCE = 64  # for the other outputs
MOST_R_HAT, FEWEST_EFFECTIVE_DRAWS_A_CHAIN = 1.01, 100


class Posterior:
    """Raises the errors of a bad request when it is made, and in `check`."""

    def __init__(
        self, compiled: "CompiledPipeline", inputs: Mapping[str, Any], wrt: Sequence[str] | None, bounds: Bounds | None
    ) -> None:
        if not find_spec("nutpie"):
            raise Error("invalid_request", f"Sampling needs nutpie. {how_to_install('sample')}")
        density = compiled.outputs[0]
        if density.shape or not density.dtype.startswith("float"):
            detail = f"sample takes the first output, {density.name}, as a log density, so make it a float scalar"
            raise Error("invalid_request", detail)
        self._compiled = compiled = compiled._on_cpu()
        self._inputs = compiled.bind(inputs)
        varied = varied_inputs(compiled, wrt)
        self.unknowns = Unknowns({name: array for name, array in self._inputs.items() if name in varied})
        self._box = self.unknowns.box(bounds)
        if not (self._box.lower < self._box.upper).any():
            raise Error("invalid_request", "there is nothing to sample: the inputs in wrt are empty or held", "/wrt")

    def check(self, options: SampleOptions, output_bytes: int = 0) -> None:
        draws, limit = options.chains * options.draws, self._compiled.settings.max_memory_bytes
        needed = COPIES * draws * (8 * self._box.lower.size + output_bytes) + BYTES_A_DRAW * options.steps
        if needed > limit:
            detail = f"The draws need {needed:,} bytes, over the limit of {limit:,} (GRADPIPE_MAX_MEMORY_BYTES)."
            raise Error("too_large", f"{detail} Ask for fewer, or give the pipeline fewer outputs.")

    def sample(self, id: str, options: SampleOptions, progress: Progress, on_progress: OnProgress) -> Job:
        """Runs the chains that `progress` lacks. `on_progress` cancels by returning True."""
        from gradpipe.sampling.chain import unbounded

        others = self._other_outputs(self.unknowns.flatten(self._inputs)[None])
        self.check(options, sum(output.nbytes for output in others.values()))
        start = unbounded(self._box.clip(self.unknowns.flatten(self._inputs)), self._box)
        first = self._chain(options)
        if first.log_density(start)[0] == -np.inf:
            inputs = self._inputs | self.unknowns.unflatten(first.point)
            error = not_finite("log density", self._compiled, inputs, self.unknowns.names)
            return Job(id, "failed", stop_reason="not_finite_at_start", error=error)
        self._require_felt(first.unfelt(start))

        seeds = np.random.SeedSequence(options.seed).spawn(options.chains)
        running: dict[int, Chain] = {}

        def draw(number: int) -> Arrays:
            chain = running[number] = self._chain(options)
            if is_over:
                chain.stop()
            return chain.draw(start, seeds[number])

        is_over, executor = False, ThreadPoolExecutor(usable_cores())
        try:
            pending = {executor.submit(draw, n): n for n in range(options.chains) if n not in progress.chains}
            while pending:
                done, _ = wait(pending, REPORT_SECONDS, FIRST_COMPLETED)
                chains = progress.chains | {pending.pop(future): future.result() for future in done}
                for number in chains.keys() & running.keys():
                    del running[number]
                step = len(chains) * (options.warmup + options.draws) + sum(each.drawn for each in [*running.values()])
                if on_progress(progress := Progress(max(step, progress.step), chains)):
                    return Job(id, "cancelled", progress.step, stop_reason="cancelled")
        finally:
            is_over = True
            for chain in [*running.values()]:
                chain.stop()
            executor.shutdown(cancel_futures=True)
        return self._finished(id, [progress.chains[number] for number in range(options.chains)], first.notices, options)

    def _require_felt(self, is_unfelt: NDArray[np.bool]) -> None:
        """`is_unfelt` lacks the elements that equal bounds hold."""
        marks = np.zeros_like(self._box.lower)
        marks[self._box.lower < self._box.upper] = is_unfelt
        for name, marked in self.unknowns.unflatten(marks).items():
            if marked.any():
                element = f"{name}{np.argwhere(marked)[0].tolist() or ''}"
                detail = f"The log density doesn't depend on {element} near the start, so nothing confines it."
                raise Error(
                    "invalid_request", f"{detail} Give it a prior or two bounds, or leave it out of wrt.", "/wrt"
                )

    def _chain(self, options: SampleOptions) -> "Chain":
        from gradpipe.sampling.chain import Chain

        own = {name: self._inputs[name].copy() for name in self.unknowns.names}
        run = self._compiled._pinned_gradient(self._inputs | own, self.unknowns.names)
        outputs = self._compiled.outputs
        return Chain(run, list(own.values()), len(outputs), outputs[0].dtype, self._box, options)

    def _other_outputs(self, points: np.ndarray) -> Arrays:
        """For each row."""
        names = [spec.name for spec in self._compiled.outputs[1:]]
        runs = [
            self._compiled.forward(self._inputs | self.unknowns.unflatten(part), batch=self.unknowns.names).outputs
            for part in (np.split(points, range(DRAWS_AT_ONCE, len(points), DRAWS_AT_ONCE)) if names else ())
        ]
        return {name: np.concatenate([run[name] for run in runs]) for name in names}

    def _finished(self, id: str, chains: Sequence[Arrays], notices: Sequence[str], options: SampleOptions) -> Job:
        from gradpipe.sampling.diagnostics import summarise

        points = np.stack([chain["draws"] for chain in chains])
        others = self._other_outputs(points.reshape(-1, points.shape[2]))
        draws = self.unknowns.unflatten(points)
        draws |= {name: values.reshape(points.shape[:2] + values.shape[1:]) for name, values in others.items()}
        summary = {name: summarise(as_real(values)) for name, values in draws.items()}
        divergent, cut_short, raised = (
            sum(chain[key] for chain in chains) for key in ("diverging", "maxdepth_reached", "notices")
        )
        warnings = _warnings(
            int(divergent), int(cut_short), {name: summary[name] for name in self.unknowns.names}, options
        )
        warnings += [text for text, flag in zip(notices, np.asarray(raised), strict=True) if flag]
        return Job(
            id, "succeeded", options.steps, warnings=warnings, draws=draws, summary=summary, divergences=int(divergent)
        )


def _warnings(divergent: int, cut_short: int, summary: Mapping[str, Arrays], options: SampleOptions) -> list[str]:
    total, fewest = options.chains * options.draws, FEWEST_EFFECTIVE_DRAWS_A_CHAIN * options.chains
    unmixed = [name for name, each in summary.items() if (each["r_hat"] > MOST_R_HAT).any()]
    scarce = [name for name, each in summary.items() if (np.fmin(each["ess_bulk"], each["ess_tail"]) < fewest).any()]
    warnings = {
        f"there were {divergent} divergences in {total} draws, so the draws may miss a part of the density: raise "
        "target_accept, bound what has a limit, or write a hierarchy as mean + scale * z": divergent,
        f"r_hat is above {MOST_R_HAT} for {', '.join(unmixed)}: the chains disagree, so don't trust the draws": unmixed,
        f"there are fewer than {fewest} effective draws of {', '.join(scarce)}: ask for more draws": scarce,
        f"{cut_short} of {total} draws reached the longest trajectory: look for unknowns that the density ties "
        "closely together, or doesn't confine": cut_short,
    }
    return [text for text, applies in warnings.items() if applies]


def sample(posterior: Posterior, options: SampleOptions, progress: bool) -> Job:
    """Samples in this process, with a progress bar if asked."""
    posterior.check(options)
    with tqdm(desc="nuts", total=options.steps, unit="draw", disable=not progress) as bar:

        def show(now: Progress) -> None:
            bar.update(now.step - bar.n)

        return posterior.sample(uuid.uuid4().hex, options, Progress(), show)
