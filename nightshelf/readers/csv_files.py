"""Loads delimited text into the table `source_rows`."""

import csv
import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import NamedTuple, TextIO

import duckdb

from nightshelf.readers.columns import ColumnRequest, ColumnSelection
from nightshelf.readers.csv_layout import check_row_widths, collapse_spaces, detect_layout, has_aligned_columns
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location

MAX_HEADER_LINE_COUNT = 50
# Replaces a space before a closing quote, as DuckDB doesn't report which cells were quoted.
QUOTED_SPACE = "\N{MEDIUM MATHEMATICAL SPACE}"

MAX_LINE_BYTES = 2 << 20

_SAMPLE_BYTES = 64 << 10
_UNCLOSED_QUOTE_CAUSE = "a quote that doesn't close its cell"
_UNQUOTE_SQL = (
    """CASE WHEN prefix(c{0}, '"') AND suffix(c{0}, '"') THEN replace(c{0}[2:-2], '""', '"') ELSE c{0} END"""
)
_LONG_LINE_CAUSE = "a line over 2 MB"

csv.field_size_limit(MAX_LINE_BYTES)


class _ParseFailure(NamedTuple):
    line_number: int
    cause: str


def read_sample(file: Location) -> bytes:
    """Return the first bytes, from which the UTF encoding and JSON are recognized."""
    with file.open() as source:
        return source.read(_SAMPLE_BYTES)


def load_csv(
    db: duckdb.DuckDBPyConnection, text: TextIO, file: object, request: ColumnRequest
) -> ColumnSelection | None:
    """Insert the requested columns into `source_rows`. A row with too many cells goes into the column `line`.

    Args:
        db: The database that has the table.
        text: The open file.
        file: The file's name in error messages.
        request: The columns to load.

    Returns:
        The loaded columns, or None if the file is empty.
    """
    lines = iter(partial(_read_line, text, file), "")
    first_lines = [line.removeprefix("\ufeff") for line in islice(lines, MAX_HEADER_LINE_COUNT)]
    if not "".join(first_lines).replace('"', "").replace("\0", "").strip():
        return None
    layout = detect_layout(first_lines, request)
    separator = layout.separator
    selection = ColumnSelection(layout.header, request.find_indices(layout.header, file))
    # If partitions supply every id, the other columns distinguish a row from a repeated header.
    key_roles = [role for role in request.required_roles if role in selection.indices] or list(selection.indices)
    first_rows = first_lines[layout.skipped_line_count :]
    is_aligned = separator == " " and has_aligned_columns(first_rows)
    excess_tab_count = 0  # relative to one complete row on each line

    def iterate_normalized_chunks() -> Iterator[str]:
        nonlocal excess_tab_count
        for chunk in chain(first_rows, iterate_chunks(text, file)):
            check_row_widths(chunk, separator, file)
            if separator == "\t" and chunk.strip("\n"):
                line_count = chunk.rstrip("\n").count("\n") + 1
                excess_tab_count += chunk.count("\t") - (len(layout.header) - 1) * line_count
            if is_aligned:
                chunk = collapse_spaces(chunk)
            yield _mark_quoted_spaces(chunk, separator).replace("\n\ufeff", "\n").removeprefix("\ufeff")

    # DuckDB silently drops everything after an unclosed quote. A final sentinel row detects that.
    sentinel = uuid.uuid4().hex
    sentinel_row = separator.join([sentinel] * len(layout.header))
    with write_temporary_file(chain(iterate_normalized_chunks(), ["\n", sentinel_row])) as path:
        failures = []
        # MySQL escapes a quote with a backslash, where others double it. Many TSV files have no quoting at all.
        is_unquoted = separator == "\t" and not excess_tab_count
        for escape in [""] if is_unquoted else ['"', "\\"]:
            db.begin()
            _insert_rows(db, path, separator, escape, selection, key_roles, request.is_numbered)
            failure = _verify_load(db, key_roles[-1], sentinel)
            if failure is None:
                db.commit()
                break
            db.rollback()
            failures.append(failure)
        else:
            furthest_failure = max(failures)
            line_number = furthest_failure.line_number + layout.skipped_line_count
            raise InputError(f"Can't read {file}: near line {line_number} there is {furthest_failure.cause}.")
    db.execute("INSERT INTO source_rows (line) SELECT any_value(csv_line) FROM reject_errors GROUP BY line")
    return selection


def _mark_quoted_spaces(chunk: str, separator: str) -> str:
    if '"' not in chunk:  # the search for one character is much faster
        return chunk
    if separator != " ":  # else this may be a separator and an opening quote
        chunk = chunk.replace(f' "{separator}', f'{QUOTED_SPACE}"{separator}')
    return chunk.replace(' "\n', f'{QUOTED_SPACE}"\n')


def _read_line(text: TextIO, file: object) -> str:
    line = text.readline(MAX_LINE_BYTES + 1)
    if len(line) > MAX_LINE_BYTES:
        raise InputError(f"Can't read {file}: there is {_LONG_LINE_CAUSE}.")
    return line


def iterate_chunks(text: TextIO, file: object) -> Iterator[str]:
    """Yield the rest of `text` in chunks of complete lines. `file` is its name in error messages."""
    while chunk := text.read(1 << 16):
        yield chunk + _read_line(text, file)


@contextmanager
def write_temporary_file(chunks: Iterable[str]) -> Iterator[str]:
    """Write `chunks` to a temporary UTF-8 file for DuckDB's reader, and yield its path."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", suffix=".csv") as output:
        output.writelines(chunks)
        output.flush()
        yield output.name


def _insert_rows(
    db: duckdb.DuckDBPyConnection,
    path: str,
    separator: str,
    escape: str,
    selection: ColumnSelection,
    key_roles: Sequence[str],
    is_numbered: bool,
) -> None:
    """Insert the rows at `path`, except blank rows and the headers that repeat in concatenated exports."""
    header = selection.header
    indices = selection.indices
    names = [f"c{index}" for index in range(len(header))]
    key_indices = [indices[role] for role in key_roles]
    cell_sql = "c{0}" if escape else _UNQUOTE_SQL
    db.execute("DROP TABLE IF EXISTS reject_errors; DROP TABLE IF EXISTS reject_scans")
    db.execute(
        f"""
        INSERT INTO source_rows BY NAME
        SELECT {", ".join(f'{cell_sql.format(index)} AS "{role}"' for role, index in indices.items())}
        FROM read_csv(
            $path, auto_detect = false, header = false, columns = $columns, sep = $separator, quote = $quote,
            escape = $escape, new_line = '\\n', null_padding = true, parallel = false, store_rejects = true,
            max_line_size = {MAX_LINE_BYTES}
        )
        WHERE CASE
            WHEN {" AND ".join(f"{cell_sql.format(index)} = $c{index}" for index in key_indices)} THEN false
            WHEN c{key_indices[-1]} BETWEEN ' ~' AND '~' THEN true
            ELSE trim_text(concat({", ".join(names)})) IS NOT NULL
        END
        """,
        {"path": path, "columns": dict.fromkeys(names, "TEXT"), "separator": separator, "escape": escape}
        | {"quote": '"' if escape else ""}
        | {f"c{index}": None if is_numbered else header[index] for index in key_indices},
    )


def _verify_load(db: duckdb.DuckDBPyConnection, key_role: str, sentinel: str) -> _ParseFailure | None:
    """Delete the sentinel row, and return the first error that invalidates the whole file, if any.

    A row with too many cells can be dropped alone, but an unclosed quote may have consumed any number of rows.
    """
    fatal_error = db.execute(
        "SELECT line, error_type FROM reject_errors WHERE error_type != 'TOO MANY COLUMNS' ORDER BY line"
    ).fetchone()
    if fatal_error:
        line_number, error_type = fatal_error
        cause = _UNCLOSED_QUOTE_CAUSE if "QUOTE" in error_type else f"{_LONG_LINE_CAUSE}, or binary data"
        return _ParseFailure(line_number, cause)
    ((deleted_count,),) = db.execute(f'DELETE FROM source_rows WHERE "{key_role}" = ?', [sentinel]).fetchall()
    if deleted_count != 1:
        ((row_count,),) = db.execute("SELECT count(*) FROM source_rows").fetchall()
        return _ParseFailure(row_count, _UNCLOSED_QUOTE_CAUSE)
    return None
