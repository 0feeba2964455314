"""Evaluates previously published lists against the events that followed them. It needs no JVM."""

import datetime as dt
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from nightshelf.readers.file_loading import open_database
from nightshelf.schemas.event_roles import EventRole
from nightshelf.schemas.manifest import ReleaseReference
from nightshelf.schemas.published import OUTCOMES, PANEL
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import EVENTS
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.releases import Release
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace

HORIZON_DAYS = 14

_OUTCOME_QUERY = """
WITH later_pairs AS (SELECT DISTINCT user_id, item_id FROM recent_events WHERE time >= $start AND time < $end),
hits_by_user AS (
    SELECT count(later_pairs.item_id) FILTER (NOT by_popularity) AS model_hits,
        count(later_pairs.item_id) FILTER (by_popularity) AS baseline_hits
    FROM panel LEFT JOIN later_pairs USING (user_id, item_id)
    WHERE user_id IN (SELECT user_id FROM later_pairs) GROUP BY user_id
)
SELECT count(*) AS users, avg(sign(model_hits)) AS hit_rate, avg(sign(baseline_hits)) AS popularity_hit_rate,
    coalesce(sum(model_hits), 0)::BIGINT AS hits, coalesce(sum(baseline_hits), 0)::BIGINT AS popularity_hits
FROM hits_by_user
"""


def compute_outcomes(workspace: Workspace, run: RunDirectory, settings: Settings) -> pa.Table:
    """Return the `outcomes` table, with one row for each date that was published before the date of `run`.

    A date keeps its previous row if that covers all `HORIZON_DAYS`, or if its run was pruned.

    Args:
        run: The current run, whose `events` table supplies the later events.
    """
    manifest = workspace.read_latest_manifest()
    previous_rows = Release(workspace, manifest).get_table(OUTCOMES).read().to_pylist() if manifest else []
    rows_by_date = {row["as_of_date"]: row for row in previous_rows if row["as_of_date"] < run.date}
    complete_run_ids = {row["run_id"] for row in rows_by_date.values() if row["days"] == HORIZON_DAYS}
    incomplete_releases = [
        release
        for date, release in list_published_releases(workspace).items()
        if date < run.date and release.run_id not in complete_run_ids
    ]
    if incomplete_releases:
        for row in _evaluate_releases(workspace, incomplete_releases, run, settings):
            rows_by_date[row["as_of_date"]] = row
    return pa.Table.from_pylist([rows_by_date[date] for date in sorted(rows_by_date)], OUTCOMES.schema)


def _evaluate_releases(
    workspace: Workspace, releases: Sequence[ReleaseReference], run: RunDirectory, settings: Settings
) -> Iterator[dict[str, Any]]:
    """Yield one row of `outcomes` for each of `releases`."""
    first_date = min(workspace.get_run(release.run_id).date for release in releases)
    with open_database(settings.time_zone) as database:
        database.register("events", run.get_table(EVENTS).open_dataset())
        database.execute(
            "CREATE TABLE recent_events AS FROM events WHERE time >= ? AND (roles IS NULL OR roles & ? != 0)",
            [settings.get_cutoff_time(first_date), EventRole.TARGET.value],
        )
        for release in releases:
            past_run = workspace.get_run(release.run_id)
            day_count = min(HORIZON_DAYS, (run.date - past_run.date).days)
            window = {
                "start": settings.get_cutoff_time(past_run.date),
                "end": settings.get_cutoff_time(past_run.date + dt.timedelta(day_count)),
            }
            database.register("panel", past_run.get_release_table(release.release, PANEL).read())
            (row,) = pa.table(database.sql(_OUTCOME_QUERY, params=window)).to_pylist()
            manifest = workspace.read_manifest(release)
            assert manifest is not None
            yield row | {
                "as_of_date": past_run.date,
                "run_id": past_run.id,
                "model_name": manifest.model.name,
                "days": day_count,
            }
