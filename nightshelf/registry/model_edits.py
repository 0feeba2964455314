"""Edits a logged model's files: applies the live lists' rules, or erases a user.

A logged model runs the code that it was logged with, so an edit never renames or removes a tensor or key. MLflow
replaces each file atomically, and each stays consistent with the others, so an interrupted edit can be repeated.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from torch import Tensor

from nightshelf.models.matrix import InteractionMatrix
from nightshelf.models.model_registry import build_model, parse_model_config
from nightshelf.models.scorer import Scorer
from nightshelf.registry.store import CHECKPOINT_DIRECTORY, Registry
from nightshelf.scoring.list_rules import ListRules
from nightshelf.storage.erasure import ForgottenUsers
from nightshelf.storage.model_files import (
    BY_ITEM_PREFIX,
    BY_USER_PREFIX,
    DATASET_FILE,
    EVENTS_PREFIX,
    METADATA_FILE,
    RULES_PREFIX,
    WEIGHTS_FILE,
    CheckpointMetadata,
    add_key_prefix,
    list_dataset_item_ids,
    select_by_key_prefix,
)

RULES_TAG = "nightshelf.rules"  # of a version; its value is `ListRules.compute_digest()`


class _ModelFiles:
    """Reads and writes a logged model's files through MLflow's artifact store."""

    def __init__(self, artifact_uri: str, scratch_directory: str) -> None:
        self._repository = get_artifact_repository(artifact_uri)
        self._scratch_directory = scratch_directory

    def has_metadata(self) -> bool:
        files = self._repository.list_artifacts(CHECKPOINT_DIRECTORY)
        return any(file.path.endswith(METADATA_FILE) for file in files)

    def read_metadata(self) -> CheckpointMetadata:
        metadata: CheckpointMetadata = json.loads(self._download_file(METADATA_FILE).read_bytes())
        return metadata

    def write_metadata(self, metadata: CheckpointMetadata) -> None:
        self._upload_file(METADATA_FILE, json.dumps(metadata).encode())

    def read_tensors(self, name: str) -> dict[str, Tensor]:
        return safetensors.torch.load(self._download_file(name).read_bytes())

    def write_tensors(self, name: str, tensors: dict[str, Tensor]) -> None:
        self._upload_file(name, safetensors.torch.save(tensors))

    def delete(self) -> None:
        self._repository.delete_artifacts()

    def _download_file(self, name: str) -> Path:
        return Path(self._repository.download_artifacts(f"{CHECKPOINT_DIRECTORY}/{name}", self._scratch_directory))

    def _upload_file(self, name: str, content: bytes) -> None:
        path = Path(self._scratch_directory, name)
        path.write_bytes(content)
        self._repository.log_artifact(str(path), CHECKPOINT_DIRECTORY)


@contextmanager
def _open_model_files(artifact_uri: str) -> Iterator[_ModelFiles]:
    with TemporaryDirectory() as scratch_directory:
        yield _ModelFiles(artifact_uri, scratch_directory)


def apply_rules(registry: Registry, version: str, rules: ListRules) -> None:
    """Make a registered version list only what `rules` allow. Its tag records the rules, to skip repeated work."""
    client = registry.client
    digest = rules.compute_digest()
    if client.get_model_version(registry.name, version).tags.get(RULES_TAG) == digest:
        return
    client.set_model_version_tag(registry.name, version, RULES_TAG, "updating")
    artifact_uri = client.get_model_version_download_uri(registry.name, version)
    with registry.activate_store(), _open_model_files(artifact_uri) as files:
        tensors = files.read_tensors(DATASET_FILE)
        previous = select_by_key_prefix(RULES_PREFIX, tensors)
        updated = rules.build_tensors(list_dataset_item_ids(files.read_metadata()), previous)
        if any(key not in previous or not previous[key].equal(tensor) for key, tensor in updated.items()):
            files.write_tensors(DATASET_FILE, tensors | add_key_prefix(RULES_PREFIX, updated))
    client.set_model_version_tag(registry.name, version, RULES_TAG, digest)


def erase_user(artifact_uri: str, user_ids: Collection[str], is_complete: bool) -> bool:
    """Remove a user's id, history and embeddings from a logged model, and return whether it held them.

    Args:
        artifact_uri: The logged model's artifact location.
        user_ids: Every spelling of the user's id.
        is_complete: False for a model whose logging was interrupted. It is deleted instead.
    """
    with _open_model_files(artifact_uri) as files:
        if not is_complete and not files.has_metadata():
            return False
        metadata = files.read_metadata()
        indices = [index for index, user_id in enumerate(metadata["user_ids"]) if user_id in user_ids]
        if not indices:
            return False
        if not is_complete:
            files.delete()
            return True
        is_retained = torch.ones(len(metadata["user_ids"]), dtype=torch.bool)
        is_retained[indices] = False
        files.write_tensors(DATASET_FILE, _remove_histories(files.read_tensors(DATASET_FILE), is_retained))
        if table_names := _list_user_tables(metadata):
            weights = files.read_tensors(WEIGHTS_FILE)
            for name in table_names:
                weights[name][indices] = 0
            files.write_tensors(WEIGHTS_FILE, weights)
        # The id is replaced last, so that a retry still finds the rows. No real id begins with a space.
        for index in indices:
            metadata["user_ids"][index] = f" erased {index}"
        files.write_metadata(metadata)
    return True


def erase_forgotten_users(registry: Registry, version: str, forgotten: ForgottenUsers) -> None:
    """Erase from a version the users who were forgotten by a nightshelf version that didn't edit models."""
    if not forgotten.digests:
        return
    digests = set(forgotten.digests)
    artifact_uri = registry.client.get_model_version_download_uri(registry.name, version)
    with registry.activate_store():
        with _open_model_files(artifact_uri) as files:
            user_ids = {
                user for user in files.read_metadata()["user_ids"] if forgotten.compute_digest(user) in digests
            }
        if user_ids:
            erase_user(artifact_uri, user_ids, is_complete=True)


def _remove_histories(tensors: dict[str, Tensor], is_retained: Tensor) -> dict[str, Tensor]:
    """Remove the entries of the users that are false in `is_retained` [users]. No index changes."""
    by_item = InteractionMatrix.from_tensors(select_by_key_prefix(BY_ITEM_PREFIX, tensors))
    result = tensors | add_key_prefix(BY_ITEM_PREFIX, by_item.restrict_to(is_retained).get_tensors())
    for prefix in (BY_USER_PREFIX, EVENTS_PREFIX):
        if matrix_tensors := select_by_key_prefix(prefix, tensors):
            matrix = InteractionMatrix.from_tensors(matrix_tensors)
            result |= add_key_prefix(
                prefix, matrix.filter_entries(is_retained[matrix.get_row_indices()]).get_tensors()
            )
    return result


def _list_user_tables(metadata: CheckpointMetadata) -> list[str]:
    """Return the names of the weights that have a row for each user, those of a blend's members included."""
    model = build_model(parse_model_config(metadata["model"], metadata["recipe"]), 1, 1)
    return [
        f"{path}.{name}".removeprefix(".")
        for path, module in model.named_modules()
        if isinstance(module, Scorer)
        for name in module.user_tables
    ]
