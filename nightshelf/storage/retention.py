"""Decides which runs a workspace no longer needs, and deletes them."""

import datetime as dt
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.step_results import ShortlistResult
from nightshelf.storage import rollbacks
from nightshelf.storage.layout import RUN_FILE_PATTERN
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace


@dataclass(frozen=True)
class ExpiredData:
    dates: list[dt.date]  # the published dates to withdraw
    runs: list[RunDirectory]  # the runs that nothing needs once those are withdrawn


def find_expired(workspace: Workspace, retained_date_count: int) -> ExpiredData:
    """Find what lies beyond the newest `retained_date_count` dates, except what the next rollback needs."""
    releases = list_published_releases(workspace)
    latest = workspace.read_latest_manifest()
    needed_run_ids = {reference.run_id for reference in rollbacks.read_undo_stack(workspace)}
    needed_run_ids |= {
        manifest.run_id for manifest in (latest, rollbacks.find_rollback_target(workspace)) if manifest
    }
    older_dates = list(releases)[:-retained_date_count]
    expired_dates = [date for date in older_dates if releases[date].run_id not in needed_run_ids]
    needed_run_ids |= {reference.run_id for date, reference in releases.items() if date not in expired_dates}

    # An unpublished run may be between two tasks, or waiting to be resumed, until a later one is published.
    latest_start = workspace.get_run(latest.run_id).start_timestamp if latest else ""
    expired_runs = [
        run
        for run in workspace.list_runs()
        if run.id not in needed_run_ids
        and (run.has_result(PublishResult.step_name) or run.start_timestamp < latest_start)
    ]
    return ExpiredData(expired_dates, expired_runs)


def list_used_versions(runs: Iterable[RunDirectory]) -> Iterator[str]:
    """Yield the model versions that `runs` have published, or are about to publish."""
    for run in runs:
        for manifest in run.list_manifests():
            yield manifest.model.version
        if shortlist := run.read_result(ShortlistResult):
            yield shortlist.version


def delete_run(workspace: Workspace, run: RunDirectory) -> None:
    """Delete the files that a run wrote, and its log. Any other file in its directory stays."""
    run.directory.delete_staged_files()
    for file in run.directory.list_files():
        if RUN_FILE_PATTERN.fullmatch(file.path.removeprefix(f"{run.directory}/")):
            file.delete()
    workspace.get_log_location(run.id).delete()
    if workspace.find_run_for_date(run.date) == run:
        workspace.get_last_run_file(run.date).delete()
    if not run.directory.on_s3:
        for directory, _, _ in Path(run.directory.path).walk(top_down=False):
            with suppress(OSError):  # it isn't empty
                directory.rmdir()
    elif not run.directory.list_files():
        run.directory.delete()
