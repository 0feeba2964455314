"""Loads one file of any supported format into DuckDB, with every value as text."""

import csv
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple
from zoneinfo import ZoneInfo

import duckdb
import pyarrow as pa
from pyarrow import fs

from nightshelf.readers import csv_files, lake_tables
from nightshelf.readers.archives import UNPACKING_ERRORS, Member, iterate_members
from nightshelf.readers.arrow_files import load_parquet
from nightshelf.readers.auxiliary_files import is_auxiliary_file
from nightshelf.readers.columns import ColumnRequest, Columns, ColumnSelection
from nightshelf.readers.partitions import Partitions
from nightshelf.readers.text_loading import load_text
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location

_MAX_ID_LENGTH = 10_000
_READ_ERRORS = (
    OSError,
    csv.Error,
    pa.ArrowException,
    duckdb.InvalidInputException,
    duckdb.NotImplementedException,
    duckdb.ConversionException,
    *UNPACKING_ERRORS,
)

_MACROS = rf"""
-- Strips whitespace and NULs, and maps an empty text to NULL. The first case avoids the regular expression.
CREATE MACRO trim_text(cell) AS CASE
    WHEN cell >= '!' AND strlen(cell) = length(cell) AND NOT (
        suffix(cell, ' ') OR suffix(cell, chr(9)) OR suffix(cell, chr(10)) OR suffix(cell, chr(13))
        OR suffix(cell, chr(0))) THEN cell
    ELSE nullif(regexp_replace(
        replace(cell, '{csv_files.QUOTED_SPACE}', ' '), '^[\s\pZ\x00]+|[\s\pZ\x00]+$', '', 'g'), '')
END;
"""


class LoadedFile(NamedTuple):
    """What `load_file` found in a file."""

    columns: Columns
    guessed_encoding: str | None = None  # of a file that isn't Unicode
    header: Sequence[str] = ()


@contextmanager
def open_database(time_zone: ZoneInfo) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a temporary database that spills to disk, so that a log need not fit in memory."""
    with tempfile.TemporaryDirectory() as spill_directory:
        config = {"temp_directory": spill_directory, "memory_limit": "2GB", "autoinstall_known_extensions": "false"}
        with duckdb.connect(config=dict(config)) as db:
            db.execute("SET enable_progress_bar = false")
            db.execute("SET TimeZone = ?", [time_zone.key])
            db.execute(_MACROS)
            yield db


def list_data_files(path: str) -> list[Location]:
    """List the data files of `path`, which is a file, a directory or a glob.

    Manifests and markers are omitted. A Delta table is listed as one entry: its directory.

    Raises:
        InputError: There is no data file.
    """
    root = Location.from_path(path)
    matches = root.expand_glob()
    # Only the part of a path below the configured prefix can mark a file as auxiliary.
    prefix = root.path if root.exists() else re.split(r"/[^/]*[*?[]", root.path)[0]
    files = [
        file
        for file in lake_tables.group_delta_tables(matches, root)
        if file == root or not is_auxiliary_file(file, file.path.removeprefix(prefix))
    ]
    if not files:
        raise InputError(f"There is no file at {path}.")
    return files


def load_file(db: duckdb.DuckDBPyConnection, file: Location, request: ColumnRequest) -> LoadedFile | None:
    """Create or replace the table `source_rows` with a file's rows.

    The table has a text column for each role, and the column `line` for the text of a malformed row.

    Args:
        db: A database from `open_database`.
        file: One result of `list_data_files`. All the members of an archive are loaded.
        request: The columns to load.

    Returns:
        The columns that were found, or None for an empty file.

    Raises:
        InputError: The file is unreadable, or lacks a required column.
    """
    column_definitions = ", ".join(f'"{role}" TEXT' for role in (*request.default_names, "line"))
    db.execute(f"CREATE OR REPLACE TABLE source_rows ({column_definitions})")
    try:
        loaded = _load_members(db, file, request)
    except _READ_ERRORS as error:
        raise InputError(f"Can't read {file}: {str(error).partition('\n')[0]}") from None
    for role in request.required_roles:
        if row := db.execute(
            f'SELECT "{role}" AS id FROM source_rows WHERE length(id) > {_MAX_ID_LENGTH}'
        ).fetchone():
            raise InputError(f"{file} has an id of over {_MAX_ID_LENGTH:,} characters: {row[0][:40]!r}…")
    return loaded


def _load_members(db: duckdb.DuckDBPyConnection, file: Location, request: ColumnRequest) -> LoadedFile | None:
    is_directory = file.get_info().type == fs.FileType.Directory
    members = [Member(file, file.path, "delta")] if is_directory else iterate_members(file)
    result: LoadedFile | None = None
    has_accumulator = False
    for member in members:
        # Each member is loaded into an empty `source_rows`. A file with one member, as is usual, is not copied.
        if result and has_accumulator:
            db.execute("INSERT INTO accumulated_rows FROM source_rows; TRUNCATE source_rows")
        elif result:
            db.execute(
                "ALTER TABLE source_rows RENAME TO accumulated_rows; "
                "CREATE TABLE source_rows AS FROM accumulated_rows LIMIT 0"
            )
            has_accumulator = True
        loaded = _load_member(db, member, replace(request, partitions=Partitions.from_path(member.path)))
        if loaded and result and loaded.columns.keys() != result.columns.keys():
            raise InputError(f"{member} does not have the same columns as the files before it in the archive.")
        if loaded and not (result and result.guessed_encoding):
            result = loaded
    if has_accumulator:
        db.execute(
            "INSERT INTO accumulated_rows FROM source_rows; DROP TABLE source_rows; "
            "ALTER TABLE accumulated_rows RENAME TO source_rows"
        )
    return result


def _load_member(db: duckdb.DuckDBPyConnection, member: Member, request: ColumnRequest) -> LoadedFile | None:
    guessed_encoding = None
    selection: ColumnSelection | None
    match member.format:
        case "delta":
            selection = lake_tables.load_delta_table(db, member.content, request)
        case "parquet":
            selection = load_parquet(db, member, request)
        case "xlsx":
            from nightshelf.readers.workbooks import load_workbook

            selection = load_workbook(db, member, request)
        case "text":
            selection, guessed_encoding = load_text(db, member, request)
    if not selection:
        return None
    for role, key in request.find_partition_keys(selection.header).items():
        db.execute(f'UPDATE source_rows SET "{role}" = ?', [request.partitions.values[key]])
    columns = request.get_selected_columns(selection)
    if len(request.required_roles) > 1 and not request.is_numbered:
        _reject_second_header(db, member, request, columns)
    return LoadedFile(columns, guessed_encoding, selection.header)


def _reject_second_header(
    db: duckdb.DuckDBPyConnection, member: Member, request: ColumnRequest, columns: Columns
) -> None:
    names = [str(name) for name in columns.values()]
    condition = " AND ".join(f'"{role}" IN $names' for role in request.required_roles)
    if db.execute(f"FROM source_rows WHERE {condition} LIMIT 1", {"names": names}).fetchone():
        raise InputError(f"{member} has a second header, with its columns in another order. Split the file there.")
