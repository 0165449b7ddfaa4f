"""Discrete Fourier transforms along the last axes, unscaled. A complex tensor starts with an axis for its parts."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradpipe.dtypes import COMPLEX_TYPES
from gradpipe.ir import build
from gradpipe.ir.calls import Arrays, Callee, Type, register
from gradpipe.ir.expr import Expr, Tensor
from gradpipe.ir.statements import Block, Call, guarded
from gradpipe.library import stockham
from gradpipe.library.host import threads
from gradpipe.library.scripts import Script, View, Views, like_argument, transpose_rule

MOST_AXES = 3  # in one call
WORTH_THREADS = 2**15  # elements


def transform(name: str, array: NDArray[Any], **options: Any) -> Any:
    workers = threads() if array.size >= WORTH_THREADS else 1
    norm = "forward" if name.startswith("i") else "backward"
    return getattr(import_module("scipy.fft"), name)(array, norm=norm, workers=workers, **options)


def joined(parts: NDArray[Any]) -> NDArray[Any]:
    array = np.empty(parts.shape[1:], COMPLEX_TYPES[parts.dtype.name])
    array.real, array.imag = parts
    return array


def split(array: NDArray[Any], parts: NDArray[Any]) -> None:
    parts[0], parts[1] = array.real, array.imag


def same_call(call: Call, tangents: Mapping[Tensor, Tensor]) -> Block:
    return (Call(call.callee, (tangents[call.arguments[0]],), (tangents[call.results[0]],)),)


def complex_transform(axes: int, is_inverse: bool) -> Callee:
    name = "ifftn" if is_inverse else "fftn"

    def compute(arguments: Arrays, results: Arrays) -> None:
        split(transform(name, joined(arguments[0]), axes=range(-axes, 0), overwrite_x=True), results[0])

    @transpose_rule
    def transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
        return script.call(FFT[axes, not is_inverse], cotangent)

    def expansion(call: Call, typical: Callable[[Expr], float]) -> Block | None:
        """Generated code, if the run's lengths suit it."""
        (x,), (y,) = call.arguments, call.results
        suits = stockham.suits(x.shape[1:], axes)
        if build.is_const(suits, False):
            return None
        generated = stockham.transform(x, y, axes, is_inverse)
        return (*guarded(suits, *generated), *guarded(~suits, replace(call, callee=on_host.name)))

    on_host = register(Callee(f"{name[:-1]}{axes}_on_host", like_argument(0), compute))
    rules = same_call, transpose, expansion
    return register(Callee(f"{name[:-1]}{axes}", like_argument(0), compute, *rules, batch_axes=slice(1, -axes)))


FFT = {
    (axes, is_inverse): complex_transform(axes, is_inverse)
    for axes in range(1, MOST_AXES + 1)
    for is_inverse in (False, True)
}


def half_spectrum(x: Tensor) -> list[Type]:
    return [(x.dtype, (build.const(2), *x.shape[:-1], x.shape[-1] // 2 + 1))]


def mirrored_scaled(spectrum: View, length: Expr, factor: float) -> View:
    """With a factor for the frequencies that stand for their mirror images too."""
    return spectrum.times(
        lambda _, __, k: build.select((k > 0) & (2 * k < length), build.const(factor, spectrum.dtype), 1)
    )


@transpose_rule
def rfft_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    (x,) = arguments
    signal = Tensor("irfft", x.dtype, x.shape, script.stage)
    script.statements.append(
        Call(IRFFT.name, script.tensors([mirrored_scaled(cotangent, x.shape[-1], 0.5)]), (signal,))
    )
    return View.of(signal)


@transpose_rule
def irfft_transpose(script: Script, arguments: Views, cotangent: View, linear: int) -> View:
    return mirrored_scaled(script.call(RFFT, cotangent), cotangent.shape[-1], 2)


def compute_rfft(arguments: Arrays, results: Arrays) -> None:
    split(transform("rfft", arguments[0]), results[0])


def compute_irfft(arguments: Arrays, results: Arrays) -> None:
    results[0][...] = transform("irfft", joined(arguments[0]), n=results[0].shape[-1])


def even_signal(spectrum: Tensor) -> list[Type]:
    """A call may also be given a result that is one longer."""
    return [(spectrum.dtype, (*spectrum.shape[1:-1], 2 * spectrum.shape[-1] - 2))]


RFFT = register(Callee("rfft", half_spectrum, compute_rfft, same_call, rfft_transpose, batch_axes=slice(-1)))
IRFFT = register(Callee("irfft", even_signal, compute_irfft, same_call, irfft_transpose, batch_axes=slice(-1)))
