"""Aggregates a parsed log in DuckDB: counts by id, day and reason, the repeat fraction and each file's digest."""

import datetime as dt

import duckdb

from nightshelf.readers import event_rows
from nightshelf.readers.columns import Columns
from nightshelf.schemas.conventions import ID_ROLES
from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.settings import Settings

_MAX_EVENT_TYPE_COUNT = 12
_SAMPLE_EVENT_COUNT = 500_000
# A user with over this fraction of the events, and over this multiple of the median user's, is an outlier.
_MAX_USER_EVENT_FRACTION = 0.02
_MAX_USER_EVENT_RATIO = 10


def count_rows_by_day(db: duckdb.DuckDBPyConnection) -> dict[dt.date, int]:
    """Count the valid rows of `parsed_events` by their date in the database's time zone."""
    # Converting to a time zone is slow, so rows are first counted by the quarter hour.
    return dict(
        db.execute(
            """
            SELECT event_time::DATE, sum(row_count) FROM (
                SELECT min(event_time) AS event_time, count(*) AS row_count FROM parsed_events
                WHERE parse_error IS NULL AND event_time IS NOT NULL GROUP BY floor(epoch_us(event_time) / 9e8)
            ) GROUP BY ALL
            """
        ).fetchall()
    )


def create_id_count_tables(db: duckdb.DuckDBPyConnection) -> None:
    """Create the tables `user_counts` and `item_counts`, with the columns `id`, `row_count` and `is_kept`."""
    for role in ID_ROLES:
        db.execute(
            f"""
            CREATE TABLE {role}_counts AS
            SELECT {role}_id AS id, count(*) AS row_count, bool_or(reason IS NULL) AS is_kept FROM classified_events
            WHERE {role}_id IS NOT NULL AND reason IS DISTINCT FROM '{event_rows.FORGOTTEN}' GROUP BY ALL
            """
        )


def summarize_log(db: duckdb.DuckDBPyConnection, columns: Columns, settings: Settings) -> LogSummary:
    """Return the statistics of `classified_events`.

    Args:
        db: The database on which `create_id_count_tables` has run.
        columns: The columns that were read.
        settings: The time zone of the result's times.
    """
    row_counts = dict(
        db.execute("SELECT reason, count(*) FROM classified_events GROUP BY ALL ORDER BY 2 DESC, 1").fetchall()
    )
    kept_count = row_counts.get(None, 0)
    ((user_count, item_count, first_epoch, last_epoch),) = db.execute(
        "SELECT (SELECT count(*) FROM user_counts WHERE is_kept), "
        "(SELECT count(*) FROM item_counts WHERE is_kept), "
        "epoch(min(event_time)), epoch(max(event_time)) FROM classified_events WHERE reason IS NULL"
    ).fetchall()
    event_type_counts = db.execute(
        "SELECT event_type, count(*) FROM parsed_events WHERE event_type NOTNULL "
        f"GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {_MAX_EVENT_TYPE_COUNT}"
    ).fetchall()
    has_times = first_epoch is not None
    return LogSummary(
        rows_read=sum(row_counts.values()),
        rows_kept=kept_count,
        users=user_count,
        items=item_count,
        first_event=dt.datetime.fromtimestamp(first_epoch, settings.time_zone) if has_times else None,
        last_event=dt.datetime.fromtimestamp(last_epoch, settings.time_zone) if has_times else None,
        dropped={reason: count for reason, count in row_counts.items() if reason is not None},
        columns=columns,
        repeat_share=_estimate_repeat_fraction(db, kept_count) if has_times else None,
        event_types=dict(event_type_counts),
    )


def compute_file_digests(db: duckdb.DuckDBPyConnection, file_count: int) -> list[str]:
    """Return the digest of each file's kept events, in order of `file_index`."""
    rows = db.execute(
        f"SELECT file_index, {event_rows.DIGEST_SQL} FROM classified_events "
        "WHERE reason IS NULL GROUP BY file_index"
    ).fetchall()
    digests = dict(rows)
    return [digests.get(file_index, event_rows.EMPTY_DIGEST) for file_index in range(file_count)]


def _estimate_repeat_fraction(db: duckdb.DuckDBPyConnection, event_count: int) -> float | None:
    """Return the fraction of repeat events. It samples the users of a large log, and omits crawlers."""
    ((fraction,),) = db.execute(
        f"""
        WITH users AS MATERIALIZED (
            SELECT count(DISTINCT item) AS pair_count, count(DISTINCT hash(item, event_time)) AS event_count FROM (
                SELECT hash(user_id) AS user, hash(item_id) AS item, event_time FROM classified_events
                WHERE hash(user_id) % ?::UBIGINT = 0 AND reason IS NULL
            ) GROUP BY user
        )
        SELECT 1 - sum(pair_count) / nullif(sum(event_count), 0) FROM users WHERE event_count <= (
            SELECT greatest(
                {_MAX_USER_EVENT_FRACTION} * sum(event_count),
                {_MAX_USER_EVENT_RATIO} * quantile_disc(event_count, 0.5)
            ) FROM users
        )
        """,
        [1 + event_count // _SAMPLE_EVENT_COUNT],
    ).fetchall()
    return None if fraction is None else round(fraction, 4)
