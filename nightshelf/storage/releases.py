"""Reads a published release."""

import datetime as dt
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.published import PUBLISHED_ITEMS, TOP_N
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import EVENTS
from nightshelf.storage.layout import REPORT_FILE
from nightshelf.storage.location import Location
from nightshelf.storage.parquet import StoredTable
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace

_SUGGESTED_DATE_COUNT = 5


@dataclass(frozen=True)
class Release:
    """The tables of one scoring of one run. It refers to the same files, whatever is published later."""

    workspace: Workspace
    manifest: RunManifest

    @classmethod
    def open(cls, workspace: Workspace, date: dt.date | None = None) -> Self:
        """Open the release of `date`, or the latest. If there is none, raise `InputError`."""
        if date is None:
            manifest = workspace.read_latest_manifest()
            if manifest is None:
                raise InputError(f"No release is published in {workspace.root} yet.")
            return cls(workspace, manifest)
        releases = list_published_releases(workspace)
        manifest = workspace.read_manifest(releases[date]) if date in releases else None
        if manifest is None:
            newest_dates = ", ".join(map(str, list(releases)[-_SUGGESTED_DATE_COUNT:])) or "none"
            raise InputError(f"No lists are published for {date}. The newest dates are: {newest_dates}.")
        return cls(workspace, manifest)

    @property
    def run(self) -> RunDirectory:
        return self.workspace.get_run(self.manifest.run_id)

    @property
    def directory(self) -> Location:
        return self.workspace.get_release_directory(self.manifest.reference)

    @property
    def report_file(self) -> Location:
        return self.directory / REPORT_FILE

    @property
    def time_zone(self) -> ZoneInfo:
        return ZoneInfo(self.manifest.settings["time_zone"])

    def get_table(self, table: Table) -> StoredTable:
        return self.run.get_release_table(self.manifest.release, table)

    def read_list(self, user_id: str) -> pa.Table:
        return self.get_table(TOP_N).read(where=pc.field("user_id") == user_id).sort_by("rank")

    def read_histories(self, user_ids: Iterable[str]) -> pa.Table:
        """Return `user_id`, `item_id` and the last `time` of each of these users' items, newest first."""
        events = self.run.get_table(EVENTS).read(where=_build_id_filter("user_id", user_ids))
        pairs = events.group_by(["user_id", "item_id"]).aggregate([("time", "max")])
        pairs = pairs.rename_columns({"time_max": "time"})
        return pairs.sort_by([("time", "descending"), ("item_id", "ascending")])

    def read_titles(self, item_ids: Iterable[str | None]) -> dict[str, str]:
        """Return the titles of those items that have one, by id."""
        where = _build_id_filter("item_id", item_ids)
        rows = self.get_table(PUBLISHED_ITEMS).read(columns=["item_id", "title"], where=where).to_pylist()
        return {row["item_id"]: row["title"] for row in rows if row["title"]}

    def find_eligible_items(self, item_ids: Iterable[str]) -> set[str]:
        """Return those of `item_ids` that this release's rules allowed on its lists."""
        where = pc.field("barred").is_null() & _build_id_filter("item_id", item_ids)
        rows = self.get_table(PUBLISHED_ITEMS).read(columns=["item_id"], where=where)
        return set(map(str, rows["item_id"].to_pylist()))


def _build_id_filter(column: str, ids: Iterable[str | None]) -> pc.Expression:
    return pc.field(column).isin(pa.array(list(ids), pa.string()))
