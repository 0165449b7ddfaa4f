"""The cells of a text, parsed by Arrow a piece at a time, so that the whole text is never in memory.

Arrow's CSV reader takes the pieces that are plain. It knows no line numbers, and keeps kilobytes for each column, so
pieces with anything to report, and very wide rows, are split with Arrow's string functions.
"""

import csv
import io
import re
from collections.abc import Collection, Iterator
from decimal import Decimal
from typing import IO, Any

import charset_normalizer
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from gradpipe.errors import Error
from gradpipe.files import cells
from gradpipe.files.cells import fault
from gradpipe.files.grid import DATE, MISSING, NUMBER, WORD, Grid
from gradpipe.files.layout import LONGEST_SAMPLE, SEPARATORS, Layout, find_layout, footer_start
from gradpipe.files.reading import Reading

PIECE = 2**20  # characters
HEAD_LINES = 500
MOST_PLAIN_COLUMNS = 2000
# The likeliest first. Only names and labels depend on it. Left free, the detector misjudges short files.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]
THOUSANDS = r"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"


def read(file: IO[bytes], reading: Reading, wanted: Collection[str] | None = None, wraps: bool = False) -> Grid:
    """With `wraps`, the last of the lines may be short if blanks separate the cells."""
    text = io.TextIOWrapper(file, _encoding(file), errors="replace")
    try:
        return _read(_pieces(text), reading, wanted, wraps)
    finally:
        text.detach()  # the file is the caller's to close


def _read(pieces: Iterator[str], reading: Reading, wanted: Collection[str] | None, wraps: bool) -> Grid:
    head = next(pieces, "")
    while head.count("\n") < HEAD_LINES and len(head) < 8 * PIECE and (piece := next(pieces, "")):
        head += piece
    if "\0" in head:
        raise fault(None, "the file is neither text nor in a format that gradpipe reads. Save it as CSV or .npy")
    lines = head.split("\n", HEAD_LINES)
    layout = find_layout(lines[:HEAD_LINES], wanted)
    parser = Parser(layout, reading, wraps, is_wide=len(lines[layout.line - 1]) > LONGEST_SAMPLE)
    head = "\n".join(lines[layout.line - 1 :])
    del lines
    for piece in pieces:
        parser.add(head)
        head = piece
    end = footer_start(head, layout)
    parser.add(head[:end])
    if footer := head[end:].strip():
        reading.warn(f"The text below the table was skipped: {footer!r:.80}.")
    return parser.finish()


def _encoding(file: IO[bytes]) -> str:
    """Judged by the first piece that has more than ASCII."""
    sample = next(
        (piece for piece in iter(lambda: file.read(PIECE) + file.readline(PIECE), b"") if not piece.isascii()), b""
    )
    file.seek(0)
    sample = sample[: len(sample) // 4 * 4] if b"\0" in sample and len(sample) > PIECE else sample
    possible = [match.encoding for match in charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS, threshold=9)]
    return min(possible, key=ENCODINGS.index, default="utf_8").replace("utf_8", "utf_8_sig")


def _pieces(text: io.TextIOWrapper) -> Iterator[str]:
    """Each ends with a line, and outside any quotes."""
    while piece := text.read(PIECE) + text.readline():
        quotes = '"' in piece and piece.count('"')
        for _ in range(100):  # a stray quote never closes
            if quotes % 2 and (line := text.readline()):
                piece, quotes = piece + line, quotes + line.count('"')
        yield piece


class Parser:
    def __init__(self, layout: Layout, reading: Reading, wraps: bool, is_wide: bool) -> None:
        self._layout, self._reading, self._wraps = layout, reading, wraps and layout.separator == " "
        self._line, self._width = layout.line, 0 if is_wide else layout.width
        self._values, self._kinds, self._lines = bytearray(), bytearray(), bytearray()
        self._words: dict[str, int] = {}
        self._exact: dict[int, int] = {}
        self._skipped: list[int] = []
        self._short: Error | None = None
        self._doubts: dict[str, Error] = {}  # by mark: the first cell in which it may separate thousands
        self._has_decimal_comma = False
        self._text_columns: set[int] = set()

    def add(self, piece: str) -> None:
        if 0 < self._width <= MOST_PLAIN_COLUMNS and not self._short and (plain := self._parse_plain(piece)):
            values, kinds = plain
            self._lines += np.arange(self._line, self._line + len(values), dtype=np.uint32).data
            self._line += len(values)
            self._reading.require(len(self._values) + values.nbytes, "Its table")
            self._values += values.data
            self._kinds += kinds.data
        else:
            self._add_with_care(piece)

    def _parse_plain(self, piece: str) -> tuple[NDArray[np.float64], NDArray[np.uint8]] | None:
        """None unless each line is a row like those before it."""
        if "#" in piece:
            return None
        types = {str(k): pa.string() if k in self._text_columns else pa.float64() for k in range(self._width)}
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(piece.encode()),
                pyarrow.csv.ReadOptions(use_threads=False, column_names=list(types), block_size=4 * len(piece) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._layout.separator),
                pyarrow.csv.ConvertOptions(
                    column_types=types, null_values=cells.MISSING, decimal_point="," if self._has_decimal_comma else "."
                ),
            )
        except pa.ArrowInvalid:
            return None
        if table.num_rows != piece.count("\n") + (not piece.endswith("\n")) or ('"' in piece and piece.count('"') % 2):
            return None
        values, kinds = np.empty(table.shape), np.full(table.shape, NUMBER, np.uint8)
        for k, column in enumerate(table.columns):
            if k not in self._text_columns:
                values[:, k] = column.to_numpy()
                continue
            kinds[:, k], values[:, k] = self._meanings(pc.utf8_trim_whitespace(column.combine_chunks()))
            if (kinds[:, k] == NUMBER).any():
                return None
        kinds[is_missing := np.isnan(values)] = MISSING
        may_be_empty = self._width > 1 and is_missing.any() and is_missing.all(axis=1).any()
        return None if may_be_empty or (np.abs(values) >= 2**53).any() else (values, kinds)

    def _add_with_care(self, piece: str) -> None:
        rows, lines = self._rows(piece.removesuffix("\n"))
        if not lines.size:
            return
        if self._short:
            raise self._short
        texts = self._cells(rows, lines)
        self._reading.require(len(self._values) + 8 * len(texts), "Its table")
        self._lines += lines.astype(np.uint32).data
        values, kinds = self._parse(texts)
        for position in np.flatnonzero(((values >= 2**53) | (values <= -(2**53))) & (kinds == NUMBER)).tolist():
            if abs(values[position]) <= 2**63:  # as a float, such an integer has lost digits
                exact = Decimal(texts[position].as_py().translate(cells.OTHER_SPELLINGS))
                self._exact |= {len(self._kinds) + position: int(exact)} if exact == int(exact) < 2**63 else {}
        self._values += values.data
        self._kinds += kinds.data
        self._text_columns = set(np.unique(np.flatnonzero(kinds >= DATE) % self._width).tolist())

    def finish(self) -> Grid:
        if doubt := self._doubts.get("." if self._has_decimal_comma else ","):
            raise doubt
        lines = np.frombuffer(self._lines, np.uint32)
        for warning in self._layout.warnings:
            self._reading.warn(warning)
        if inside := [line for line in self._skipped if line < lines[-1]]:
            self._reading.warn(
                f"{len(inside)} empty or commented row(s) inside the table were skipped, the first on line {inside[0]}."
            )
        values, kinds = np.frombuffer(self._values), np.frombuffer(self._kinds, np.uint8)
        return Grid(values, kinds, self._width, lines, list(self._words), self._exact, self._layout.names)

    def _rows(self, piece: str) -> tuple[Any, NDArray[Any]]:
        """The lists of cells, and the line of each."""
        separator, texts = self._layout.separator, pc.split_pattern(pa.array([piece], pa.large_string()), "\n").values
        lines = np.arange(self._line, self._line + len(texts))
        self._line += len(texts)
        is_skipped = pc.equal(pc.binary_length(pc.ascii_trim(texts, f" \t\x1a{separator}")), 0)
        if "#" in piece:
            is_skipped = pc.or_(is_skipped, pc.match_substring_regex(texts, cells.COMMENT))
        if (skipped := np.asarray(is_skipped)).any():
            self._skipped += lines[skipped].tolist()
            texts, lines = texts.filter(~skipped), lines[~skipped]
        texts = texts.cast(pa.string())
        if separator == " ":
            texts = pc.replace_substring_regex(texts, cells.REMARK, r"\1") if "#" in piece else texts
            texts = pc.ascii_trim_whitespace(texts)
        if '"' in piece:
            return self._quoted_rows(texts.to_pylist(), lines)
        return pc.ascii_split_whitespace(texts) if separator == " " else pc.split_pattern(texts, separator), lines

    def _quoted_rows(self, texts: list[str], lines: NDArray[Any]) -> tuple[Any, NDArray[Any]]:
        """A quoted cell may hold separators and line breaks."""
        separator = self._layout.separator
        ended = (f"{text.expandtabs(1) if separator == ' ' else text}\n" for text in texts)
        reader = csv.reader(ended, delimiter=separator, skipinitialspace=True, strict=True)
        rows, starts, start = [], [], 0
        try:
            for row in reader:
                if any(row) or len(row) == 1:
                    rows.append(row)
                    starts.append(start)
                else:
                    self._skipped.append(int(lines[start]))
                start = reader.line_num
        except csv.Error as reason:
            raise fault(int(lines[start]), f"a quote is out of place: {reason}") from None
        return pa.array(rows, pa.list_(pa.string())), lines[starts]

    def _cells(self, rows: Any, lines: NDArray[Any]) -> Any:
        """All in one array, without the empty ones beyond the table's width."""
        counts, texts = np.asarray(pc.list_value_length(rows)), rows.flatten()
        if not self._width:
            self._width = int(np.flatnonzero(np.asarray(pc.binary_length(texts[: counts[0]])))[-1]) + 1
        is_wrong = counts < self._width
        if (counts > self._width).any():
            row = np.repeat(np.arange(counts.size, dtype=np.int32), counts)
            is_beyond = np.arange(row.size, dtype=np.int32) - np.asarray(rows.offsets)[row] >= self._width
            is_filled = np.asarray(pc.binary_length(pc.utf8_trim_whitespace(texts.filter(is_beyond)))) > 0
            is_wrong[row[is_beyond][is_filled]] = True
            texts = texts.filter(~is_beyond)
        if is_wrong.any():
            wrong = int(is_wrong.argmax())
            count = f"{counts[wrong]} value(s) separated by {SEPARATORS[self._layout.separator]}"
            self._short = fault(
                int(lines[wrong]),
                f"it has {count}, but the table has {self._width} column(s). "
                "Give every row the same number, or start the line with #",
            )
            if not (self._wraps and wrong == counts.size - 1 and counts[wrong] < self._width):
                raise self._short
        return texts

    def _parse(self, texts: Any) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        kinds = np.full(len(texts), NUMBER, np.uint8)
        try:
            values = np.asarray(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            return self._parse_with_care(pc.utf8_trim_whitespace(texts), kinds)
        kinds[np.isnan(values)] = MISSING
        return values, kinds

    def _parse_with_care(self, texts: Any, kinds: NDArray[np.uint8]) -> tuple[NDArray[np.float64], NDArray[np.uint8]]:
        spellings = texts
        if pc.any(has_comma := pc.match_substring(texts, ",")).as_py():
            spellings = pc.replace_substring(pc.replace_substring(texts, ",", "."), "\N{MINUS SIGN}", "-")
        is_number = pc.match_substring_regex(spellings, cells.NUMBER)
        if spellings is not texts:
            self._weigh_commas(texts, pc.and_(has_comma, is_number))
        values = np.array(pc.if_else(is_number, spellings, "0").cast(pa.float64()))
        is_other = ~np.asarray(is_number)
        kinds[is_other], values[is_other] = self._meanings(texts.filter(is_other))
        return values, kinds

    def _meanings(self, texts: Any) -> NDArray[np.float64]:
        """A row of kinds and one of values. Python looks at each distinct text once."""
        distinct = texts.dictionary_encode()
        meanings = np.array([self._meaning(text) for text in distinct.dictionary.to_pylist()]).reshape(-1, 2)
        return np.take(meanings, np.asarray(distinct.indices), axis=0).T

    def _meaning(self, text: str) -> tuple[int, float]:
        if text in cells.MISSING or re.fullmatch("(?i)[-+]?nan", text):
            return MISSING, np.nan
        if (days := cells.days(text)) is not None:
            return DATE, days
        if (number := cells.number(text)) is not None:
            return NUMBER, number
        return WORD, self._words.setdefault(text, len(self._words))

    def _weigh_commas(self, texts: Any, is_decimal: Any) -> None:
        """1,234 has two readings until another cell shows that the comma is decimal. From then on, 1.234 has."""
        for mark in ",.":
            is_doubtful = pc.match_substring_regex(texts, THOUSANDS.format(mark=mark))
            if mark == ",":
                self._has_decimal_comma |= pc.any(pc.and_not(is_decimal, is_doubtful)).as_py()
            if mark not in self._doubts and (position := pc.index(is_doubtful, True).as_py()) >= 0:
                cell, (row, column) = texts[position].as_py(), divmod(len(self._kinds) + position, self._width)
                line = int.from_bytes(self._lines[4 * row : 4 * row + 4], "little")
                readings = f"{cell.replace(',', '.')} or {cell.replace(mark, '')}"
                self._doubts[mark] = fault(
                    line,
                    f"{cell} may mean {readings}. Save the file with decimal points, and no marks between thousands",
                    column + 1,
                )
