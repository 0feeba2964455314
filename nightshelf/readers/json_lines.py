"""Loads JSON Lines into the table `source_rows`. A dotted column name is a path into nested objects."""

import json
import re
from typing import Any, TextIO

import duckdb

from nightshelf.readers.columns import (
    ColumnRequest,
    ColumnSelection,
    FieldPath,
    MissingColumnError,
    check_column_count,
)
from nightshelf.readers.csv_files import MAX_HEADER_LINE_COUNT, MAX_LINE_BYTES, iterate_chunks, write_temporary_file
from nightshelf.schemas.errors import InputError

_MAX_LISTED_PATH_DEPTH = 8
_MAX_LISTED_PATH_COUNT = 500
_SAMPLE_QUERY = "(FROM objects LIMIT 10000)"
_JSON_SUFFIX = re.compile(r"\.(json|jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_JSON_DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')


def is_json(head: str, path: str) -> bool:
    """Return whether `head`, the start of a text, is JSON. `path` is used only if `head` has no complete object."""
    head = head.removeprefix("\ufeff")
    if _JSON_DOCUMENT.match(head) or any(map(_parse_object, head.lstrip().split("\n")[:MAX_HEADER_LINE_COUNT])):
        return True
    if "\n" not in head.strip() and re.match(r'\s*\{\s*"', head):
        return True
    return bool(_JSON_SUFFIX.search(path)) and head.lstrip().startswith(("{", "["))


def load_json(
    db: duckdb.DuckDBPyConnection, text: TextIO, file: object, request: ColumnRequest
) -> ColumnSelection | None:
    """Insert one row for each line's object into `source_rows`. Integers keep all their digits.

    Args:
        db: The database that has the table.
        text: The open file.
        file: The file's name in error messages.
        request: The columns to load, which are the objects' keys.

    Returns:
        The loaded columns, or None if the file is empty.
    """
    _create_objects_table(db, text, file)
    first_lines = db.execute("SELECT line FROM objects LIMIT 3").fetchall()
    if not first_lines:
        return None
    paths_by_name = _find_paths(db, request, file)
    if not paths_by_name or _JSON_DOCUMENT.match("\n".join(line for (line,) in first_lines)):
        raise InputError(f"{file} is not JSON Lines: each line must be one object.")
    header = list(paths_by_name)
    try:
        indices = request.find_indices(header, file)
    except MissingColumnError:
        # Repeated only to raise an error that lists the nested columns too.
        request.find_indices(_list_scalar_columns(db), file)
        raise
    _insert_rows(db, {role: paths_by_name[header[index]] for role, index in indices.items()}, file)
    db.execute("DROP TABLE objects")
    return ColumnSelection(header, indices)


def _parse_object(line: str) -> dict[str, Any]:
    """Parse a JSON object. Return an empty dict if `line` is anything else."""
    try:
        return dict(json.loads(line)) if line.lstrip().startswith("{") else {}
    except ValueError, RecursionError:
        return {}


def _create_objects_table(db: duckdb.DuckDBPyConnection, text: TextIO, file: object) -> None:
    with write_temporary_file(chunk.removeprefix("\ufeff") for chunk in iterate_chunks(text, file)) as path:
        db.execute(
            rf"""
            CREATE OR REPLACE TEMP TABLE objects AS
            SELECT line, CASE WHEN prefix(ltrim(line), '{{') AND json_valid(line) THEN line END AS object
            FROM read_csv(
                ?, auto_detect = false, header = false, columns = {{line: 'TEXT'}}, sep = chr(1), quote = '',
                escape = '', new_line = '\n', max_line_size = {4 * MAX_LINE_BYTES}
            ) WHERE trim_text(line) IS NOT NULL
            """,
            [path],
        )


def _find_paths(db: duckdb.DuckDBPyConnection, request: ColumnRequest, file: object) -> dict[str, list[FieldPath]]:
    """Index the top-level keys, and the nested ones that lead to a configured column, by dotted name.

    The search is breadth first, so a literal dotted key comes before a nested one of the same name.
    """
    paths_by_name: dict[str, list[FieldPath]] = {}
    parents: list[FieldPath] = [()]
    for parent in parents:
        key_lists = db.execute(
            "SELECT DISTINCT json_keys(object, ?) AS keys FROM objects WHERE keys IS NOT NULL ORDER BY 1",
            [_format_pointer(parent) or "$"],
        ).fetchall()
        paths = [(*parent, key) for key in dict.fromkeys(key for (keys,) in key_lists for key in keys)]
        check_column_count(len(paths), file)
        for path in paths:
            paths_by_name.setdefault(".".join(path), []).append(path)
        parents.extend(filter(request.has_path_below, paths))
    return paths_by_name


def _list_scalar_columns(db: duckdb.DuckDBPyConnection) -> list[str]:
    """Return the dotted names of the first rows' values, without those that hold a list or an object."""
    is_scalar: dict[str, bool] = {}
    rows = db.execute(f"SELECT object FROM {_SAMPLE_QUERY} WHERE object IS NOT NULL").fetchall()
    level = [("", _parse_object(row)) for (row,) in rows]
    for _ in range(_MAX_LISTED_PATH_DEPTH):
        items = [(prefix + key, value) for prefix, parent in level for key, value in parent.items()]
        for name, value in items:
            is_scalar[name] = is_scalar.get(name, True) and not isinstance(value, dict | list)
        level = [(f"{name}.", value) for name, value in items if isinstance(value, dict)]
    return [name for name in is_scalar if is_scalar[name]][:_MAX_LISTED_PATH_COUNT]


def _insert_rows(db: duckdb.DuckDBPyConnection, paths_by_role: dict[str, list[FieldPath]], file: object) -> None:
    all_paths = [path for paths in paths_by_role.values() for path in paths]
    pointers = [_format_pointer(path) for path in all_paths]
    nested_values_query = (
        f"FROM {_SAMPLE_QUERY} WHERE list_has_any(json_type(object, ?::TEXT[]), ['ARRAY', 'OBJECT'])"
    )
    if row := db.execute(nested_values_query, [pointers]).fetchone():
        raise InputError(
            f"{file} has a list or an object where one value should be: {row[0][:80]!r}. "
            "A dotted column name, such as properties.sku, selects a value inside an object."
        )
    columns = []
    for role, paths in paths_by_role.items():
        alternatives = ", ".join(f"field_values[{all_paths.index(path) + 1}]" for path in paths)
        columns.append(f'coalesce({alternatives}) AS "{role}"')
    db.execute(
        f"""
        INSERT INTO source_rows BY NAME SELECT {", ".join(columns)}, CASE WHEN object IS NULL THEN line END AS line
        FROM (SELECT *, json_extract_string(object, ?::TEXT[]) AS field_values FROM objects)
        """,
        [pointers],
    )


def _format_pointer(path: FieldPath) -> str:
    """Return the JSON Pointer (RFC 6901) of `path`."""
    return "".join("/" + key.replace("~", "~0").replace("/", "~1") for key in path)
