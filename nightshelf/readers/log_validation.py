"""Rejects a log that a run can't use, with a message that names the setting to change."""

import datetime as dt
from collections.abc import Mapping
from typing import NamedTuple

import duckdb

from nightshelf.readers import event_rows
from nightshelf.readers.columns import Columns
from nightshelf.readers.file_loading import LoadedFile
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.settings import Settings
from nightshelf.storage.location import Location


class _ParseErrorHint(NamedTuple):
    column: str  # of `parsed_events`, with the text that could not be parsed
    advice: str


_HINTS_BY_PARSE_ERROR = {
    event_rows.MALFORMED: _ParseErrorHint("line", "Check the file's quoting and separators"),
    event_rows.UNREADABLE_TIME: _ParseErrorHint(
        "time", "Check --time-column, pass --time-format, or export times in ISO 8601"
    ),
    event_rows.UNREADABLE_WEIGHT: _ParseErrorHint("weight", "Check --weight-column"),
}


def get_common_columns(loaded_files: Mapping[Location, LoadedFile]) -> Columns:
    """Return the first file's columns. Raise `InputError` if only some of the files have a time column."""
    timed_files = [file for file, loaded in loaded_files.items() if "time" in loaded.columns]
    untimed_files = [file for file, loaded in loaded_files.items() if "time" not in loaded.columns]
    if timed_files and untimed_files:
        raise InputError(
            f"{timed_files[-1]} has a time column and {untimed_files[-1]} has none. All files must agree."
        )
    return next((loaded.columns for loaded in loaded_files.values()), {})


def reject_untimed_log(settings: Settings, summary: LogSummary) -> None:
    """Raise `InputError` if a setting needs event times and the log has no time column."""
    if "time" in summary.columns:
        return
    for key, value in {"repeats": settings.repeats, "recent_days": settings.recent_days}.items():
        if value:
            raise InputError(f"The setting {key} needs the events' times. Name their column with --time-column.")


def reject_unusable_log(db: duckdb.DuckDBPyConnection, summary: LogSummary, source: str, date: dt.date) -> None:
    """Raise `InputError` if the log is empty, mostly unparsable, or has no event before `date`.

    Args:
        db: The database that has the table `parsed_events`.
        summary: The log's statistics.
        source: The log's name in the message.
        date: The run's date.
    """
    if not summary.rows_read:
        raise InputError(f"{source} has no rows.")
    valid_count = summary.rows_kept + summary.dropped.get(event_rows.AFTER_DATE, 0)
    for parse_error in _HINTS_BY_PARSE_ERROR:
        if summary.dropped.get(parse_error, 0) > valid_count:
            raise InputError(f"{source} is mostly unreadable: {_describe_parse_error(db, summary, parse_error)}")
    if not summary.rows_kept:
        raise InputError(f"{source} has no usable event before {date}. {_describe_dropped_rows(summary)}")


def _describe_parse_error(db: duckdb.DuckDBPyConnection, summary: LogSummary, parse_error: str) -> str:
    column, advice = _HINTS_BY_PARSE_ERROR[parse_error]
    query = f"SELECT min({column}) FROM parsed_events WHERE parse_error = ?"
    ((example,),) = db.execute(query, [parse_error]).fetchall()
    origin = f" in the column {summary.columns[column]!r}" if column in summary.columns else ""
    if column == "time" and example.isdecimal():
        advice = (
            "That number is neither a date with its year nor a Unix time after 1973. "
            f"{advice}. To read any number as a Unix time, pass --time-format %s"
        )
    row_count = summary.dropped[parse_error]
    return f"{row_count:,} rows are dropped for {parse_error}, such as {example[:80]!r}{origin}. {advice}."


def _describe_dropped_rows(summary: LogSummary) -> str:
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in summary.dropped.items())
    sentences = [f"Rows dropped: {reasons}."]
    if summary.event_types:
        sentences.append(f"Its event types are {', '.join(summary.event_types)}.")
    sentences += [
        f"The column {summary.columns[role]!r} is empty in every row: choose another with --{role}-column."
        for role in ("user", "item", "time")
        if summary.dropped.get(f"no_{role}") == summary.rows_read
    ]
    return " ".join(sentences)
