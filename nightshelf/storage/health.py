"""Decides whether a date's lists can be used, for `status --check` and for the command `report`."""

import datetime as dt
import re
from collections.abc import Collection
from dataclasses import dataclass

from nightshelf.schemas.published import DEGRADED, PUBLISHED, RUNNING, RUNS, STOPPED, WITHDRAWN
from nightshelf.storage.history import get_history_table
from nightshelf.storage.layout import REPORT_FILE
from nightshelf.storage.location import Location
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace


@dataclass(frozen=True)
class _RunState:
    run_id: str
    status: str
    problem: str | None


def format_warning(text: str, check: str) -> str:
    return f"{text} (the check {check})."


def get_check_name(warning: str) -> str | None:
    """Return the name of the check that `format_warning` put in a warning."""
    match = re.search(r"\(the check (\w+)\)\.$", warning)
    return match[1] if match else None


def is_accepted(check: str | None, accepted: Collection[str]) -> bool:
    """Accepting days with no events, by `volume`, also accepts the resulting age of the newest event."""
    return check in accepted or (check == "freshness" and "volume" in accepted)


def diagnose_date(workspace: Workspace, date: dt.date, accepted: Collection[str] = ()) -> str | None:
    """Return why a date is unhealthy, as the rest of a sentence about its run, or None if it is healthy.

    Args:
        workspace: The workspace to inspect.
        date: The run's date.
        accepted: The checks whose warnings are tolerated.
    """
    state = _read_newest_state(workspace, date)
    if state is None:
        return "has not begun."
    if state.status == RUNNING:
        return "is running, or was interrupted."
    if state.status == STOPPED:
        return f"stopped at {state.problem}"
    if state.status == WITHDRAWN:
        return "was withdrawn by a rollback."
    if state.status == DEGRADED:
        return f"was published with the champion's lists. {state.problem}"
    reference = list_published_releases(workspace).get(date)
    manifest = workspace.read_manifest(reference) if reference else None
    if state.status != PUBLISHED or manifest is None:
        return "is no longer published."
    problems = [problem for problem in manifest.problems if not is_accepted(get_check_name(problem), accepted)]
    return f"was published with a warning. {' '.join(problems)}" if problems else None


def find_report(workspace: Workspace, date: dt.date | None) -> Location:
    """Return the report that shows the state of `date` or, for None, of the newest run or the latest release."""
    reports = []
    if date is None:
        if run := workspace.find_last_started_run():
            reports.append(run.failure_report_file)
    elif state := _read_newest_state(workspace, date):
        run = workspace.get_run(state.run_id)
        reports.append(run.failure_report_file)
        if state.status == WITHDRAWN:
            reports += [release / REPORT_FILE for release in run.releases_directory.list_children()]
    if existing_reports := [report for report in reports if report.exists()]:
        return max(existing_reports, key=lambda report: report.get_info().mtime_ns or 0)
    return Release.open(workspace, date).report_file


def _read_newest_state(workspace: Workspace, date: dt.date) -> _RunState | None:
    """Read the row of the table `runs` that changed last among those of `date`."""
    rows = get_history_table(workspace, RUNS).read_prefixed(f"{date}_").to_pylist()
    row = max(rows, key=lambda row: row["updated_at"], default=None)
    return None if row is None else _RunState(row["run_id"], row["status"], row["problem"])
