"""The ingest job: one Spark task for each file, which it parses exactly as `profile_log` did."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from nightshelf.readers import event_rows
from nightshelf.readers.event_types import build_roles_sql
from nightshelf.readers.log_profile import LogProfile, profile_log
from nightshelf.schemas.conventions import Conventions
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.settings import Settings
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.location import Location
from nightshelf.storage.parquet import StoredTable
from nightshelf.storage.workspace import Workspace

_ROWS_PER_BATCH = 1 << 18
_RETRY_ADVICE = "Rerun the command when the export has finished."
_QUANTITY_SQL = "CASE WHEN parse_sign(weight) != 0 THEN parse_quantity(weight) END AS quantity"
_TITLES_QUERY = (
    "SELECT item_id, title, count(*) AS rows FROM classified_events "
    "WHERE reason IS NULL AND title != '' GROUP BY ALL"
)
# A row after the run's date is valid, and a backfill has millions. A forgotten user's row must not be stored.
_REJECTED_ROWS_QUERY = (
    "SELECT ? AS file, * FROM classified_events "
    f"WHERE reason NOT IN ('{event_rows.AFTER_DATE}', '{event_rows.FORGOTTEN}')"
)


class LogChangedError(NightshelfError):
    """A file's events differ from those that `profile_log` counted, on which the checks rely."""


@dataclass(frozen=True)
class IngestKernel:
    """Maps Arrow batches of indices into `profile.files` to batches of `events`.

    As a side effect, it stores each file's rejected rows, returns and item titles.
    """

    settings: Settings
    profile: LogProfile
    rejected_table: StoredTable
    titles_table: StoredTable
    returns_table: StoredTable

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            for file_index in batch["id"].to_numpy():
                yield from self._ingest_file(file_index)

    def _ingest_file(self, file_index: int) -> Iterator[pa.RecordBatch]:
        file = Location.from_path(self.profile.files[file_index])
        with _open_classified_events(file_index, self.settings, self.profile) as db:
            rejected_rows = db.sql(_REJECTED_ROWS_QUERY, params=[file.name])
            self.rejected_table.write(rejected_rows.to_arrow_reader(_ROWS_PER_BATCH), file_index)
            if self.settings.title_column:
                self.titles_table.write(db.sql(_TITLES_QUERY).to_arrow_reader(), file_index)
            returns = _select_returns(db, self.settings, self.profile)
            self.returns_table.write(returns.to_arrow_reader(_ROWS_PER_BATCH), file_index)
            yield from _select_events(db, self.profile).to_arrow_reader(_ROWS_PER_BATCH)


def read_events(settings: Settings) -> pa.Table:
    """Read the valid events of the whole log into memory, without Spark."""
    forgotten_users = read_forgotten_users(Workspace.open(settings.workspace))
    profile = profile_log(settings, forgotten=forgotten_users)
    tables = []
    for file_index in range(len(profile.files)):
        with _open_classified_events(file_index, settings, profile) as db:
            tables.append(_select_events(db, profile).to_arrow_table())
    return pa.concat_tables(tables)


def _select_events(db: duckdb.DuckDBPyConnection, profile: LogProfile) -> duckdb.DuckDBPyRelation:
    roles_sql, parameters = build_roles_sql(profile.summary.type_roles)
    return db.sql(
        f"SELECT user_id, item_id, event_time AS time, strength, {roles_sql} AS roles, {_QUANTITY_SQL} "
        "FROM classified_events WHERE reason IS NULL",
        params=parameters or None,
    )


def _select_returns(
    db: duckdb.DuckDBPyConnection, settings: Settings, profile: LogProfile
) -> duckdb.DuckDBPyRelation:
    """Select the rows of a return type, and the purchases with a negative weight, that precede the run's date."""
    type_roles = profile.summary.type_roles
    return db.sql(
        f"""
        SELECT user_id, item_id, event_time AS time, {_QUANTITY_SQL} FROM classified_events
        WHERE (NOT $has_times OR epoch(event_time) < $cutoff) AND (
            reason = '{event_rows.RETURN}' OR reason = '{event_rows.WEIGHT_NOT_POSITIVE}' AND parse_sign(weight) < 0
            AND list_contains($non_consuming_types::TEXT[], event_type) IS NOT TRUE
        )
        """,
        params={
            "has_times": profile.has_time_column,
            "cutoff": settings.get_cutoff_time(profile.date).timestamp(),
            "non_consuming_types": type_roles.non_consuming_types if type_roles else [],
        },
    )


@contextmanager
def _open_classified_events(
    file_index: int, settings: Settings, profile: LogProfile
) -> Iterator[duckdb.DuckDBPyConnection]:
    """Yield a database with one file's view `classified_events`, after verifying its digest against `profile`."""
    file = Location.from_path(profile.files[file_index])
    with event_rows.open_event_database(settings) as db:
        try:
            event_rows.add_file(db, file, settings)
        except InputError as error:
            raise LogChangedError(
                f"{file} became unreadable after the log was profiled. {error} {_RETRY_ADVICE}"
            ) from None
        summary = profile.summary
        return_types = summary.type_roles.return_types if summary.type_roles else []
        event_rows.parse_rows(
            db, settings, summary.conventions or Conventions(), profile.has_time_column, return_types
        )
        event_rows.classify_rows(db, settings, profile.date, profile.last_day, profile.forgotten)
        digest_query = f"SELECT {event_rows.DIGEST_SQL} FROM classified_events WHERE reason IS NULL"
        ((digest,),) = db.execute(digest_query).fetchall()
        if digest != profile.file_digests[file_index]:
            raise LogChangedError(_describe_change(file, profile))
        yield db


def _describe_change(file: Location, profile: LogProfile) -> str:
    if duckdb.__version__ != profile.duckdb_version:
        return (
            f"{file} is parsed differently by the executor's DuckDB {duckdb.__version__} than by the driver's "
            f"{profile.duckdb_version}. Install the same version on both."
        )
    return f"The events before {profile.date} in {file} changed while the run was reading them. {_RETRY_ADVICE}"
