"""The step `publish`."""

import time
from dataclasses import asdict

import duckdb
import pyarrow as pa

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.manifests import build_manifest
from nightshelf.pipeline.publishing_hooks import WorkspaceHooks
from nightshelf.pipeline.table_validation import enforce_table_checks
from nightshelf.registry.pins import ChampionAliasManager
from nightshelf.report.page import write_report
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.manifest import PublishResult, RunManifest
from nightshelf.schemas.published import DEGRADED, METRICS, PUBLISHED, RUNS
from nightshelf.storage import publishing
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.history import build_runs_row
from nightshelf.storage.releases import Release
from nightshelf.storage.rollbacks import require_rollback_target
from nightshelf.storage.runs import RunDirectory

_RESCORE_ADVICE = "so they aren't published. Repeat the run, or its steps from shortlist."


def publish_run(context: RunContext) -> PublishResult:
    """Write the release's manifest, health tables and report, and then move the pointers and the alias."""
    start_time = time.perf_counter()
    manifest = build_manifest(context)
    checks_passed = manifest.checks_passed + _write_history_tables(context, manifest)
    # The manifest is written during this step, so it can hold only the time until now.
    step_seconds = manifest.step_seconds | {PublishResult.step_name: round(time.perf_counter() - start_time, 2)}
    manifest = manifest.model_copy(update={"checks_passed": checks_passed, "step_seconds": step_seconds})
    write_report(Release(context.workspace, manifest))
    with context.workspace.lock():
        _reject_outdated_lists(context, manifest)
        is_latest = _move_pointers(context, manifest)
    context.run.checkpoints_directory.delete()
    context.run.bundles_directory.delete()
    context.run.failure_report_file.delete()  # of an earlier attempt
    return PublishResult(is_latest=is_latest, manifest=manifest)


def _reject_outdated_lists(context: RunContext, manifest: RunManifest) -> None:
    """Raise if an operator forgot a user, pinned a version or blocked an item while the run was in progress."""
    if context.profile.forgotten != read_forgotten_users(context.workspace):
        raise NightshelfError("A user was forgotten after this run began, so it isn't published. Run it again.")
    pinned_version = context.find_pinned_version()
    if pinned_version not in (None, manifest.model.version):
        raise NightshelfError(
            f"Version {pinned_version} was pinned after these lists were scored, {_RESCORE_ADVICE}"
        )
    if newly_blocked := set(context.list_blocked_items()).difference(manifest.lists.blocked):
        raise NightshelfError(
            f"The item {min(newly_blocked)} was blocked after these lists were scored, {_RESCORE_ADVICE}"
        )


def _move_pointers(context: RunContext, manifest: RunManifest) -> bool:
    """Publish the release, under the workspace's lock, and return whether it became the latest."""
    workspace = context.workspace
    hooks = WorkspaceHooks(workspace, context.tracking_uri)
    publishing.complete_publishing(workspace, hooks)
    latest = workspace.read_latest_manifest()
    source = context.plan.source_manifest
    withdrawn = context.plan.withdrawn
    if source is None or latest is None or latest.run_id == context.run.id:
        return publishing.publish_release(workspace, manifest, hooks)

    # Otherwise this run would rewrite an earlier date, or undo whatever was published meanwhile.
    is_unchanged = latest.reference == (withdrawn or source).reference
    if is_unchanged and withdrawn:
        is_unchanged = require_rollback_target(workspace).reference == source.reference
    if not is_unchanged:
        raise NightshelfError("Other lists were published while this command ran. Run it again.")
    if withdrawn is None:
        return publishing.publish_release(workspace, manifest, hooks)
    ChampionAliasManager(workspace, context.registry).synchronize_with_alias()
    publishing.roll_back(workspace, hooks, substitute=manifest)
    return True


def _write_history_tables(context: RunContext, manifest: RunManifest) -> int:
    """Write and check the release's rows of `runs` and `metrics`, and return the number of checks."""
    tables = {RUNS: _build_runs_table(context.run, manifest), METRICS: _build_metrics_table(manifest)}
    for table, rows in tables.items():
        context.run.get_release_table(manifest.release, table).save(rows)
    with duckdb.connect() as db:
        frames = {table: db.from_arrow(rows) for table, rows in tables.items()}
        return enforce_table_checks(context, PublishResult.step_name, frames, {"date": manifest.date})


def _build_runs_table(run: RunDirectory, manifest: RunManifest) -> pa.Table:
    lists = manifest.lists
    columns = {
        "status": DEGRADED if manifest.training_failure else PUBLISHED,
        "healthy": not manifest.problems,
        "problem": " ".join(manifest.problems) or None,
        "model_name": manifest.model.name,
        "model_version": manifest.model.version,
        "reason": manifest.model.reason,
        "events": manifest.input.rows_kept,
        "users": lists.user_count,
        "fallback_share": lists.fallback_row_count / max(1, lists.row_count),
        "turnover": lists.turnover,
        "seconds": sum(manifest.step_seconds.values()),
    }
    return build_runs_row(run, columns)


def _build_metrics_table(manifest: RunManifest) -> pa.Table:
    metrics_by_model = {name: result.metrics for name, result in manifest.models.items() if result.metrics}
    if manifest.popularity:
        metrics_by_model["popularity"] = manifest.popularity
    rows = [
        {
            "run_id": manifest.run_id,
            "as_of_date": manifest.date,
            "model_name": name,
            "metric": metric,
            "value": value,
        }
        for name, metrics in metrics_by_model.items()
        for metric, value in asdict(metrics).items()
    ]
    return pa.Table.from_pylist(rows, METRICS.schema)
