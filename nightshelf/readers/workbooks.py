"""Loads Excel workbooks, by converting each sheet to a temporary CSV file."""

import csv
import re
import tempfile
import zipfile
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nightshelf.readers.archives import Member
from nightshelf.readers.columns import ColumnRequest, ColumnSelection
from nightshelf.readers.csv_files import MAX_HEADER_LINE_COUNT, load_csv
from nightshelf.schemas.errors import InputError

_MAX_UNPACKED_BYTES = 2 << 30
_MAX_CELL_COUNT = 100_000_000  # in the rectangle around a sheet's cells, all of which the reader holds in memory
_EXPORT_ADVICE = "Export it as CSV."


class _Sheet(NamedTuple):
    label: str  # for error messages
    csv_path: Path
    first_rows: list[list[str]]


def load_workbook(db: duckdb.DuckDBPyConnection, file: Member, request: ColumnRequest) -> ColumnSelection | None:
    """Insert every visible sheet that has the required columns into `source_rows`.

    Returns:
        The columns of the first sheet that was loaded, or None if the workbook is empty.
    """
    selections: list[ColumnSelection] = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for sheet in _select_sheets(_convert_sheets(file, temporary_directory), file, request):
            with sheet.csv_path.open(encoding="utf-8") as text:
                selection = load_csv(db, text, sheet.label, replace(request, separator=","))
            if selection:
                selections.append(selection)
    if any(selection.indices.keys() != selections[0].indices.keys() for selection in selections):
        raise InputError(f"The sheets of {file} don't have the same columns. Remove those that hold no events.")
    return selections[0] if selections else None


def _convert_sheets(file: Member, output_directory: str) -> list[_Sheet]:
    """Write the visible worksheets as CSV files, and return those that are not empty."""
    sheets = []
    try:
        path = file.content.fetch_to(output_directory)
        _check_size(path, file)
        # Given a path, calamine would infer the format from its suffix.
        with Path(path).open("rb") as source, CalamineWorkbook.from_filelike(source) as workbook:
            for index, metadata in enumerate(workbook.sheets_metadata):
                if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
                    csv_path = Path(output_directory, f"{index}.csv")
                    first_rows = _write_sheet(workbook, metadata.name, csv_path)
                    sheets.append(_Sheet(f"{file} (sheet {metadata.name!r})", csv_path, first_rows))
    except (zipfile.BadZipFile, CalamineError) as error:
        raise InputError(f"Can't read {file} as a workbook: {error}") from None
    return [sheet for sheet in sheets if sheet.first_rows]


def _select_sheets(sheets: list[_Sheet], file: Member, request: ColumnRequest) -> list[_Sheet]:
    """Return the sheets that have the requested header, or else the first sheet."""
    if request.is_numbered and len(sheets) > 1:
        raise InputError(f"{file} has several sheets, and no header identifies the one to read. {_EXPORT_ADVICE}")
    selected = [sheet for sheet in sheets if any(map(request.is_header, sheet.first_rows))] or sheets[:1]
    for sheet in sheets:
        if sheet not in selected and len(sheet.first_rows[0]) == len(selected[0].first_rows[0]):
            raise InputError(
                f"{sheet.label} is as wide as the first sheet that is read, but lacks its header. "
                "Give it the same header or, if it holds other data, hide it."
            )
    return selected


def _check_size(path: str, file: Member) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > _MAX_UNPACKED_BYTES:
            raise InputError(f"{file} is over {_MAX_UNPACKED_BYTES >> 30} GB unpacked. {_EXPORT_ADVICE}")
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as stream:
                last_cell = re.search(rb'<dimension ref="\w+:(?P<column>[A-Z]+)(?P<row>\d+)"', stream.read(4096))
            if last_cell and _parse_column_letters(last_cell["column"]) * int(last_cell["row"]) > _MAX_CELL_COUNT:
                raise InputError(f"A sheet of {file} spans over {_MAX_CELL_COUNT:,} cells. {_EXPORT_ADVICE}")


def _parse_column_letters(letters: bytes) -> int:
    """Return the number of a spreadsheet column: 1 for A, 27 for AA."""
    number = 0
    for letter in letters:
        number = 26 * number + letter - ord("A") + 1
    return number


def _write_sheet(workbook: CalamineWorkbook, name: str, csv_path: Path) -> list[list[str]]:
    """Write a sheet's non-empty rows, padded to start at column A, and return the first of them."""
    sheet = workbook.get_sheet_by_name(name)
    if not sheet.start:
        return []
    _, first_column_index = sheet.start
    padding = [""] * first_column_index
    rows = filter(any, (padding + [_format_cell(cell) for cell in row] for row in sheet.iter_rows()))
    first_rows = list(islice(rows, MAX_HEADER_LINE_COUNT))
    with csv_path.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text)
        writer.writerows(first_rows)
        writer.writerows(rows)
    return first_rows


def _format_cell(cell: object) -> str:
    """Format a value as a spreadsheet displays it: every number is a float, and 85123.0 appears as 85123."""
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
