"""What an expression means, by Python's own evaluation of its text with NumPy and SciPy."""

import numpy as np
import scipy.linalg
import scipy.special

NAMES = (
    {name: getattr(np, name) for name in np.__all__}
    | {name: getattr(np.linalg, name) for name in ("norm", "solve", "inv", "det")}
    | {name: getattr(np.fft, name) for name in np.fft.__all__}
    | {name: getattr(scipy.special, name) for name in ("logsumexp", "erf")}
    | {
        "softmax": lambda x, axis=-1: scipy.special.softmax(x, axis),
        "log_softmax": lambda x, axis=-1: scipy.special.log_softmax(x, axis),
        "argsort": lambda a, axis=-1: np.argsort(a, axis, stable=True),
        "complex": lambda re, im: re + 1j * im,
        "logdet": lambda a: np.linalg.slogdet(a)[1],
        "cholesky": lambda a: np.linalg.cholesky((a + a.mT) / 2),
        "eigh": lambda a: np.linalg.eigh((a + a.mT) / 2),
        "svd": lambda a: np.linalg.svd(a, full_matrices=False),
        "qr": np.linalg.qr,
        "expm": scipy.linalg.expm,
        "solve_triangular": lambda a, b, lower=False: np.linalg.solve(np.tril(a) if lower else np.triu(a), b),
    }
)


def meaning(text, values):
    sizes = {f"{name.upper()}{axis}": n for name, value in values.items() for axis, n in enumerate(np.shape(value))}
    with np.errstate(all="ignore"):
        return np.asarray(eval(text, NAMES | sizes | {name: np.asarray(value) for name, value in values.items()}))
