"""Where the table is in a text, and what separates its cells, judged from its first lines.

The table starts at the first row with values in the columns where most rows have numbers. Rows just above that one
belong to it too if they look like data gone wrong, so that they are refused and not lost. The rest are titles.
"""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from gradpipe.files.cells import COMMENT, MISSING, REMARK, fault, is_value, simplified

SEPARATORS = {";": "semicolons", "\t": "tabs", ",": "commas", "|": "bars", " ": "blanks"}
LONGEST_SAMPLE = 2**14  # characters of a line that are looked at
# A measurement that is no number: below a limit, bracketed, a price, or a spreadsheet's error.
SUSPECT = re.compile(r"n\.?d\.?|n\.?q\.?|bdl|bql|b?lo[dq]|trace|<.*|-+|#[\w/]+[!?]|[\W\d]*\d[\W\d]*", re.IGNORECASE)
RULE = re.compile(r"[-:=]{3,}")  # under a header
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
        text = re.sub(REMARK, r"\1", text).replace("\t", " ").strip()
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]


def find_layout(lines: Sequence[str], wanted: Collection[str] | None) -> Layout:
    """`wanted` is None for a tensor, and otherwise any names that the header is expected to have."""
    texts = _without_comments(lines)
    hint = re.fullmatch(r'"?sep=([;,|\t])"?', texts.get(1, ""))
    separator = hint[1] if hint else _separator(list(texts.values()))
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
    if separator == "," and start and _has_decimal_commas(rows[start - 1], rows[start:], texts):
        separator, usual, width = ";", 1, 1
    layout, first = Layout(separator, rows[start].line, width), rows[start]
    headers = [*takewhile(lambda row: row.filled >= max(width - 1, min(width, 2)), reversed(rows[:start]))][::-1]
    headers = [row for k, row in enumerate(headers) if row.line + len(headers) - 1 - k == headers[-1].line]
    if headers:
        return _named(layout, {row.line: texts[row.line] for row in headers}, usual, wanted)
    if wanted is not None and rows[start + 1 :] and _has_numbers_for_names(first, rows[start + 1], wanted):
        return _named(replace(layout, line=rows[start + 1].line), {first.line: texts[first.line]}, usual, wanted)
    if first.line > 1 and first.line - 1 not in texts:
        return _named(layout, {first.line - 1: lines[first.line - 2].lstrip(" \t#")[:LONGEST_SAMPLE]}, usual, wanted)
    return layout


def footer_start(text: str, layout: Layout) -> int:
    """Where the last lines begin that are plainly no rows: they have no value, and another number of cells."""
    start = end = len(text)
    for line in reversed(text[-LONGEST_SAMPLE:].split("\n")[1:]):
        row = Row(0, [] if re.match(COMMENT, line) else split(line, layout.separator))
        fits = len(row.cells) == layout.width if layout.separator == " " else len(row.cells) >= layout.width
        if row.filled and (fits or row.values or _is_blank(row) or '"' in line or layout.width == 1):
            break
        end -= len(line) + 1
        start = end if row.filled else start
    return start


def _without_comments(lines: Sequence[str]) -> dict[int, str]:
    """By line. A quoted cell that goes on in the next lines is joined to its first."""
    texts = {line: text[:LONGEST_SAMPLE] for line, text in enumerate(lines, 1) if not re.match(COMMENT, text)}
    for line in list(texts):
        if line in texts and texts[line].count('"') % 2 and re.search(r'(^|[;\t,| ])"', texts[line]):
            closing = next((later for later in range(line + 1, line + 20) if texts.get(later, "").count('"') % 2), line)
            texts[line] += " ".join(texts.pop(later, "") for later in range(line + 1, closing + 1))
    return texts


def _named(layout: Layout, candidates: dict[int, str], usual: int, wanted: Collection[str] | None) -> Layout:
    """By the likeliest of these lines. `usual` counts a row's cells with the empty ones at its end."""
    width, expected = layout.width, set(map(simplified, wanted or ()))

    def fitness(row: Row) -> tuple[int, bool, bool, bool]:
        """Settings above the header have values, a title has sentences, and the units below lose a tie."""
        is_setting = bool(row.values) or any(cell.endswith((":", "=")) for cell in row.cells)
        is_terse = all(len(cell.split()) < 3 for cell in row.cells)
        return len(expected & set(map(simplified, row.cells))), width <= row.filled <= usual, not is_setting, is_terse

    header = max((Row(line, _names(text, layout)) for line, text in candidates.items()), key=fitness)
    names, between = header.cells[: header.filled], [line for line in candidates if line > header.line]
    warnings = [f"Line {line} was skipped: it stands between the header and the numbers." for line in between]
    is_one_short = len(names) == width - 1 == len(header.cells)
    mismatch = f"Line {header.line} has {len(names)} name(s) for {width} column(s)"
    if is_one_short and candidates[header.line].startswith('"'):  # R names no column of row names
        names = ["", *names]
    elif is_one_short and wanted is not None:
        names = ["", *names]
        warnings.append(f"{mismatch}, so the first column was left out.")
    elif len(names) > usual and layout.separator != " " and wanted is not None:
        names = names[:width]
        warnings.append(f"{mismatch}, so the last name(s) were left out.")
    layout = replace(layout, warnings=warnings)
    return replace(layout, width=len(names), names=names) if width <= len(names) <= usual else layout


def _names(text: str, layout: Layout) -> list[str]:
    """A header may start with a mark or a label. Between blanks, a name may have blanks of its own."""
    text = re.sub(r"^\s*([%!]+|//) +(?=\w)", "", text)
    cells = split(text, layout.separator)
    readings = [cells, cells[1:]] if cells and cells[0].endswith(":") else [cells]
    if layout.separator == " ":
        readings += [re.split(gap, text.strip()) for gap in (r"\s+(?![\s(\[])", r"\s\s+|\t", r"\n")]
    return next((names for names in readings if len(names) == layout.width), cells)


def _has_numbers_for_names(row: Row, below: Row, wanted: Collection[str]) -> bool:
    """Such as years or wavelengths, beside a word that heads numbers or is asked for."""
    words = {simplified(cell) for position, cell in enumerate(row.cells) if position not in row.values}
    return row.values < below.values or not words.isdisjoint(map(simplified, wanted))


def _separator(texts: Sequence[str]) -> str:
    """Of those that most lines have, the one that leaves the fewest cells with values still joined in them."""

    def is_joined(cell: str) -> bool:
        if is_value(cell):
            return False
        return any(map(is_value, re.split(r"\s*[;\t,|]\s*", cell))) or all(map(is_value, cell.split() or [""]))

    sample = ([text for text in texts if re.search(r"\d|nan|inf", text)] or list(filter(None, texts)))[-50:]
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
    if cells[1:] and all(map(RULE.fullmatch, cells)):
        return False
    is_adjacent = row.line + 1 == below.line
    if len(row.cells) != len(below.cells):
        return is_adjacent and 0 in row.values and (2 * len(row.values) > row.filled or {0} < numeric <= row.values)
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
