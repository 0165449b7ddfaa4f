"""Why a fit or a sampler can't start."""

from collections.abc import Sequence

import numpy as np

from gradpipe.errors import Error
from gradpipe.protocols import Compiled
from gradpipe.results import Arrays

ADVICE = "If the data has gaps, leave them out or fill them in. Otherwise start from another point, or add bounds."


def not_finite(what: str, compiled: Compiled, inputs: Arrays, wrt: Sequence[str], batch: Sequence[str] = ()) -> Error:
    """A run's warnings name the stage where that begins, and any input that brings it in."""
    first = compiled.outputs[0].name
    try:
        ones = np.ones_like(compiled.forward(inputs, batch=batch).outputs[first])
        causes = compiled.gradient(inputs, cotangents={first: ones}, wrt=wrt, batch=batch).warnings
    except Error:  # a batch's outputs may not fit where their sum did
        causes = []
    fault = f"The {what} or its derivative is NaN or infinite at the start."
    return Error("arithmetic_error", " ".join([fault, *causes, ADVICE]))
