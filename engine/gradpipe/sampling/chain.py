"""One chain of nutpie's NUTS, in a thread of its own. All use of nutpie's private names is here."""

import ctypes
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow
from numpy.typing import NDArray

from gradpipe.dtypes import as_real
from gradpipe.fitting.job import SampleOptions
from gradpipe.fitting.objectives import Box, Vector
from gradpipe.results import Arrays
from gradpipe.runtime.pinned import PinnedRun
from gradpipe.sampling import callbacks

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ announces its plans
    from nutpie import _lib as nutpie

GREATEST_FALL = 100  # of the log density for each coordinate, from the start to where a chain begins
TRIALS = 20


class Chain:
    """`arrays` are the run's sampled arguments. Its results from `first_gradient` on are their gradients."""

    def __init__(
        self,
        run: PinnedRun,
        arrays: Sequence[NDArray[Any]],
        first_gradient: int,
        density: str,
        box: Box,
        options: SampleOptions,
    ) -> None:
        self._run, self._options, self.notices = run, options, run.notices
        counts = [as_real(array).size for array in arrays]
        blocks = [
            (array.ctypes.data, first_gradient + k, sum(counts[:k]), counts[k], as_real(array).dtype == np.float32)
            for k, array in enumerate(arrays)
        ]
        self._memory = {
            "flags": run.flags,
            "raised": np.zeros_like(run.flags),
            "blocks": np.array(blocks, callbacks.BLOCK),
            "lower": box.lower,
            "upper": box.upper,
            "point": np.tile(box.lower, (3, 1)),
            "draws": np.empty((options.draws, box.lower.size)),
        }
        fields = {name: array.ctypes.data for name, array in self._memory.items()}
        fields |= {"entry": run.entry or 0, "frame": run.frame, "slots": run.slots, "notices": run.flags.size}
        fields |= {"inputs": len(arrays), "size": box.lower.size, "density_is_single": density == "float32"}
        fields |= {"warmup": options.warmup, "length": options.draws, "drawn": 0, "is_stopped": 0}
        self._context = np.array([tuple(fields[name] for name in callbacks.CONTEXT.names or ())], callbacks.CONTEXT)

    @property
    def drawn(self) -> int:
        return int(self._context["drawn"][0])

    @property
    def point(self) -> Vector:
        """Where the density was last taken, within the bounds."""
        return np.array(self._memory["point"][0])

    def stop(self) -> None:
        """From any thread. `draw` then ends at the next gradient."""
        self._context["is_stopped"] = 1

    def log_density(self, position: Vector) -> tuple[float, Vector]:
        """With its gradient, in the unbounded coordinates; -inf where either is not finite."""
        gradient, density = np.empty_like(position), np.empty(1)
        function = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(
            callbacks.log_density.address
        )
        code = function(position.size, *(each.ctypes.data for each in (position, gradient, density, self._context)))
        self._run.raise_any_fault()
        return (-np.inf, np.zeros_like(position)) if code else (float(density[0]), gradient)

    def unfelt(self, start: Vector) -> NDArray[np.bool]:
        """The coordinates along which the density is level all around the start. nutpie can't begin there."""
        random, is_level = np.random.default_rng(0), np.ones(start.size, bool)
        for _ in range(TRIALS):
            if is_level.any():
                is_level &= self.log_density(self._near(start, random))[1] == 0
        return is_level

    def draw(self, start: Vector, seed: np.random.SeedSequence) -> Arrays:
        """Blocks, without holding the GIL."""
        random, options, context = np.random.default_rng(seed), self._options, self._context.ctypes.data
        settings = nutpie.PyNutsSettings.Diag(int(random.integers(2**63)))
        settings.num_chains, settings.num_tune, settings.num_draws = 1, options.warmup, options.draws
        settings.target_accept = options.target_accept
        sizes: dict[str, int] = {}
        model = nutpie.PyMcModel(
            nutpie.LogpFunc(callbacks.log_density.address, context, self),
            nutpie.ExpandFunc(start.size, 1, callbacks.record.address, context, self),
            nutpie.PyVariable.new_variables(["unused"], ["float64"], [(1,)], sizes, {}),
            start.size,
            sizes,
            {},
            lambda _: self._near(start, random),
            None,
        )
        sampler = nutpie.PySampler.from_pymc(settings, 1, model, nutpie.ProgressType.none(), nutpie.PyStorage.arrow())
        try:
            sampler.wait(None)
        finally:
            self._run.raise_any_fault()
        _, (statistics,) = sampler.take_results().get_arrow_trace()
        counts = {
            name: np.asarray(np.sum(pyarrow.array(statistics.column(name)).to_pylist()[options.warmup :]))
            for name in ("diverging", "maxdepth_reached")
        }
        return {"draws": self._memory["draws"], "notices": self._memory["raised"], **counts}

    def _near(self, start: Vector, random: np.random.Generator) -> Vector:
        """Chains start apart, so that they can disagree; but not so far that a small unknown is lost."""
        least = self.log_density(start)[0] - GREATEST_FALL * start.size
        jitter = random.uniform(-1, 1, start.size) * np.maximum(1, 1e-4 * np.abs(start))  # which rounding must not hide
        for _ in range(200):
            density, gradient = self.log_density(start + jitter)
            if density > least:
                return start + jitter
            is_steep = -gradient * jitter > GREATEST_FALL
            jitter[is_steep if is_steep.any() else ...] /= 4
        return start


@np.errstate(all="ignore")
def unbounded(point: Vector, box: Box) -> Vector:
    """The coordinates of a point, without those that equal bounds hold. One on a bound gets the coordinate 0."""
    above = np.where(box.lower == -np.inf, 0, np.log(point - box.lower))
    below = np.where(box.upper == np.inf, 0, np.log(box.upper - point))
    has_lower, has_upper = np.isfinite(box.lower), np.isfinite(box.upper)
    position = np.select([has_lower, has_upper], [above - below, below], point)
    return np.where(np.isinf(position) & (has_lower | has_upper), 0, position)[box.lower < box.upper]
