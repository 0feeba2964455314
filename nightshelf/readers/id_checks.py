"""Rejects id columns in which many users or items share one value: a placeholder, or a rounded number."""

import json
from typing import NamedTuple

import duckdb

from nightshelf.schemas.conventions import ID_ROLES, IdRole
from nightshelf.schemas.errors import InputError

# Lowercase. These words are also names and codes, so only their frequency makes them suspect.
_WORD_PLACEHOLDERS = ["null", "none", "nil", "nan", "na", "n/a", "unknown", "guest", "anonymous", "-", "?"]
_ZERO_PLACEHOLDERS = ["0", "0.0"]
# Only software writes these.
_MARKER_PLACEHOLDERS = [
    *(f"({word})" for word in ("not set", "not provided", "none", "null", "blank", "other", "unknown")),
    *("<na>", "<null>", "<nil>", "[null]", "#n/a", "#ref!", "#value!", "undefined", "[object object]"),
    "00000000-0000-0000-0000-000000000000",
]
_PLACEHOLDERS = [*_WORD_PLACEHOLDERS, *_ZERO_PLACEHOLDERS, "-1", "-1.0", *_MARKER_PLACEHOLDERS]
# Where ids count from 0, that id may be the most frequent, especially if items are numbered by popularity.
_MAX_ZERO_ID_FREQUENCY_RATIO = {"user": 1.5, "item": 3}
_MIN_ZERO_ID_ROW_COUNT = 5
_SCIENTIFIC_PATTERN = r"(\d)(?:[.,](\d+))?[eE]\+(\d{2})"
_MIN_ROUNDED_ID_EXPONENT = 11  # a spreadsheet writes 12 digits or more in scientific notation


class Placeholder(NamedTuple):
    """An id that may represent a missing value."""

    role: IdRole
    text: str
    row_count: int


class PlaceholderIdError(InputError):
    """The log has ids that may stand for a missing value, and the setting `missing_ids` is unset."""

    ids: tuple[str, ...] = ()


def reject_placeholder_ids(db: duckdb.DuckDBPyConnection, source: str, has_published_run: bool) -> None:
    """Raise `PlaceholderIdError` for frequent placeholders in the tables `user_counts` and `item_counts`.

    Args:
        db: The database that has those tables.
        source: The log's name in the message.
        has_published_run: Whether the workspace has a published run.
    """
    placeholders = [placeholder for role in ID_ROLES for placeholder in _find_placeholders(db, role)]
    if not placeholders:
        return
    ids = tuple(dict.fromkeys(placeholder.text for placeholder in placeholders))
    counts = " and ".join(f"the {role} id {text!r} in {count:,} rows" for role, text, count in placeholders)
    message = (
        f"{source} has {counts}, which may stand for a missing value. To drop those rows, set "
        f"missing_ids = {json.dumps(ids)} (--missing-ids). To keep them as ids, set missing_ids = []."
    )
    if has_published_run:
        message += (
            " The published run read such values as ids, so [] leaves its lists as they are, "
            "and dropping many rows needs --accept log_size once."
        )
    error = PlaceholderIdError(message)
    error.ids = ids
    raise error


def _find_placeholders(db: duckdb.DuckDBPyConnection, role: IdRole) -> list[Placeholder]:
    candidates = db.execute(
        f"SELECT id, row_count FROM {role}_counts WHERE row_count > 1 AND lower(id) IN ? ORDER BY 2 DESC, 1",
        [_PLACEHOLDERS],
    ).fetchall()
    if not candidates:
        return []
    ((max_count, median_count, has_id_one),) = db.execute(
        "SELECT coalesce(max(row_count), 0), coalesce(median(row_count), 0), bool_or(id IN ('1', '1.0')) "
        f"FROM {role}_counts WHERE lower(id) NOT IN ?",
        [_PLACEHOLDERS],
    ).fetchall()

    def is_frequent(text: str, row_count: int) -> bool:
        if text.lower() in _MARKER_PLACEHOLDERS:
            return bool(row_count >= median_count)
        if text in _ZERO_PLACEHOLDERS and has_id_one:
            return bool(row_count > max(_MAX_ZERO_ID_FREQUENCY_RATIO[role] * max_count, _MIN_ZERO_ID_ROW_COUNT))
        return bool(row_count >= max_count)

    return [Placeholder(role, text, row_count) for text, row_count in candidates if is_frequent(text, row_count)]


def reject_rounded_ids(db: duckdb.DuckDBPyConnection, table: str, column_name: str | int, source: str) -> None:
    """Raise `InputError` if several rows have an id in scientific notation that has lost digits.

    Args:
        db: The database that has `table`.
        table: The name of a table with the columns `id` and `row_count`.
        column_name: The name or number of the ids' column, for the message.
        source: The file's name in the message.
    """
    ((example, row_count),) = db.execute(
        f"""
        SELECT arg_max(id, row_count), sum(row_count) FROM (
            SELECT *, length(regexp_extract(id, $pattern, 2)) AS decimal_count,
                try_cast(regexp_extract(id, $pattern, 3) AS INT) AS exponent
            FROM {table} WHERE contains(id, '+') AND regexp_full_match(id, $pattern)
        ) WHERE decimal_count < exponent AND (exponent >= {_MIN_ROUNDED_ID_EXPONENT} OR contains(id, 'E'))
        """,
        {"pattern": _SCIENTIFIC_PATTERN},
    ).fetchall()
    if example is not None and row_count > 1:
        raise InputError(
            f"The column {column_name!r} of {source} has {row_count:,} ids in scientific notation, such as "
            f"{example!r}: a spreadsheet or a float column rounded them, which merges different ids. "
            "Export the column as text."
        )
