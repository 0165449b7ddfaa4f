"""What the text of one cell means."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from unicodedata import normalize

from gradpipe.errors import Error

# Patterns that both `re` and Arrow understand.
NUMBER = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
COMMENT = r"^\s*#($|[^A-Z]|[A-Z][A-Z/0]*($|[^A-Z/0!?,;\t]))"  # but not a spreadsheet's #N/A or #DIV/0!
REMARK = r"(\d)\s+#(\s[^\"]*)?$"  # after a row whose cells blanks separate
MISSING = {"", "?", "NA", "N/A", "na", "n/a", "#N/A", "<NA>", "NaT", "null", "NULL", "NaN", "nan", "NAN", "-nan"}
ISO_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([T ]\d\d:.*)?")
OTHER_SPELLINGS = str.maketrans({"\N{MINUS SIGN}": "-", "D": "e", "d": "e", ",": "."})  # Fortran prints 1D0.
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def number(cell: str) -> float | None:
    spelling = cell.translate(OTHER_SPELLINGS)
    return float(spelling) if re.match(NUMBER, spelling) else None


def days(cell: str) -> float | None:
    """Since 1970. A time without a zone is in UTC."""
    with suppress(ValueError):
        if ISO_DATE.fullmatch(cell):
            moment = datetime.fromisoformat(cell.replace("/", "-").removesuffix(" UTC"))
            return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) / timedelta(days=1)
    return None


def is_value(cell: str) -> bool:
    return cell.lower() == "nan" or number(cell) is not None or days(cell) is not None


def simplified(name: str) -> str:
    """A column's name without its letter case, a unit in brackets, or the marks between its words."""
    bare = re.sub(r"\s*[(\[].*[)\]]$", "", normalize("NFKC", name).casefold().strip())
    return re.sub(r"[\W_]+", "_", bare).strip("_")


def fault(line: int | None, reason: str, column: int | str | None = None) -> Error:
    if line is None:
        return Error("invalid_request", f"{reason[0].upper()}{reason[1:]}.")
    return Error("invalid_request", f"Line {line}{'' if column is None else f', column {column}'}: {reason}.")
