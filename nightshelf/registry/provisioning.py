"""Creates what a workspace needs in an MLflow store, and checks that existing resources are the workspace's own.

The caller holds the workspace lock, so that concurrent tasks don't each create them or migrate the schema.
In each function, `name` is the setting `name`, and `server` is a tracking URI, or None for the local store.
"""

from mlflow import MlflowClient, MlflowException

from nightshelf.registry import local_store
from nightshelf.registry.aliases import NOT_FOUND_ERROR_CODE
from nightshelf.schemas.errors import InputError
from nightshelf.storage.workspace import Workspace

WORKSPACE_TAG = "nightshelf.workspace"
_DATABASE_SCHEMES = ("sqlite", "postgresql", "mysql", "mssql")


def create_client(workspace: Workspace, name: str, server: str | None) -> MlflowClient:
    """Return a client of the store. A local store is created or migrated first."""
    if not server:
        if not local_store.get_database_path(workspace).exists():
            _require_unpublished_name(workspace, name)
        local_store.create_database(workspace)
    uri = server or local_store.get_tracking_uri(workspace)
    return MlflowClient(uri, uri)


def ensure_registered_model(client: MlflowClient, workspace: Workspace, name: str, server: str | None) -> None:
    """Create the registered model unless it exists.

    Raises:
        InputError: If another workspace owns it, or this workspace has published it from another store.
    """
    try:
        owner_id = client.get_registered_model(name).tags.get(WORKSPACE_TAG)
    except MlflowException as error:
        if error.error_code != NOT_FOUND_ERROR_CODE:
            raise
        _require_unpublished_name(workspace, name)
        client.create_registered_model(name, {WORKSPACE_TAG: workspace.id})
        return
    if server and owner_id != workspace.id:
        raise InputError(
            f"The MLflow model {name!r} belongs to another workspace. Change the setting name to an unused one."
        )


def ensure_experiment(client: MlflowClient, workspace: Workspace, name: str, server: str | None) -> str:
    """Create the experiment unless it exists, and return its id.

    Raises:
        InputError: If the experiment is marked as deleted.
    """
    artifact_uri = local_store.get_artifact_uri(workspace, name)
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        # A tracking server has its own artifact root. With a plain database, the default is the working directory.
        is_database = not server or server.startswith(_DATABASE_SCHEMES)
        return client.create_experiment(name, artifact_uri if is_database else None)
    if experiment.lifecycle_stage == "deleted":
        raise InputError(f"The MLflow experiment {name!r} is deleted. Restore it, or change the setting name.")
    if not server and experiment.artifact_location != artifact_uri:
        local_store.relocate_artifacts(workspace, experiment.artifact_location, artifact_uri)
    return str(experiment.experiment_id)


def _require_unpublished_name(workspace: Workspace, name: str) -> None:
    """Refuse to register `name` in a second store, whose version numbers would collide with the first's."""
    latest = workspace.read_latest_manifest()
    if latest and latest.name == name:
        raise InputError(
            f"This workspace's model {name!r} is in another MLflow store. Set MLFLOW_TRACKING_URI as for its "
            "earlier runs, or change the setting name to register a new model in this store."
        )
