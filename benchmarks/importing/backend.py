"""The `onnx` package's backend node tests: `python -m benchmarks.importing.backend [PATTERN]`."""

import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

import gradpipe
from gradpipe.bridges.onnx import from_onnx
from gradpipe.dtypes import TENSOR_TYPES
from gradpipe.results import Arrays

OUR_TYPES = {onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)) for dtype in TENSOR_TYPES}
Run = Callable[[dict[str, Any], Arrays], Arrays]


def cases() -> list[Any]:
    """Those whose inputs and outputs are all tensors of types that the language has."""
    with warnings.catch_warnings(action="ignore"):
        from onnx.backend.test.case.node import collect_testcases

        every = collect_testcases(None)
    return [
        case
        for case in every
        if all(
            info.type.tensor_type.elem_type in OUR_TYPES for info in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def compiled(pipeline: dict[str, Any], inputs: Arrays) -> Arrays:
    return gradpipe.compile(pipeline, "cpu").forward(inputs).outputs


def as_array(tensor: Any) -> np.ndarray:
    return onnx.numpy_helper.to_array(tensor) if isinstance(tensor, onnx.TensorProto) else np.asarray(tensor)


def refusal_of(case: Any, run: Run = compiled) -> str | None:
    """None if it passes. A wrong result raises."""
    try:
        pipeline, weights = from_onnx(case.model.SerializeToString())
    except gradpipe.Error as error:
        return error.detail
    names = [spec["name"] for spec in pipeline["inputs"] if spec["name"] not in weights]
    for inputs, outputs in case.data_sets:
        try:
            found = run(pipeline, weights | dict(zip(names, map(as_array, inputs), strict=True)))
        except gradpipe.Error as error:
            if "random numbers" not in error.detail:
                raise
            return "Dropout in training"
        for name, expected in zip(pipeline["outputs"], map(as_array, outputs), strict=True):
            assert (found[name].dtype, found[name].shape) == (expected.dtype, expected.shape), name
            if expected.dtype.kind not in "fc":
                np.testing.assert_array_equal(found[name], expected)
                continue
            # Where terms cancel, what is left is the rounding of the largest.
            rounding = 2 * np.finfo(expected.dtype).eps * np.max(abs(expected), initial=1, where=np.isfinite(expected))
            np.testing.assert_allclose(found[name], expected, case.rtol, max(case.atol, rounding))
    return None


def main(pattern: str = "", run: Run = compiled) -> None:
    chosen, refusals, wrong = [case for case in cases() if re.search(pattern, case.name)], Counter[str](), 0
    for case in chosen:
        try:
            if refusal := refusal_of(case, run):
                refusals[refusal.partition(" can't be imported")[0]] += 1
        except Exception as error:
            print(f"WRONG {case.name}: {' '.join(repr(error).split()):.250}", flush=True)
            wrong += 1
    for refusal, count in refusals.most_common():
        print(f"{count:4} {refusal}")
    passed = len(chosen) - refusals.total() - wrong
    print(f"onnx {onnx.__version__}: {passed} of {len(chosen)} pass, {refusals.total()} are refused, {wrong} are wrong")


if __name__ == "__main__":
    main(*sys.argv[1:])
