"""The MLflow store inside a workspace. Only `create_database` imports MLflow."""

from pathlib import Path
from urllib.parse import quote

from nightshelf.registry import sqlite_adapter
from nightshelf.storage.location import Location
from nightshelf.storage.workspace import Workspace


def get_database_path(workspace: Workspace) -> Path:
    return Path(workspace.mlflow_database_file.path)


def get_tracking_uri(workspace: Workspace) -> str:
    return f"sqlite:///{quote(str(get_database_path(workspace)))}"


def get_artifact_uri(workspace: Workspace, experiment_name: str) -> str:
    directory = workspace.mlflow_artifacts_directory / experiment_name
    return directory.path if directory.on_s3 else Path(directory.path).as_uri()


def create_database(workspace: Workspace) -> None:
    """Create the database, or migrate it to the installed MLflow's schema. The caller holds the workspace lock."""
    from mlflow import MlflowClient

    from nightshelf.registry.migration import migrate_database

    database_path = get_database_path(workspace)
    if database_path.exists():
        migrate_database(database_path)
        return
    # MLflow can't complete a partial schema that a killed process left, so it is created in a staged file.
    with Location(str(database_path)).stage_file() as staged_path:
        staged_uri = f"sqlite:///{quote(staged_path)}"
        MlflowClient(staged_uri, staged_uri).search_registered_models(max_results=1)


def read_alias(workspace: Workspace, model_name: str, alias: str) -> str | None:
    """Return the version that has `alias`, or None if there is no such alias or no local store."""
    if workspace.root.on_s3 or not get_database_path(workspace).exists():
        return None
    with sqlite_adapter.open_database(get_database_path(workspace)) as database:
        return sqlite_adapter.read_alias(database, model_name, alias)


def relocate_artifacts(workspace: Workspace, old_uri: str, new_uri: str) -> None:
    """Update the absolute URIs that MLflow stores, so that a copied workspace doesn't write to its original."""
    with sqlite_adapter.open_database(get_database_path(workspace)) as database:
        sqlite_adapter.replace_artifact_root(database, old_uri, new_uri)
