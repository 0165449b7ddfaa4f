"""The rows of the data that each step takes. They follow from the step's number, so a fit can go on anywhere."""

from collections.abc import Collection

import numpy as np

from gradpipe.errors import Error, pointer_to
from gradpipe.fitting.job import Minibatch
from gradpipe.names import declared
from gradpipe.results import Arrays


class Minibatches:
    """An epoch takes each row once, so its last step may take fewer than the others."""

    def __init__(self, request: Minibatch, inputs: Arrays, unknowns: Collection[str]) -> None:
        self._size, self._seed = request.size, request.seed
        self._data: Arrays = {}
        for position, key in enumerate(request.inputs):
            pointer = pointer_to("minibatch", "inputs", position)
            name = declared(key, inputs, "an input", pointer)
            if name in unknowns:
                detail = f"{name} is among the inputs to vary, so it can't be data: name the others in wrt"
                raise Error("invalid_request", detail, pointer)
            if not (inputs[name].shape and inputs[name].shape[0]):
                raise Error("invalid_request", f"{name} has no rows to take a minibatch of", pointer)
            self._data[name] = inputs[name]
            first = next(iter(self._data))
            self._rows: int = inputs[first].shape[0]
            if inputs[name].shape[0] != self._rows:
                detail = f"{name} has {inputs[name].shape[0]} rows, but {first} has {self._rows}"
                raise Error("shape_mismatch", detail, pointer)
        self._epoch, self._order = -1, np.arange(0)

    def for_step(self, step: int) -> Arrays:
        epoch, position = divmod(step, -(-self._rows // self._size))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, np.random.default_rng([self._seed, epoch]).permutation(self._rows)
        rows = self._order[position * self._size : (position + 1) * self._size]
        return {name: np.take(array, rows, axis=0) for name, array in self._data.items()}
