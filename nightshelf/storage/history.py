"""The tables `runs` and `metrics` of all runs, published or not. Each run has one file, which `prune` retains."""

import datetime as dt
from collections.abc import Mapping

import pyarrow as pa

from nightshelf.schemas.manifest import ReleaseReference
from nightshelf.schemas.published import METRICS, RUNNING, RUNS, STOPPED
from nightshelf.schemas.table_schema import Table
from nightshelf.storage.parquet import StoredTable
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace


def get_history_table(workspace: Workspace, table: Table, run: RunDirectory | None = None) -> StoredTable:
    """Return `runs` or `metrics`. Reading gives all runs' rows, and saving replaces the file of `run`."""
    return StoredTable(table, workspace.history_directory / table.name, run.id if run else "")


def build_runs_row(run: RunDirectory, columns: Mapping[str, object]) -> pa.Table:
    """Return a row of `runs` that is stamped with the present time. `columns` must include `status`."""
    row = {"run_id": run.id, "as_of_date": run.date, "healthy": False, **columns}
    row["updated_at"] = dt.datetime.now(dt.UTC)
    return pa.Table.from_pylist([row], RUNS.schema)


def record_unpublished_run(workspace: Workspace, run: RunDirectory, problem: str | None = None) -> None:
    """Record that a run is in progress, or has stopped with a `problem`. A published run retains its row."""
    if not run.list_manifests():
        row = build_runs_row(run, {"status": STOPPED if problem else RUNNING, "problem": problem})
        get_history_table(workspace, RUNS, run).save(row)


def record_published_run(workspace: Workspace, reference: ReleaseReference, status: str | None = None) -> None:
    """Copy a release's rows into the history. A `status` replaces its own, and marks it as not healthy."""
    run = workspace.get_run(reference.run_id)
    runs_rows = run.get_release_table(reference.release, RUNS).read()
    if len(runs_rows):
        changes = {"status": status, "healthy": False} if status else {}
        runs_rows = build_runs_row(run, runs_rows.to_pylist()[0] | changes)
    get_history_table(workspace, RUNS, run).save(runs_rows)
    get_history_table(workspace, METRICS, run).save(run.get_release_table(reference.release, METRICS).read())
