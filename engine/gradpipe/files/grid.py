"""The parsed cells of a text, as one tensor or as columns."""

import re
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.files.cells import fault
from gradpipe.files.reading import Reading
from gradpipe.ir.dtypes import RANGES

NUMBER, MISSING, DATE, WORD = range(4)
LIKE_A_NUMBER = re.compile(
    r"\W*\d[\W\d]*([^\W\d]{1,3}[\W\d]*)?|\w{3,9} \d+, \d{4}"
)  # 12%, $5, 1/2/2024, 5 kg, 1-Mar-24
TOTAL = re.compile(r"(grand |sub)?total|sum|mean|average", re.IGNORECASE)
FALSE = {"TRUE": "FALSE", "True": "False", "true": "false"}  # so that true is 1 in a column that has nothing else
Labelled = tuple[NDArray[Any], list[str] | None]


@dataclass(frozen=True)
class Grid:
    """`values` and `kinds` run row by row. A word's value is its place in `words`.

    `exact` holds, by position, the integers that are too large for a float.
    """

    values: NDArray[np.float64]
    kinds: NDArray[np.uint8]
    width: int
    lines: NDArray[np.uint32]
    words: list[str]
    exact: dict[int, int]
    names: list[str]

    def tensor(self, dtype: str | None, reading: Reading) -> NDArray[Any]:
        """A matrix, or a vector if the last line is short."""
        for position in np.unique(np.flatnonzero(self.kinds >= DATE) % self.width).tolist():
            codes, labels = self._interpreted(position, reading)
            if labels is None:
                continue
            if self._is_like_numbers(labels) or len(self.lines) == 1 or not (self.kinds != WORD).any():
                raise self._not_a_number(position)
            self.values[position :: self.width] = codes
            reading.warn(f"Column {self._name(position)} holds text, read as codes from 0 for {_listed(labels)}.")
        first, kinds = self.values[:: self.width], self.kinds[:: self.width]
        if self.names[:1] == [""] and (kinds == NUMBER).all() and (np.diff(first) == 1).all():
            reading.warn("Column 1 has no name and counts the rows, but it was read like the others.")
        self._warn_of_missing(slice(None), reading)
        values = self._whole(slice(None), dtype) if dtype in RANGES else self._exact_if_large(slice(None), dtype)
        return values if values.size % self.width else values.reshape(-1, self.width)

    def column(self, position: int, reading: Reading) -> Labelled:
        part = slice(position, None, self.width)
        values, labels = self._interpreted(position, reading)
        self._warn_of_missing(part, reading, "NaN" if labels is None else "the code -1")
        if labels is None:
            return np.ascontiguousarray(self._exact_if_large(part, None)), None
        if self._is_like_numbers(labels):
            reading.warn(
                f"Column {self._name(position)} was read as labels: {labels[0]!r:.40} is no plain number or ISO date."
            )
        return np.nan_to_num(values, nan=-1).astype(np.int32), labels

    def _interpreted(self, position: int, reading: Reading) -> Labelled:
        """A column's numbers, or its codes and their labels. A few words among numbers are a fault."""
        values, kinds = self.values[position :: self.width], self.kinds[position :: self.width]
        is_word, is_number, is_date = kinds == WORD, kinds == NUMBER, kinds == DATE
        if is_date.any() and is_number.any():
            row = int(max(is_date.argmax(), is_number.argmax()))
            raise self._fault(row * self.width + position, "this column has both dates and numbers")
        if not is_word.any():
            return values, None
        (words, word_codes), (numbers, number_codes) = (
            np.unique(values[each], return_inverse=True) for each in (is_word, is_number)
        )
        if is_date.any() or numbers.size >= words.size or is_number.sum() >= is_word.sum():
            raise self._not_a_number(position)
        texts = [self.words[int(word)] for word in words] + [f"{number:.15g}" for number in numbers]
        labels = sorted({*texts, FALSE[texts[0]]} if len(texts) == 1 and texts[0] in FALSE else set(texts))
        places = {label: place for place, label in enumerate(labels)}
        order, codes = np.array([places[text] for text in texts]), np.full(values.shape, np.nan)
        codes[is_word], codes[is_number] = order[word_codes], order[words.size + number_codes]
        if numbers.size:
            reading.warn(f"Column {self._name(position)} has numbers among its words, and all were read as labels.")
        spellings: dict[str, str] = {}
        for label in labels:
            if (alike := spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)) != label:
                reading.warn(f"Column {self._name(position)} has both {alike!r:.40} and {label!r:.40}, as two labels.")
                break
        if is_word[-1] and TOTAL.fullmatch(last := self.words[int(values[-1])]):
            reading.warn(
                f"Line {self.lines[-1]} was read as data, though it says {last}. If it isn't, start it with #."
            )
        return codes, labels

    def _exact_if_large(self, part: slice, dtype: str | None) -> NDArray[Any]:
        values = self.values[part]
        if dtype is None and self.exact and np.abs(values).max() >= 2**53:
            try:
                return self._whole(part, "int64")
            except Error:
                return values
        return values

    def _whole(self, part: slice, dtype: str) -> NDArray[np.int64]:
        values, positions, (low, high) = self.values[part], range(self.values.size)[part], RANGES[dtype]
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        is_wrong = whole != values
        for position, exact in self.exact.items():
            if position in positions:
                whole[positions.index(position)], is_wrong[positions.index(position)] = exact, False
        if (is_wrong := is_wrong | (whole < low) | (whole > high)).any():
            first = int(is_wrong.argmax())
            raise self._fault(positions[first], f"{values[first]:.15g} is not a value of {dtype}. Choose another dtype")
        return whole

    def _warn_of_missing(self, part: slice, reading: Reading, reading_as: str = "NaN") -> None:
        if count := int((is_missing := self.kinds[part] == MISSING).sum()):
            row, position = divmod(range(self.kinds.size)[part][int(is_missing.argmax())], self.width)
            place = f"line {self.lines[row]}, column {self._name(position)}"
            reading.warn(f"{count} missing cell(s) were read as {reading_as}, the first on {place}.")

    def _is_like_numbers(self, labels: list[str]) -> bool:
        return 2 * sum(bool(LIKE_A_NUMBER.fullmatch(label)) for label in labels) > len(labels)

    def _not_a_number(self, position: int) -> Error:
        cell = int((self.kinds[position :: self.width] == WORD).argmax()) * self.width + position
        word = self.words[int(self.values[cell])]
        return self._fault(
            cell, f"{word!r:.40} is not a number like -1.5e3 or a date like 2024-01-31. Write NA if it is missing"
        )

    def _name(self, position: int) -> str:
        return (
            f"{position + 1} ({self.names[position]:.40})" if self.names and self.names[position] else str(position + 1)
        )

    def _fault(self, cell: int, reason: str) -> Error:
        row, position = divmod(cell, self.width)
        return fault(int(self.lines[row]), reason, self._name(position))


def _listed(labels: list[str]) -> str:
    return ", ".join(f"{label!r:.40}" for label in labels[:10]) + (", ..." if labels[10:] else "")
