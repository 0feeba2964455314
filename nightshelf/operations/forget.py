"""The operation `forget`."""

from nightshelf.operations.workspaces import open_alias_manager
from nightshelf.readers.id_lookup import normalize_id
from nightshelf.registry import model_cleanup
from nightshelf.registry.aliases import translate_mlflow_errors
from nightshelf.report.page import erase_user_from_reports
from nightshelf.schemas.conventions import list_id_spellings
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.operation_results import ForgetResult
from nightshelf.schemas.settings import Settings
from nightshelf.storage import erasure


@translate_mlflow_errors()
def forget_user(settings: Settings, user_id: str) -> ForgetResult:
    """Erase a user from the stored tables, reports and models, and exclude them from later runs.

    Args:
        settings: Name the workspace.
        user_id: The id as the log or the lists spell it.
    """
    alias_manager = open_alias_manager(settings)
    workspace = alias_manager.workspace
    if not user_id.strip():
        raise InputError("Name the user to forget.")
    user_id = normalize_id(workspace, "user", user_id)
    erasure.add_forgotten_user(workspace, user_id)  # first, so that no run in progress can publish the user
    row_count = erasure.erase_user_rows(workspace, user_id)
    erase_user_from_reports(workspace, user_id)
    with workspace.lock():
        model_uris = model_cleanup.erase_user_from_models(
            alias_manager.registry, workspace.id, list_id_spellings(user_id)
        )
    workspace.root.delete_old_versions()
    return ForgetResult(user_id, row_count, tuple(model_uris))
