"""Parquet files and workbooks."""

import csv
import io
import zipfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from gradpipe.errors import Error
from gradpipe.files.grid import Labelled
from gradpipe.files.reading import Reading

TICKS_A_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def read_parquet(
    file: IO[bytes], reading: Reading, choose: Callable[[list[str]], dict[str, int]]
) -> dict[str, Labelled]:
    source = pyarrow.parquet.ParquetFile(file)
    names = [name for name in source.schema_arrow.names if not name.startswith("__index_level_")]
    chosen, columns = choose(names), {}
    reading.require(8 * source.metadata.num_rows * len(chosen), "Its table")
    for name, position in chosen.items():
        column = source.read([names[position]]).column(0).combine_chunks()
        if (converted := _converted(column)) is None:
            reading.warn(f"Column {name!r:.80} was left out: it holds {column.type!s:.80}.")
            continue
        if column.null_count:
            reading_as = "NaN" if converted[1] is None else "the code -1"
            reading.warn(f"{column.null_count} missing cell(s) in column {name!r:.80} were read as {reading_as}.")
        columns[name] = converted
    return columns


def _converted(column: Any) -> Labelled | None:
    column = column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
    column = column.cast(pa.timestamp("ms")) if pa.types.is_date(column.type) else column
    kind = column.type
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        column = column.cast(pa.large_string())
        labels = sorted(column.drop_null().unique().to_pylist())
        return np.asarray(pc.index_in(column, pa.array(labels, column.type)).fill_null(-1), np.int32), labels
    if pa.types.is_timestamp(kind):
        return np.asarray(column.cast(pa.int64()).cast(pa.float64(), safe=False)) / TICKS_A_DAY[kind.unit], None
    if not any(
        test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_decimal)
    ):
        return None
    needs_floats = pa.types.is_decimal(kind) or (column.null_count and not pa.types.is_floating(kind))
    return np.asarray(column.cast(pa.float64(), safe=False) if needs_floats else column), None


def workbook_as_text(file: IO[bytes], reading: Reading) -> IO[bytes]:
    """Its first visible sheet that has cells, as CSV with a line for each row: titles and headers are as in text."""
    reading.require(sum(member.file_size for member in zipfile.ZipFile(file).infolist()), "Unpacked, the workbook")
    file.seek(0)
    book = CalamineWorkbook.from_filelike(file)
    visible = [entry.name for entry in book.sheets_metadata if entry.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for name in visible if (sheet := book.get_sheet_by_name(name)).height]
    if not sheets:
        raise Error("invalid_request", "The workbook has no visible sheet with cells.")
    sheet = max(
        sheets,
        key=lambda sheet: (
            sheet.height > 1 and any(isinstance(cell, float) for row in sheet.to_python(nrows=50) for cell in row)
        ),
    )
    if sheets[1:]:
        reading.warn(f"Of the workbook's {len(sheets)} sheets, only {sheet.name!r:.80} was read.")
    text = io.StringIO()
    text.write("\n" * sheet.start[0] if sheet.start else "")
    csv.writer(text, delimiter=";", lineterminator="\n").writerows([*map(_spelt, row), ""] for row in sheet.to_python())
    return io.BytesIO(text.getvalue().encode())


def _spelt(cell: Any) -> str:
    """With an exponent, 1.234 can't be taken for thousands."""
    if isinstance(cell, float):
        return f"{cell:.16e}" if cell % 1 else str(cell).removesuffix(".0")
    return " ".join(str(cell).splitlines())
