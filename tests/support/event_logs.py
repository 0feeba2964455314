"""Profiles and ingests event logs without Spark."""

import datetime as dt
import tempfile
from typing import NamedTuple

import pyarrow as pa

from nightshelf.jobs.ingest import IngestKernel
from nightshelf.readers.convention_detection import PROFILE_DOCUMENT_NAME
from nightshelf.readers.log_profile import LogProfile, profile_log
from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import EVENTS, REJECTED, RETURNS, TITLES
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.location import Location
from nightshelf.storage.parquet import StoredTable
from nightshelf.storage.workspace import Workspace
from tests.support.input_files import write_file
from tests.support.manifests import build_manifest

HEADER = "user_id,item_id,timestamp"


class Event(NamedTuple):
    user_id: str
    item_id: str
    time: dt.datetime | None = None
    strength: float | None = None


class IngestedLog(NamedTuple):
    events: list[Event]  # sorted
    profile: LogProfile


def create_utc_time(*components):
    return dt.datetime(*components, tzinfo=dt.UTC)


SAMPLE_LOG = f"{HEADER}\nzoë,007,2011-04-03 10:00:00\nbob,7,2011-04-25 00:00:00\n"
SAMPLE_EVENTS = [
    Event("bob", "7", create_utc_time(2011, 4, 25)),
    Event("zoë", "007", create_utc_time(2011, 4, 3, 10)),
]


def create_rows(users, item="x", time="2011-04-03"):
    return [f"{user},{item},{time}" for user in users]


def ingest_tables(settings, profile):
    """Return the rows of `events` and of `returns` that the ingest job stores for all files of `profile`."""
    with tempfile.TemporaryDirectory() as directory:
        tables = [
            StoredTable(table, Location.from_path(directory) / table.name) for table in (REJECTED, TITLES, RETURNS)
        ]
        kernel = IngestKernel(settings, profile, *tables)
        batches = kernel([pa.record_batch({"id": range(len(profile.files))})])
        events = [row for batch in batches for row in batch.to_pylist()]
        return events, kernel.returns_table.read().to_pylist()


def run_ingest_kernel(settings, profile):
    """Return the sorted events that the ingest job stores for all files of `profile`."""
    rows, _ = ingest_tables(settings, profile)
    return sorted(Event(*(row[name] for name in Event._fields)) for row in rows)


def ingest_path(path, date=None, **overrides):
    """Profile and ingest the log at `path`, and assert that both count the same events."""
    settings = Settings(events=str(path), **overrides)
    profile = profile_log(settings, date)
    events = run_ingest_kernel(settings, profile)
    assert len(events) == profile.summary.rows_kept
    return IngestedLog(events, profile)


class EventLog:
    """A log directory, and a workspace in which runs can be published."""

    def __init__(self, parent_directory):
        self.directory = parent_directory / "log"
        self.directory.mkdir()
        self.workspace = Workspace.open(parent_directory / "workspace")

    def write_rows(self, rows, name="1.csv", header=HEADER):
        write_file(self.directory / name, "\n".join([header, *rows, ""]))

    def ingest_content(self, content, name="log.csv", **overrides):
        """Write `content`, which is text or bytes, to the file `name`, and ingest that file alone."""
        return ingest_path(write_file(self.directory / name, content), **overrides)

    def create_settings(self, **overrides):
        return Settings(events=str(self.directory), workspace=self.workspace.root.path, **overrides)

    def create_profile(self, date=None, **overrides):
        return profile_log(self.create_settings(**overrides), date, read_forgotten_users(self.workspace))

    def read_column(self, column, date=None, **overrides):
        """Return the sorted distinct values that the ingest job stores in `column`."""
        events = run_ingest_kernel(self.create_settings(**overrides), self.create_profile(date, **overrides))
        return sorted({getattr(event, column) for event in events})

    def publish_run(self, format_1_users=None):
        """Publish a minimal run. With `format_1_users`, store those ids and no conventions, as format 1 did."""
        profile = self.create_profile()
        summary = profile.summary.model_copy(update={"conventions": None}) if format_1_users else profile.summary
        self.workspace.create()
        run = self.workspace.create_run(profile.date)
        run.get_result_file(PROFILE_DOCUMENT_NAME).write_json(profile.model_dump(mode="json"))
        manifest = build_manifest(profile.date, run_id=run.id, input=summary)
        if format_1_users:
            for table in (run.get_table(EVENTS), run.get_release_table(manifest.release, TOP_N)):
                rows = [{"user_id": user, "item_id": "x"} for user in format_1_users]
                table.save(pa.Table.from_pylist(rows, table.table.schema))
        (self.workspace.latest_pointer / "run.json").write_json(manifest.to_json())
