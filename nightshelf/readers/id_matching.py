"""Joins the ids of the catalogue or the user table to the log's, and measures how well they match."""

from dataclasses import dataclass, field

import duckdb
import pyarrow as pa
from pydantic import BaseModel

from nightshelf.schemas.conventions import IdRole, IdSpelling

# Fewer near matches than both of these are typing errors, not a difference between two exports.
_MIN_MISSPELLED_COUNT = 3
_MIN_MISSPELLED_FRACTION = 0.05

# Ids with the same key differ only in case, punctuation, leading zeros or a zero fraction.
_MACROS = r"""
CREATE MACRO get_fuzzy_key(id) AS nullif(ltrim(
    regexp_replace(regexp_replace(lower(id), '^(\d+)[.,]0+$', '\1'), '[^\pL\pN]', '', 'g'), '0'), '');
"""


@dataclass(frozen=True)
class LogIds:
    """The distinct user or item ids of a log's kept events, in the column `id`, and how they were normalized."""

    ids: pa.Table = field(default_factory=lambda: pa.table({"id": pa.array([], pa.string())}))
    spelling: IdSpelling = field(default_factory=IdSpelling)


class IdMatch(BaseModel, frozen=True):
    """How many of the log's ids the catalogue or the user table has."""

    column: str | int
    log_ids: int
    matched_ids: int
    misspelled_ids: int  # unmatched, but the file has an id that differs only in spelling
    log_example: str | None  # an unmatched id of the log, misspelled if any is
    file_example: str | None  # its spelling in the file, or else any id of the file that the log lacks

    @property
    def is_misspelled(self) -> bool:
        """Whether enough ids differ only in spelling to indicate that the two exports format ids differently."""
        return self.misspelled_ids >= min(_MIN_MISSPELLED_COUNT, max(1, _MIN_MISSPELLED_FRACTION * self.log_ids))

    def describe_overlap(self, file_name: str, role: IdRole) -> str:
        """Summarize the match for the user. `file_name` is "catalogue" or "user table"."""
        percentage = 1000 * self.matched_ids // self.log_ids / 10  # rounded down, so that 100% means all
        text = (
            f"The column {self.column!r} of the {file_name} matches {self.matched_ids:,} of the log's "
            f"{self.log_ids:,} {role} ids ({percentage:g}%)."
        )
        if self.misspelled_ids:
            return (
                f"{text} {self.misspelled_ids:,} more differ only in spelling: the log has {self.log_example!r} "
                f"where the {file_name} has {self.file_example!r}."
            )
        if self.log_example is None:
            return text
        if self.file_example is None:
            return f"{text} Only the log has {self.log_example!r}."
        return f"{text} Only the log has {self.log_example!r}, and only the {file_name} has {self.file_example!r}."


def register_log_ids(db: duckdb.DuckDBPyConnection, log_ids: LogIds) -> None:
    """Create the table `log_ids`, which the other functions of this module need."""
    db.execute(_MACROS)
    db.from_arrow(log_ids.ids).create("log_ids")


def build_join_key_sql(column: str, spelling: IdSpelling) -> str:
    """Return the SQL that normalizes the text `column` to the `spelling` of the log's stored ids."""
    exact_id = f"read_id({column})"
    trimmed_id = f"read_text({column})"
    fallback = f"strip_decimal_suffix({trimmed_id})"
    if spelling.decimal_suffix == "keep":
        float_id = f"{trimmed_id} || '.0'"
        fallback = f"CASE WHEN {float_id} IN (SELECT id FROM log_ids) THEN {float_id} ELSE {trimmed_id} END"
    return f"CASE WHEN {exact_id} IN (SELECT id FROM log_ids) THEN {exact_id} ELSE {fallback} END"


def count_fuzzy_matches(db: duckdb.DuckDBPyConnection, role: str) -> int:
    """Return how many of the log's ids the column `role` of `source_rows` has, in any spelling."""
    ((match_count,),) = db.execute(
        "SELECT count(*) FROM log_ids WHERE get_fuzzy_key(id) IN "
        f'(SELECT get_fuzzy_key(trim_text("{role}")) FROM source_rows)'
    ).fetchall()
    return int(match_count)


def measure_match(db: duckdb.DuckDBPyConnection, table: str, column_name: str | int) -> IdMatch:
    """Compare the log's ids with the column `id` of `table`, which was read from a file's `column_name`."""
    db.execute(f"CREATE TABLE log_only AS SELECT id FROM log_ids EXCEPT SELECT id FROM {table}")
    db.execute(f"CREATE TABLE file_only AS SELECT id FROM {table} EXCEPT SELECT id FROM log_ids")
    ((log_count, unmatched_count, misspelled_count, log_example, file_example),) = db.execute(
        """
        SELECT (SELECT count(*) FROM log_ids), (SELECT count(*) FROM log_only), count(DISTINCT log_only.id),
            coalesce(min(log_only.id), (SELECT min(id) FROM log_only)),
            coalesce(arg_min(file_only.id, log_only.id), (SELECT min(id) FROM file_only))
        FROM log_only JOIN file_only ON get_fuzzy_key(log_only.id) = get_fuzzy_key(file_only.id)
        """
    ).fetchall()
    return IdMatch(
        column=column_name,
        log_ids=log_count,
        matched_ids=log_count - unmatched_count,
        misspelled_ids=misspelled_count,
        log_example=log_example,
        file_example=file_example,
    )
