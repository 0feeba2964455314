"""The operation `rollback`."""

from pathlib import Path

from nightshelf.operations.workspaces import PipelineRunner, open_alias_manager
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.publishing_hooks import WorkspaceHooks
from nightshelf.pipeline.republishing import begin_rollback
from nightshelf.pipeline.runner import run_pipeline
from nightshelf.registry.aliases import translate_mlflow_errors
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.operation_results import RollbackResult
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import restore_settings
from nightshelf.storage.blocked_items import read_blocked_items
from nightshelf.storage.publishing import roll_back
from nightshelf.storage.releases import Release
from nightshelf.storage.rollbacks import require_rollback_target, should_pin_version


@translate_mlflow_errors()
def roll_back_latest(
    settings: Settings, config_file: Path | None, runner: PipelineRunner = run_pipeline
) -> RollbackResult:
    """Undo the latest publication. If the lists to restore could hold a blocked item, score them again first.

    Args:
        settings: Name the workspace, the blocked items and Spark's options.
        config_file: The file that `settings` came from. Without one, the latest release's `blocked` still applies.
        runner: Runs the steps that score again.
    """
    alias_manager = open_alias_manager(settings)
    workspace = alias_manager.workspace
    tracking_uri = get_tracking_uri()
    with workspace.lock():
        target = Release(workspace, require_rollback_target(workspace))
        withdrawn = Release.open(workspace).manifest
        model = target.manifest.model
        if target.manifest.name != alias_manager.registry.name or not alias_manager.registry.has_version(
            model.version
        ):
            raise InputError(f"The previous release used version {model.version}, which MLflow no longer has.")
        blocked_by_settings = {*settings.blocked, *restore_settings(withdrawn, config_file).blocked}
        needs_rescoring = bool(target.find_eligible_items({*blocked_by_settings, *read_blocked_items(workspace)}))
        if not needs_rescoring:
            alias_manager.synchronize_with_alias()
            roll_back(workspace, WorkspaceHooks(workspace, tracking_uri))
    restored = target.manifest
    if needs_rescoring:
        restored = runner(begin_rollback(target, withdrawn, settings, blocked_by_settings, tracking_uri)).manifest
    return RollbackResult(
        withdrawn_run_id=withdrawn.run_id,
        restored_run_id=restored.run_id,
        restored_date=restored.date,
        model_name=model.name,
        model_version=model.version,
        is_pinned=should_pin_version(withdrawn, target.manifest),
        is_rescored=needs_rescoring,
    )
