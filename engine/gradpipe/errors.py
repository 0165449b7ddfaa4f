"""The one exception that users see."""

from typing import Any, Literal

Code = Literal[
    "invalid_request",
    "invalid_pipeline",
    "shape_mismatch",
    "out_of_bounds",
    "arithmetic_error",
    "target_unavailable",
    "unauthorized",
    "forbidden",
    "not_found",
    "in_use",
    "too_large",
    "overloaded",
    "worker_lost",
    "timeout",
    "storage_full",
    "internal",
]


class Error(Exception):
    """A failure, with the fields of the HTTP problem that reports it.

    `pointer` is a JSON Pointer into the pipeline or the request, and `column` counts from 1 in an expression.
    """

    def __init__(self, code: Code, detail: str, pointer: str | None = None, column: int | None = None) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.pointer = pointer
        self.column = column

    def __str__(self) -> str:
        column = "" if self.column is None else f", column {self.column}"
        return self.detail + (f" (at {self.pointer}{column})" if self.pointer else "")

    def __reduce__(self) -> tuple[Any, ...]:
        return Error, (self.code, self.detail, self.pointer, self.column)


def pointer_to(*path: str | int) -> str:
    """The JSON Pointer (RFC 6901) of a path of keys and positions."""
    return "".join("/" + str(part).replace("~", "~0").replace("/", "~1") for part in path)


def how_to_install(extra: str) -> str:
    """By path: the name gradpipe is not on PyPI, where it could be anyone's."""
    return f'Install the extra {extra}: run `pip install ".[{extra}]"` in a clone of gradpipe.'
