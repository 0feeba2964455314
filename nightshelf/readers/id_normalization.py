"""Decides which suffixes of a log's ids are artifacts of the export, and removes them in SQL."""

import duckdb

from nightshelf.readers.csv_files import QUOTED_SPACE
from nightshelf.schemas.conventions import FLOAT_ID_PATTERN, IdRole, IdSpelling, SuffixRule
from nightshelf.storage.parquet import StoredTable

# Fewer distinct ids than this are outliers, not a property of the export.
_MIN_FLOAT_ID_COUNT = 3
# A column holds names, not codes, if at least this fraction of its distinct ids have an inner space.
_MIN_NAME_FRACTION = 0.25

MACROS = rf"""
-- \N is how MySQL, PostgreSQL and Hive export a missing value.
CREATE MACRO read_text(cell) AS CASE WHEN cell != '\N' THEN trim_text(cell) END;
CREATE MACRO read_id(cell) AS CASE
    WHEN cell = '\N' THEN NULL
    WHEN suffix(cell, '{QUOTED_SPACE}') THEN trim_text(cell) || ' '
    ELSE trim_text(cell) END;
CREATE MACRO is_float_id(id) AS CASE
    WHEN suffix(id, '.0') THEN regexp_full_match(id, '{FLOAT_ID_PATTERN}') ELSE false END;
CREATE MACRO strip_decimal_suffix(id) AS CASE WHEN is_float_id(id) THEN id[:-3] ELSE id END;
CREATE MACRO list_id_spellings(id) AS list_distinct([
    id, rtrim(id, ' '), strip_decimal_suffix(rtrim(id, ' ')),
    CASE WHEN is_float_id(rtrim(id, ' ') || '.0') THEN rtrim(id, ' ') || '.0' END]);
"""


def build_id_sql(column: str, spelling: IdSpelling) -> str:
    """Return the SQL that normalizes `column`, which holds results of the macro `read_id`."""
    if spelling.quoted_space == "strip":
        column = f"rtrim({column}, ' ')"
    return f"strip_decimal_suffix({column})" if spelling.decimal_suffix == "strip" else column


def infer_spelling_from_log(db: duckdb.DuckDBPyConnection, role: IdRole, previous: IdSpelling) -> IdSpelling:
    """Return `previous` with its undecided rules inferred from the ids of all files in the table `raw_events`."""
    column = f"{role}_id"
    return IdSpelling(
        decimal_suffix=previous.decimal_suffix or _infer_decimal_suffix_rule(db, column),
        quoted_space=previous.quoted_space or _infer_quoted_space_rule(db, column),
    )


def infer_spelling_from_stored_events(
    db: duckdb.DuckDBPyConnection, role: IdRole, events: StoredTable
) -> IdSpelling:
    """Return the rules that map `raw_events` to the stored `events` of a run that recorded no conventions."""
    column = f"{role}_id"
    db.register("stored_events", events.open_dataset())
    db.execute(f"CREATE OR REPLACE TEMP TABLE stored_ids AS SELECT DISTINCT {column} AS id FROM stored_events")
    db.unregister("stored_events")
    return IdSpelling(
        decimal_suffix=_infer_suffix_rule(db, column, "is_float_id(id)", "strip_decimal_suffix(id)"),
        quoted_space=_infer_suffix_rule(db, column, "suffix(id, ' ')", "rtrim(id, ' ')"),
    )


def _infer_suffix_rule(db: duckdb.DuckDBPyConnection, column: str, has_suffix: str, stripped_id: str) -> SuffixRule:
    ((kept_count, stripped_count),) = db.execute(
        f"""
        SELECT count(*) FILTER (id IN (FROM stored_ids)),
            count(*) FILTER (id NOT IN (FROM stored_ids) AND {stripped_id} IN (FROM stored_ids))
        FROM (SELECT DISTINCT {column} AS id FROM raw_events) WHERE {has_suffix}
        """
    ).fetchall()
    if kept_count > stripped_count:
        return "keep"
    return "strip" if stripped_count else None


def _infer_decimal_suffix_rule(db: duckdb.DuckDBPyConnection, column: str) -> SuffixRule:
    if not db.execute(f"FROM raw_events WHERE {column} < ':' AND contains({column}, '.') LIMIT 1").fetchone():
        return "strip"  # so that a later export with a float column joins these ids
    ((float_count, fraction_count, has_float_file),) = db.execute(
        rf"""
        WITH ids AS (
            SELECT file_index, id, is_float_id(id) AS is_float, regexp_full_match(id, '-?\d+') AS is_integer
            FROM (
                SELECT DISTINCT file_index, rtrim({column}, ' ') AS id
                FROM (SELECT DISTINCT file_index, {column} FROM raw_events WHERE {column} IS NOT NULL)
            )
        ), files AS (
            SELECT count_if(is_float) > count_if(is_integer) AND 2 * count_if(is_float) >= count(*) AS is_float
            FROM ids GROUP BY file_index
        )
        SELECT count(DISTINCT id) FILTER (is_float),
            count(DISTINCT id) FILTER (NOT is_float AND regexp_full_match(id, '-?\d+\.\d+')),
            (SELECT bool_or(is_float) FROM files)
        FROM ids
        """
    ).fetchall()
    # Among ids like 1.1 and 1.2, the id 1.0 is written in full.
    if fraction_count >= max(float_count, _MIN_FLOAT_ID_COUNT):
        return "keep"
    if float_count > fraction_count and (has_float_file or float_count >= _MIN_FLOAT_ID_COUNT):
        return "strip"
    return None


def _infer_quoted_space_rule(db: duckdb.DuckDBPyConnection, column: str) -> SuffixRule:
    """Decide whether a quoted trailing space is padding, as in codes, or may distinguish two names."""
    if not db.execute(f"FROM raw_events WHERE suffix({column}, ' ') LIMIT 1").fetchone():
        return None
    ((name_fraction,),) = db.execute(
        f"SELECT avg(contains(id, ' ')::INT) FROM (SELECT DISTINCT rtrim({column}, ' ') AS id FROM raw_events)"
    ).fetchall()
    return "keep" if name_fraction >= _MIN_NAME_FRACTION else "strip"
