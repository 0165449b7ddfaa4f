"""Tables of numbers, as programs print them and spreadsheets save them.

The table starts at the first line that starts with a number, and that line shows the separator. What stands above is a
title or a header. Nothing below it is skipped but empty rows and comments.
"""

import csv
import io
import math
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import chain

import numpy as np

from gradpipe.errors import Error
from gradpipe.ir.dtypes import RANGES

Line = tuple[int, str]
Row = tuple[int, list[str]]

SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", ",": "commas", None: "blanks"}
PADDING = ' \t\n,;"'
# A mistyped or missing value counts too, so that a first row with one is refused, not taken for a header.
STARTS_WITH_VALUE = re.compile(
    r"""[\s,;"']* (?: [-+\N{MINUS SIGN}($€£<>~]* \.? \d
                    | [-+]? (?: nan | inf | infinity | n/?a | null | none | \#n/a | \#[\w/]+[!?] ) (?![^\s,;"]) )""",
    re.IGNORECASE | re.VERBOSE,
)
OTHER_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "D": "e", "d": "e", '"': None})  # Fortran prints 1D0.
MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
CELLS_AT_ONCE = 2**16


def read(file: memoryview, dtype: str | None, wrapped: bool) -> np.ndarray:
    """A matrix, or a vector if there is one row or one column. With `wrapped`, the last line may be short."""
    try:
        table = _read_table(file, dtype, wrapped)
    except UnicodeDecodeError:
        kinds = ".npy, safetensors, PNG nor UTF-8 text"
        raise Error("invalid_request", f"The file is neither {kinds}. Save it as one of those.") from None
    if dtype is None and 2**53 <= max(table.max(initial=0), -table.min(initial=0)) <= 2**63:
        with suppress(Error):  # Integers this large have lost digits as floats.
            return _read_table(file, "int64", wrapped)
    return table


def write(values: np.ndarray, separator: str) -> bytes:
    """A line for each row of the last axis, or for each value of a vector, in the fewest digits that round-trip."""
    width = values.shape[-1] if values.ndim > 1 else 1
    file = io.BytesIO()
    for start in range(0, values.size, CELLS_AT_ONCE):
        cells = _spell(values.flat[start : start + CELLS_AT_ONCE])
        ends = np.where(np.arange(start + 1, start + 1 + len(cells)) % width, separator, "\n").tolist()
        file.write("".join(chain.from_iterable(zip(cells, ends, strict=True))).encode())
    return file.getvalue()


def _spell(values: np.ndarray) -> list[str]:
    cells: list[str] = (values.view(np.uint8) if values.dtype == bool else values).astype(str).tolist()
    if values.dtype == np.float32:  # Most readers go through a double, and so round 7.038531e-26 to its neighbour.
        for position in np.flatnonzero(np.array(list(map(float, cells)), np.float32) != values):
            cells[position] = f"{values[position]:.9g}"
    return cells


def _read_table(file: memoryview, dtype: str | None, wrapped: bool) -> np.ndarray:
    lines = enumerate(io.TextIOWrapper(io.BytesIO(file), encoding="utf-8-sig"), 1)
    above = 0, ""
    for first in lines:
        if STARTS_WITH_VALUE.match(first[1]):
            break
        if first[1].strip(PADDING) and not first[1].lstrip().startswith("#"):
            above = first
    else:
        raise Error("invalid_request", "No line of the file starts with a number. Leave out any column of labels.")

    separator = _separator(first[1])
    numbers = Numbers(dtype, decimal_comma=separator in (";", "\t"))
    rows = _rows(chain([first], lines), separator)
    _, cells = first_row = next(rows, (first[0], [first[1].strip()]))
    width = len(cells)
    _check_header(above, separator, width)
    for line, cells in chain([first_row], rows):
        numbers.add(line, cells)
        if len(cells) != width:
            if wrapped and separator is None and len(cells) < width and next(rows, None) is None:
                return numbers.finish()
            count = f"{len(cells)} value(s) separated by {SEPARATOR_NAMES[separator]}"
            raise _fault(line, f"it has {count}, but line {first[0]} has {width}. Give every row the same number")
    values = numbers.finish()
    return values if width in (1, values.size) else values.reshape(-1, width)


def _separator(line: str) -> str | None:
    """None stands for blanks."""
    if ";" in line:
        return ";"
    if "\t" in line.strip() and not re.search(r",\s|\t,|[^\t ] +[^\t\n ]", line):
        return "\t"
    return "," if "," in line else None


def _split(text: str, separator: str | None) -> list[str]:
    if separator is None:
        return text.split()
    text = text.rstrip(f" \n{separator}")
    return (
        next(csv.reader([text], delimiter=separator, skipinitialspace=True)) if '"' in text else text.split(separator)
    )


def _rows(lines: Iterable[Line], separator: str | None) -> Iterator[Row]:
    for line, text in lines:
        content = text.strip(PADDING)
        if content and (content[0] != "#" or STARTS_WITH_VALUE.match(content)):
            try:
                yield line, _split(text, separator)
            except csv.Error as reason:
                raise _fault(line, str(reason)) from None


def _check_header(above: Line, separator: str | None, width: int) -> None:
    """The line above the table could be its first row, with a word in place of the first number."""
    for line, (word, *rest) in _rows([above], separator):
        if rest and len(rest) == width - 1 and all(STARTS_WITH_VALUE.match(cell) for cell in rest):
            raise _fault(line, f"{word!r:.40} is not a number. If this line is a header, start it with #", 1)


class Numbers:
    """Collects the values of rows, as `float64` or as the integer dtype asked for."""

    def __init__(self, dtype: str | None, decimal_comma: bool) -> None:
        self._dtype = dtype
        self._range = RANGES.get(dtype or "")
        self._values: array[float] = array("q" if self._range else "d")
        self._decimal_comma = decimal_comma
        self._comma_is_decimal = False
        self._doubt: Error | None = None

    def add(self, line: int, cells: list[str]) -> None:
        try:
            if self._range is None:
                self._values.fromlist(list(map(float, cells)))
                return
            row: list[float] = list(map(int, cells))
            if self._range[0] <= min(row) and max(row) <= self._range[1]:
                self._values.fromlist(row)
                return
        except ValueError:
            pass
        self._values.fromlist([self._parse(cell.strip(), line, column) for column, cell in enumerate(cells, 1)])

    def finish(self) -> np.ndarray:
        if self._doubt and not self._comma_is_decimal:
            raise self._doubt
        return np.asarray(self._values)

    def _parse(self, cell: str, line: int, column: int) -> float:
        """A number in any spelling that has one meaning."""
        if not cell:
            raise _fault(line, "the cell is empty. Write nan for a missing value", column)
        spelling = cell.translate(OTHER_SPELLINGS)
        if self._decimal_comma and "," in spelling:
            if not MAYBE_THOUSANDS.fullmatch(spelling):
                self._comma_is_decimal = True
            elif self._doubt is None:
                readings = f"{cell.replace(',', '.')} or {cell.replace(',', '')}"
                self._doubt = _fault(line, f"{cell} may mean {readings}. Write it one of those ways", column)
            spelling = spelling.replace(",", ".")
        try:
            value = float(spelling)
        except ValueError:
            remedy = "" if self._values else ". If this line is a title, start it with #"
            raise _fault(line, f"{cell!r:.40} is not a number like -1.5e3 or nan{remedy}", column) from None
        if self._range is None:
            return value
        if math.isfinite(value) and abs(value) <= 2**64:
            exact = Decimal(spelling) if value else Decimal()
            if exact == int(exact) and self._range[0] <= exact <= self._range[1]:
                return int(exact)
        raise _fault(line, f"{cell:.40} is not a value of {self._dtype}. Choose another dtype", column)


def _fault(line: int, reason: str, column: int | None = None) -> Error:
    place = f"Line {line}" if column is None else f"Line {line}, column {column}"
    return Error("invalid_request", f"{place}: {reason}.")
