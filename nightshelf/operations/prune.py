"""The operation `prune`."""

from collections.abc import Collection

from nightshelf.operations.workspaces import open_alias_manager
from nightshelf.registry import model_cleanup
from nightshelf.registry.aliases import translate_mlflow_errors
from nightshelf.registry.pins import ChampionAliasManager
from nightshelf.schemas.operation_results import PruneResult
from nightshelf.schemas.settings import Settings
from nightshelf.storage import pointers, retention
from nightshelf.storage.runs import RunDirectory


@translate_mlflow_errors()
def prune_workspace(settings: Settings, dry_run: bool = False) -> PruneResult:
    """Delete the dates beyond the newest `settings.keep_nights`, with the runs and models that nothing needs.

    Args:
        settings: Name the workspace and the retention.
        dry_run: Whether only to find the dates and runs.
    """
    alias_manager = open_alias_manager(settings)
    workspace = alias_manager.workspace
    with workspace.lock():
        expired = retention.find_expired(workspace, settings.keep_nights)
        run_ids = tuple(run.id for run in expired.runs)
        if dry_run:
            return PruneResult(tuple(expired.dates), run_ids, versions=())
        for date in expired.dates:
            pointers.withdraw_date(workspace, date)
    for run in expired.runs:
        with workspace.lock_run(run.date):
            retention.delete_run(workspace, run)
    return PruneResult(tuple(expired.dates), run_ids, _delete_unused_models(alias_manager, expired.runs))


def _delete_unused_models(
    alias_manager: ChampionAliasManager, deleted_runs: Collection[RunDirectory]
) -> tuple[str, ...]:
    workspace = alias_manager.workspace
    # Under the lock, so that no version is pinned or published between the decision and its deletion.
    with workspace.lock():
        remaining_runs = [run for run in workspace.list_runs() if run not in deleted_runs]
        used_versions = set(retention.list_used_versions(remaining_runs))
        if pinned_version := alias_manager.synchronize_with_alias().pinned_version:
            used_versions.add(pinned_version)
        versions = model_cleanup.delete_models(
            alias_manager.registry, {run.id for run in remaining_runs}, used_versions
        )
        for version in versions:
            workspace.get_version_file(version).delete()
    return tuple(versions)
