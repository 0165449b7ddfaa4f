"""Where the table is in a text, and what separates its cells, judged from its first lines.

The table starts at the first row with values in the columns where most rows have numbers. Rows just above that one
belong to it too if they look like data gone wrong, so that they are refused and not lost. The rest are titles.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from gradpipe.files.cells import COMMENT, MISSING, fault, is_value, simplified

SEPARATORS = {";": "semicolons", "\t": "tabs", ",": "commas", "|": "bars", " ": "blanks"}
LONGEST_SAMPLE = 2**14  # characters of a line that are looked at
# A measurement that is no number: below a limit, bracketed, a price, or a spreadsheet's error.
SUSPECT = re.compile(r"n\.?d\.?|n\.?q\.?|bdl|bql|b?lo[dq]|trace|<.*|-+|#[\w/]+[!?]|[\W\d]*\d[\W\d]*", re.IGNORECASE)
WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+([eE][-+]?\d+)?)?")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """Its width without the empty cells at its end."""
        return max((position for position, cell in enumerate(self.cells, 1) if cell), default=0)

    @property
    def values(self) -> set[int]:
        return {position for position, cell in enumerate(self.cells) if is_value(cell)}


@dataclass(frozen=True)
class Layout:
    """The table starts on `line`, counted from 1. Without a header, `names` is empty."""

    separator: str
    line: int
    width: int
    names: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def split(text: str, separator: str) -> list[str]:
    if separator == " ":
        text = text.replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def find_layout(lines: Sequence[str], wanted: Collection[str] | None) -> Layout:
    """`wanted` is None for a tensor, and otherwise any names that the header is expected to have."""
    texts = {line: text[:LONGEST_SAMPLE] for line, text in enumerate(lines, 1) if not re.match(COMMENT, text)}
    for line in list(texts):
        if line in texts and texts[line].count('"') % 2:  # a quoted cell goes on in the next lines
            closing = next((later for later in range(line + 1, line + 20) if texts.get(later, "").count('"') % 2), line)
            texts[line] += " ".join(texts.pop(later, "") for later in range(line + 1, closing + 1))
    hint = re.fullmatch(r'"?sep=([;,|\t])"?', texts.get(1, ""))
    separator = hint[1] if hint else _separator([text for text in texts.values() if re.search(r"\d|nan|inf", text)])
    rows = [row for line, text in texts.items() if (row := Row(line, split(text, separator))).filled]
    body = [row for row in rows if row.values]
    start = (
        _first_row(rows, body)
        if body
        else next((k for k, row in enumerate(rows) if _fits(row, set(), 0) and (k or _is_blank(row))), None)
    )
    if start is None or not (body or wanted is not None or _is_blank(rows[start])):
        raise fault(None, "the file has no row of numbers")

    usual = _usual_width([row for row in rows[start:] if row.values] or rows[start:])
    width = max(row.filled for row in rows[start:] if len(row.cells) == usual or row is rows[start])
    above = rows[:start]
    if separator == "," and above and _has_decimal_commas(above[-1], rows[start:], texts):
        separator, usual, width = ";", 1, 1
    headers = [*takewhile(lambda row: row.filled >= max(width - 1, min(width, 2)), reversed(above))][::-1]
    headers = [row for k, row in enumerate(headers) if row.line + len(headers) - 1 - k == headers[-1].line]
    if wanted is not None and not headers and start + 1 < len(rows) and rows[start].values < rows[start + 1].values:
        headers, start = [rows[start]], start + 1  # some names are numbers
    if not headers and rows[start].line > 1 and rows[start].line - 1 not in texts:
        headers = [
            Row(rows[start].line - 1, split(lines[rows[start].line - 2].lstrip(" \t#")[:LONGEST_SAMPLE], separator))
        ]
    if not headers:
        return Layout(separator, rows[start].line, width)

    header = max(headers, key=lambda row: _fitness_as_header(row, width, wanted or ()))
    names = header.cells[: header.filled]
    names = names[1:] if len(names) == width + 1 and names[0].endswith(":") else names
    names = ["", *names] if len(names) == width - 1 == len(header.cells) else names  # R names no column of row names
    skipped = [
        f"Line {row.line} was skipped: it stands between the header and the numbers."
        for row in headers
        if row.line > header.line
    ]
    fits = width <= len(names) <= usual
    return Layout(separator, rows[start].line, len(names) if fits else width, names if fits else [], skipped)


def _separator(texts: Sequence[str]) -> str:
    """Of those that most lines have, the one that leaves the fewest cells with values still joined in them."""

    def is_joined(cell: str) -> bool:
        if is_value(cell):
            return False
        return any(map(is_value, re.split(r"\s*[;\t,|]\s*", cell))) or all(map(is_value, cell.split() or [""]))

    sample = texts[-50:]
    bare = [re.sub(r'"[^"]*"', "", text) for text in sample]
    usual = [mark for mark in SEPARATORS if mark == " " or 2 * sum(mark in text for text in bare) >= max(len(bare), 1)]
    return min(usual, key=lambda mark: sum(is_joined(cell) for text in sample for cell in split(text, mark)[:50]))


def _usual_width(rows: Sequence[Row]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=counts.__getitem__)


def _is_blank(row: Row) -> bool:
    return all(cell in MISSING or cell.lower().lstrip("+-") == "nan" for cell in row.cells)


def _fits(row: Row, numeric: set[int], width: int) -> bool:
    return len(row.cells) >= width and all(row.cells[k] in MISSING or is_value(row.cells[k]) for k in numeric)


def _first_row(rows: Sequence[Row], body: Sequence[Row]) -> int:
    late = body[len(body) // 2 :]  # a preamble may have numbers too
    width = _usual_width([row for row in body if len(row.values) == row.filled] or late)
    alike = [row for row in body if len(row.cells) == width][-50:]
    counts = Counter(position for row in alike[len(alike) // 2 :] for position in row.values)
    numeric = {position for position, count in counts.items() if 4 * count >= len(alike)} or set(counts)
    most = max(row.filled for row in alike)
    fitting = (k for k, row in enumerate(rows) if row.filled <= most and _fits(row, numeric, max(numeric) + 1))
    start = next(fitting, rows.index(alike[0]))
    while start and _is_data_gone_wrong(rows[start - 1], rows[max(start - 2, 0) : start - 1], numeric, rows[start]):
        start -= 1
    return start


def _is_data_gone_wrong(row: Row, above: Sequence[Row], numeric: set[int], below: Row) -> bool:
    cells = [row.cells[k] for k in numeric if k < len(row.cells) and row.cells[k]]
    if len(row.values) == row.filled or any(row.cells == other.cells for other in above):
        return True
    is_adjacent = row.line + 1 == below.line
    if len(row.cells) != len(below.cells):
        return is_adjacent and 0 in row.values and 2 * len(row.values) > row.filled
    return bool(cells) and (all(map(SUSPECT.fullmatch, cells)) or (is_adjacent and any(map(is_value, cells))))


def _has_decimal_commas(header: Row, body: Sequence[Row], texts: dict[int, str]) -> bool:
    """Whether what seems two columns of whole numbers is one column, under one name."""
    lines = [texts[row.line].strip() for row in body]
    if len(header.cells) > 1 or header.line + 1 < body[0].line:
        return False
    if not all(WITH_DECIMAL_COMMA.fullmatch(line) or line in MISSING for line in lines):
        return False
    if texts[header.line].startswith('"') or not all("," in line for line in lines):
        return True
    remedy = "End each line with ; for one column. For two, name both, or start a title with #"
    raise fault(body[0].line, f"{lines[0]:.40} may be one number with a decimal comma, or two numbers. {remedy}")


def _fitness_as_header(row: Row, width: int, wanted: Collection[str]) -> tuple[int, bool, bool]:
    """A title above the header has sentences, and the units below it lose a tie."""
    found = {simplified(cell) for cell in row.cells} & set(map(simplified, wanted))
    return len(found), row.filled >= width, all(len(cell.split()) < 3 for cell in row.cells)
