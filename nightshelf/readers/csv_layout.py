"""Finds a text file's separator and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nightshelf.readers.columns import MAX_COLUMN_COUNT, ColumnRequest, check_column_count
from nightshelf.schemas.errors import InputError

_COMMON_SEPARATORS = ("\t", ";", "|", ",", "\x01")  # the last is Hive's default
_SEPARATOR_ALIASES = {r"\t": "\t", "tab": "\t", "TAB": "\t", r"\x01": "\x01", r"\001": "\x01"}
_MIN_EQUAL_WIDTH_ROW_FRACTION = 0.9
_SEPARATOR_SENTINEL = "\udc00"  # replaces a separator of several characters; decoded text has no lone surrogate
_QUOTED_CELL_OR_SPACES = re.compile(r'("[^"\n]*")|^ +| +$|( ) +', re.MULTILINE)


class Layout(NamedTuple):
    """The structure of a delimited text file."""

    separator: str
    skipped_line_count: int  # above the first row
    header: list[str]


class _Record(NamedTuple):
    start: int  # the number of lines above it
    end: int
    cells: list[str]


def detect_layout(lines: Sequence[str], request: ColumnRequest) -> Layout:
    """Detect the separator and the header from a file's first `lines`.

    If `request` selects columns by number, or no line has the requested names, `header` is the first row that has
    the most frequent width.
    """
    if request.separator:
        common_separators = [_parse_separator(request.separator)]
        rare_separators = []
    else:
        common_separators = list(_COMMON_SEPARATORS)
        # Titles have spaces, so a file that may have a single column is not split at them.
        has_several_columns = len(request.required_roles) > 1 or len(request.configured_columns) > 1
        rare_separators = ["::", " "] if has_several_columns else ["::"]
    records = {
        separator: list(_parse_records(lines, separator)) for separator in (*common_separators, *rare_separators)
    }
    for separators in (common_separators, rare_separators):
        layouts = (
            Layout(separator, record.end, record.cells)
            for separator in separators
            for record in records[separator]
            if request.is_header(record.cells)
        )
        if layout := min(layouts, key=lambda layout: layout.skipped_line_count, default=None):
            return layout
    separator, width = _choose_separator(records, common_separators, rare_separators)
    # Rows at the top with too few cells filled to hold the ids are titles.
    rows = [row for row in records[separator] if sum(map(bool, row.cells)) >= len(request.required_roles)]
    rows = rows or records[separator]
    header = next((row.cells for row in rows if len(row.cells) == width), rows[0].cells)
    return Layout(separator, rows[0].start, header)


def check_row_widths(text: str, separator: str, file: object) -> None:
    """Apply the column limit to whole lines, as DuckDB takes quadratic time to reject a row that is too wide."""
    # A line over the limit spans one of these windows, so ordinary text is never split into lines.
    window = MAX_COLUMN_COUNT // 2
    if all(text.find("\n", start, start + window) >= 0 for start in range(0, len(text) - window, window)):
        return
    for line in text.split("\n"):
        check_column_count(re.sub('"[^"]*"', "", line).count(separator) + 1, file)


def has_aligned_columns(lines: Sequence[str]) -> bool:
    """Return whether runs of spaces pad the columns of `lines`. Otherwise two spaces enclose an empty cell."""
    is_padded = [collapse_spaces(line) != line for line in lines if line.strip()]
    return any(is_padded[:1]) or 2 * sum(is_padded) > len(is_padded)


def collapse_spaces(text: str) -> str:
    """Outside quotes, strip each line and replace each run of spaces by one."""
    return _QUOTED_CELL_OR_SPACES.sub(r"\1\2", text)


def _parse_separator(setting: str) -> str:
    separator = _SEPARATOR_ALIASES.get(setting, setting)
    if set(separator) & set('"\r\n\0') or len(separator.encode()) > 4:
        raise InputError(f"The separator {setting!r} must have at most 4 bytes, and no quote, line break or NUL.")
    return separator


def _choose_separator(
    records: dict[str, list[_Record]], common_separators: Sequence[str], rare_separators: Sequence[str]
) -> tuple[str, int]:
    """Return the separator that gives the most rows of one width, and that width."""
    counts = Counter(
        (separator, len(row.cells)) for separator, rows in records.items() for row in rows if row.cells
    )

    def find_best_separator(separators: Sequence[str]) -> tuple[tuple[str, int], int]:
        keys = [key for key in counts if key[0] in separators]
        best = max(keys, key=lambda key: (key[1] > 1, counts[key], key[1]), default=(separators[0], 1))
        return best, counts[best] if best[1] > 1 else 0

    best, best_count = find_best_separator(common_separators)
    # `::` and spaces also occur inside ids and times, so they must fit better than the common separators.
    if "::" in rare_separators:
        candidate, count = find_best_separator(["::"])
        if count > best_count and 2 * count > len(records["::"]):
            return candidate
    if " " in rare_separators:
        candidate, count = find_best_separator([" "])
        row_count = sum(bool(row.cells) for row in records[" "])
        if count > 2 * best_count and count >= min(row_count - 1, _MIN_EQUAL_WIDTH_ROW_FRACTION * row_count):
            return candidate
    return best


def _parse_records(lines: Sequence[str], separator: str) -> Iterator[_Record]:
    delimiter = separator if len(separator) == 1 else _SEPARATOR_SENTINEL
    if separator == " ":
        lines = [line.strip(" \n") + "\n" for line in lines]
    reader = csv.reader(
        (line.replace(separator, delimiter) for line in lines), delimiter=delimiter, skipinitialspace=True
    )
    start = 0
    for cells in reader:
        stripped = [cell.replace(delimiter, separator).strip().strip("\0") for cell in cells]
        yield _Record(start, reader.line_num, stripped)
        start = reader.line_num
