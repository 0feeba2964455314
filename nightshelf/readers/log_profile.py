"""Reads the whole log once, before Spark starts, to determine how it is parsed and which date the run has."""

import datetime as dt
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated

import duckdb
from pydantic import BaseModel

from nightshelf.readers import event_rows, file_loading, id_checks, log_statistics, log_validation, timestamps
from nightshelf.readers.convention_detection import decide_conventions
from nightshelf.readers.date_outliers import find_last_day_before_outlier_gap, find_last_valid_day
from nightshelf.readers.event_types import assign_type_roles, list_return_types
from nightshelf.readers.fees import create_item_titles_table, find_fees
from nightshelf.readers.id_matching import LogIds
from nightshelf.readers.metadata_tables import read_catalogue_titles
from nightshelf.readers.time_scales import estimate_time_scales
from nightshelf.schemas.conventions import ID_ROLES, Conventions, IdRole
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.stored_document import store_as
from nightshelf.storage.erasure import ForgottenUsers
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace

VOLUME_CHECK_LOOKBACK_WEEKS = 8


class LogProfile(BaseModel, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """Everything that the ingest job and the input checks need to know about a log.

    Attributes:
        summary: The log's statistics.
        files: The paths of the data files.
        date: The run's date. Only earlier events are kept.
        last_day: The last valid day of the log. Later rows are outliers.
        date_order: The order of day and month in numeric dates.
        events_by_day: The event counts of the log's first day, and of the latest active days before `date`.
        forgotten: The users whose rows are dropped.
        weighted: Whether events have different strengths.
        file_digests: The digest of each file's kept events.
        duckdb_version: The version of DuckDB, whose hash function the digests depend on.
    """

    summary: Annotated[LogSummary, store_as("reading")]
    files: list[str]
    date: dt.date
    last_day: dt.date
    date_order: str | None = None
    events_by_day: dict[dt.date, int] = {}
    forgotten: ForgottenUsers = ForgottenUsers()
    weighted: bool = False
    file_digests: list[str] = []
    duckdb_version: str | None = None

    @property
    def has_time_column(self) -> bool:
        """Whether the log has a time column."""
        return "time" in self.summary.columns


def profile_log(
    settings: Settings, date: dt.date | None = None, forgotten: ForgottenUsers | None = None
) -> LogProfile:
    """Parse and validate the log that `settings.events` names.

    Args:
        settings: The log's path, columns and formats.
        date: The run's date. The default is the day after the latest event, and at most today.
        forgotten: The users whose rows are dropped.

    Raises:
        InputError: The log is unreadable, or unusable with `settings`.
    """
    with open_log_profile(settings, date, forgotten) as (profile, _):
        return profile


@contextmanager
def open_log_profile(
    settings: Settings, date: dt.date | None = None, forgotten: ForgottenUsers | None = None
) -> Iterator[tuple[LogProfile, duckdb.DuckDBPyConnection]]:
    """Yield the result of `profile_log` for these arguments, with the database that `get_log_ids` reads."""
    if settings.events is None:
        raise InputError("No event log is configured. Pass --events, or set events in nightshelf.toml.")
    files = file_loading.list_data_files(settings.events)
    forgotten = forgotten or ForgottenUsers()
    previous_release = _find_previous_release(settings)
    with event_rows.open_event_database(settings) as db:
        loaded_files = {}
        for file_index, file in enumerate(files):
            if loaded := event_rows.add_file(db, file, settings, file_index, find_titles=settings.block_fees):
                loaded_files[file] = loaded
        columns = log_validation.get_common_columns(loaded_files)
        conventions = decide_conventions(db, settings, previous_release)
        type_names = event_rows.list_type_names(db, "raw_events")
        event_rows.parse_rows(db, settings, conventions, "time" in columns, list_return_types(type_names, settings))

        row_counts_by_day = log_statistics.count_rows_by_day(db)
        today = settings.get_today()
        last_day = find_last_valid_day(row_counts_by_day, today)
        if date is None:
            valid_row_counts = {day: count for day, count in row_counts_by_day.items() if day <= last_day}
            last_day = find_last_day_before_outlier_gap(valid_row_counts) or last_day
            date = min(last_day + dt.timedelta(days=1), today)
        event_rows.classify_rows(db, settings, date, last_day, forgotten)

        log_statistics.create_id_count_tables(db)
        summary = log_statistics.summarize_log(db, columns, settings)
        _validate_log(db, settings, summary, date, has_published_run=previous_release is not None)
        kept_types = event_rows.list_type_names(db, "classified_events", "reason IS NULL")
        type_roles = assign_type_roles(kept_types, type_names, settings)
        summary = summary.model_copy(update={"type_roles": type_roles})
        summary = summary.model_copy(
            update={
                "time_scales": estimate_time_scales(db, summary, date, settings),
                "guessed_encoding": max(loaded.guessed_encoding or "" for loaded in loaded_files.values()) or None,
                "conventions": conventions,
                "fees": _find_unblocked_fees(db, settings, conventions) if settings.block_fees else {},
            }
        )
        profile = LogProfile(
            summary=summary,
            files=[file.path for file in files],
            date=date,
            last_day=last_day,
            date_order=conventions.date_order,
            events_by_day=_select_recorded_days(row_counts_by_day, date),
            forgotten=forgotten,
            weighted=settings.weighted,
            file_digests=log_statistics.compute_file_digests(db, len(files)),
            duckdb_version=duckdb.__version__,
        )
        yield profile, db


def get_log_ids(db: duckdb.DuckDBPyConnection, conventions: Conventions | None, role: IdRole) -> LogIds:
    """Return the distinct user or item ids of the kept events, from the database of `open_log_profile`."""
    ids = db.sql(f"SELECT id FROM {role}_counts WHERE is_kept").to_arrow_table()
    return LogIds(ids, (conventions or Conventions()).get_spelling(role))


def _find_previous_release(settings: Settings) -> Release | None:
    if settings.generated_log:
        return None
    workspace = Workspace.open(settings.workspace)
    manifest = workspace.read_latest_manifest()
    return Release(workspace, manifest) if manifest else None


def _validate_log(
    db: duckdb.DuckDBPyConnection, settings: Settings, summary: LogSummary, date: dt.date, has_published_run: bool
) -> None:
    source = str(settings.events)
    if event_rows.UNREADABLE_TIME in summary.dropped:
        timestamps.reject_ambiguous_zones(db, settings)
    log_validation.reject_unusable_log(db, summary, source, date)
    log_validation.reject_untimed_log(settings, summary)
    if not settings.generated_log:
        for role in ID_ROLES:
            id_checks.reject_rounded_ids(db, f"{role}_counts", summary.columns[role], source)
    if settings.missing_ids is None:
        id_checks.reject_placeholder_ids(db, source, has_published_run)


def _find_unblocked_fees(
    db: duckdb.DuckDBPyConnection, settings: Settings, conventions: Conventions
) -> dict[str, str | None]:
    """Return the titles, by id, of the fees that are not in `settings.blocked`."""
    create_item_titles_table(db, read_catalogue_titles(settings, get_log_ids(db, conventions, "item")))
    return {item_id: title for item_id, title in find_fees(db).items() if item_id not in settings.blocked}


def _select_recorded_days(row_counts_by_day: Mapping[dt.date, int], date: dt.date) -> dict[dt.date, int]:
    """Return the counts for the volume check: those of the first day, and of the latest days before `date`."""
    all_days = sorted(row_counts_by_day)
    recent_days = [day for day in all_days if day < date][-7 * VOLUME_CHECK_LOOKBACK_WEEKS - 1 :]
    return {day: row_counts_by_day[day] for day in sorted({*all_days[:1], *recent_days})}
