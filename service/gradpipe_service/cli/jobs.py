"""What `minimize` and `sample` share: their bounds, and how a job is shown."""

import math
import sys
from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from typer import Option

from gradpipe.results import Arrays
from gradpipe_service.cli import common

if TYPE_CHECKING:
    from gradpipe.fitting import Job

Limits = Annotated[list[str] | None, Option(metavar="NAME=FILE_OR_NUMBER", help="A bound on an input.")]
RESULTS = "solution", "standard_errors", "outputs", "draws"


def read_limits(
    lower: list[str] | None, upper: list[str] | None, url: str | None, options: tuple[str, str] = ("--lower", "--upper")
) -> dict[str, dict[str, Any]]:
    limits: dict[str, dict[str, Any]] = {}
    for side, assignments, option in zip(("lower", "upper"), (lower, upper), options, strict=True):
        for name, limit in common.read_tensors(assignments, option, url).items():
            limits.setdefault(name, {})[side] = limit
    return limits


def unknowns(compiled: Any, wrt: list[str] | None, fixed: Collection[str]) -> list[str] | None:
    """Columns of the data stay as they are, unless nothing else is left to vary."""
    return wrt or [name for name in compiled.wrt if name not in fixed] or None


def count_elements(compiled: Any, inputs: Mapping[str, Any], names: Collection[str]) -> float:
    """With those that a model binds. A bare ref may have any number."""
    start = {**getattr(compiled, "bound", {}), **inputs}
    shapes = (np.shape(start.get(name, 0)) for name in names)
    return sum(math.inf if shape is None else math.prod(shape) for shape in shapes)


def show(job: "Job", out: Path | None, headline: str, table: Mapping[str, Arrays]) -> None:
    """The job goes to standard output or to files, and what a person looks for to standard error."""
    if out is None:
        error = job.error and {name: value for name, value in vars(job.error).items() if value is not None}
        fields = vars(job) | {"error": error}
        common.print_json(
            {name: value for name, value in fields.items() if isinstance(value, np.ndarray) or value not in (None, {})}
        )
        sys.stdout.flush()
    else:
        files = {field: getattr(job, field) for field in RESULTS if getattr(job, field)}
        common.write_arrays(files | ({} if job.covariance is None else {"covariance": {"matrix": job.covariance}}), out)
    if job.error:
        raise job.error
    common.say(headline)
    _print_table(table)
    for warning in job.warnings:
        common.warn(warning)


def _print_table(table: Mapping[str, Arrays]) -> None:
    """A row for each element of each name."""
    every_row = (
        [f"{name}{list(index) or ''}", *(f"{values[index]:.6g}" for values in columns.values())]
        for name, columns in table.items()
        for index in np.ndindex(next(iter(columns.values())).shape)
    )
    rows = [["", *next(iter(table.values()), ())], *islice(every_row, common.SHOWN)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for name, *cells in rows:
        print(name.ljust(widths[0]), *map(str.rjust, cells, widths[1:]), sep="  ", file=sys.stderr)
    if next(every_row, None):
        print("...", file=sys.stderr)
