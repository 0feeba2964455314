"""Deletes the logged models of pruned runs, and erases a user from the remaining ones."""

from collections.abc import Collection

import mlflow
from mlflow.entities import LoggedModel
from mlflow.entities.model_registry import ModelVersion
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from nightshelf.registry.model_edits import erase_user
from nightshelf.registry.provisioning import WORKSPACE_TAG
from nightshelf.registry.store import Registry
from nightshelf.storage.location import Location

_RUN_TAG = "nightshelf.run_id"
_NO_STAGE = (None, "", "None")


def delete_models(
    registry: Registry, remaining_run_ids: Collection[str], retained_versions: Collection[str]
) -> list[str]:
    """Delete the logged models that are no longer needed, and return their versions. Their metrics are kept.

    A model is needed if any version that shares its files, under any registered model, was not registered by a
    pipeline run, has an alias or a stage, or is among `retained_versions`.

    Args:
        registry: The workspace's registry.
        remaining_run_ids: The ids of the runs that remain in the workspace.
        retained_versions: The versions that must not be deleted.
    """
    client = registry.client
    deleted_versions = []
    aliased_versions = map(str, client.get_registered_model(registry.name).aliases.values())
    retained_versions = {*retained_versions, *aliased_versions}
    with registry.activate_store():
        models = [
            model
            for model in _list_models([registry.experiment_id])
            if model.tags[_RUN_TAG] not in remaining_run_ids
        ]
        if not models:
            return []
        versions = [(version, _resolve_source_uri(registry, version)) for version in mlflow.search_model_versions()]
        for model in models:
            references = [version for version, uri in versions if _shares_files(version, uri, model)]
            if any(
                _is_retained_version(version, model, registry.name, retained_versions) for version in references
            ):
                continue
            for version in references:
                client.delete_model_version(registry.name, version.version)
                deleted_versions.append(str(version.version))
            get_artifact_repository(model.artifact_location).delete_artifacts()
            client.delete_logged_model(model.model_id)
    return deleted_versions


def erase_user_from_models(registry: Registry, workspace_id: str, user_ids: Collection[str]) -> list[str]:
    """Erase a user, under each spelling in `user_ids`, from a workspace's models. Return the changed URIs."""
    changed_uris = []
    with registry.activate_store():
        # The setting `name` may have changed, and each name has its own experiment.
        owned_models = mlflow.search_registered_models(filter_string=f"tags.`{WORKSPACE_TAG}` = '{workspace_id}'")
        for name in sorted({registry.name, *(model.name for model in owned_models)}):
            experiment = registry.client.get_experiment_by_name(name)
            if experiment is None:
                continue
            versions = mlflow.search_model_versions(filter_string=f"name = '{name}'")
            version_uris = {version.source: f"models:/{name}/{version.version}" for version in versions}
            for model in _list_models([experiment.experiment_id]):
                was_changed = erase_user(model.artifact_location, user_ids, is_complete=model.status == "READY")
                if was_changed:
                    changed_uris.append(version_uris.get(model.model_uri, model.model_uri))
            if experiment.artifact_location.startswith("s3://"):
                Location.from_path(experiment.artifact_location).delete_old_versions()
    return changed_uris


def _list_models(experiment_ids: list[str]) -> list[LoggedModel]:
    """Return the models that pipeline runs logged. Users may log others to the same experiment."""
    models = mlflow.search_logged_models(experiment_ids, output_format="list")
    return [model for model in models if _RUN_TAG in model.tags]


def _resolve_source_uri(registry: Registry, version: ModelVersion) -> str:
    """Return the URI of the logged model that a version was made from, or else the location of its files."""
    if version.source and version.source.startswith("models:/m-"):
        return str(version.source)
    return str(registry.client.get_model_version_download_uri(version.name, version.version))


def _shares_files(version: ModelVersion, source_uri: str, model: LoggedModel) -> bool:
    if source_uri == model.model_uri:
        return True
    # A `runs:/` URI resolves to the model that its run logged.
    if version.run_id and version.run_id == model.source_run_id:
        return True
    version_path = f"{source_uri.removeprefix('file://').rstrip('/')}/"
    model_path = f"{model.artifact_location.removeprefix('file://').rstrip('/')}/"
    return version_path.startswith(model_path) or model_path.startswith(version_path)


def _is_retained_version(
    version: ModelVersion, model: LoggedModel, name: str, retained_versions: Collection[str]
) -> bool:
    is_from_pipeline = version.name == name and version.source == model.model_uri and _RUN_TAG in version.tags
    has_stage = version.current_stage not in _NO_STAGE
    return not is_from_pipeline or has_stage or str(version.version) in retained_versions
