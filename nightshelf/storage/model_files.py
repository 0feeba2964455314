"""Stores checkpoints, datasets and rule tensors as safetensors and JSON, without pickle.

The file names and the keys are fixed: older logged models read them with their own copy of the code.
"""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict

import safetensors.torch
import torch
from torch import Tensor

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.item_content import ItemContent
from nightshelf.models.matrix import InteractionMatrix
from nightshelf.models.model_registry import dump_model_config, parse_model_config
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location

FORMAT = 1

METADATA_FILE = "checkpoint.json"
WEIGHTS_FILE = "weights.safetensors"
DATASET_FILE = "snapshot.safetensors"  # it also holds the rule tensors

BY_USER_PREFIX = "by_user."
BY_ITEM_PREFIX = "by_item."
EVENTS_PREFIX = "events."
RULES_PREFIX = "rules."
_CONTENT_PREFIX = "content."
_WEIGHTS_PREFIX = "weights."


class CheckpointMetadata(TypedDict):
    """The content of `checkpoint.json`."""

    format: int
    model: str
    recipe: dict[str, Any]  # the model config
    trained_through: int
    user_ids: list[str]
    item_ids: list[str]
    new_item_ids: NotRequired[list[str]]  # the items with no events, which follow `item_ids` in a logged dataset


class ScoringBundle(NamedTuple):
    """All the inputs of scoring, stored as one file that Spark distributes to its executors."""

    checkpoint: Checkpoint
    dataset: InteractionDataset  # may be newer than the checkpoint
    item_vectors: Tensor  # [items, D]
    rule_tensors: Mapping[str, Tensor]  # from `ListRules.build_tensors`


def list_dataset_item_ids(metadata: CheckpointMetadata) -> list[str]:
    """Return the item vocabulary of a logged model's dataset and rule tensors."""
    return metadata["item_ids"] + metadata.get("new_item_ids", [])


def save_checkpoint(checkpoint: Checkpoint, directory: Location, new_item_ids: Sequence[str] = ()) -> None:
    """Write a checkpoint's weights and metadata into `directory`."""
    _save_tensors(checkpoint.weights, directory / WEIGHTS_FILE)
    (directory / METADATA_FILE).write_json(_build_metadata(checkpoint) | {"new_item_ids": list(new_item_ids)})


def load_checkpoint(directory: Location) -> Checkpoint:
    """Read the checkpoint that `save_checkpoint` or `save_model` wrote into `directory`."""
    return _build_checkpoint((directory / METADATA_FILE).read_json(), _load_tensors(directory / WEIGHTS_FILE))


def save_model(
    checkpoint: Checkpoint,
    dataset: InteractionDataset,
    directory: Location,
    rule_tensors: Mapping[str, Tensor] | None = None,
) -> None:
    """Write the files of a logged model into `directory`.

    Args:
        checkpoint: The trained model.
        dataset: The dataset that it was trained on, with any new items appended.
        directory: The output directory.
        rule_tensors: The result of `ListRules.build_tensors`, or None for a model without business rules.
    """
    save_checkpoint(checkpoint, directory, dataset.item_ids[len(checkpoint.item_ids) :])
    tensors = _get_dataset_tensors(dataset) | add_key_prefix(RULES_PREFIX, rule_tensors or {})
    _save_tensors(tensors, directory / DATASET_FILE)


def load_model(directory: Location) -> tuple[Checkpoint, InteractionDataset]:
    """Read the checkpoint and the dataset that `save_model` wrote into `directory`."""
    metadata = (directory / METADATA_FILE).read_json()
    checkpoint = _build_checkpoint(metadata, _load_tensors(directory / WEIGHTS_FILE))
    tensors = _load_tensors(directory / DATASET_FILE)
    return checkpoint, _build_dataset(checkpoint.user_ids, list_dataset_item_ids(metadata), tensors)


def load_rule_tensors(directory: Location) -> dict[str, Tensor]:
    """Read the rule tensors that `save_model` wrote into the local `directory`. There may be none."""
    mapped_tensors = select_by_key_prefix(
        RULES_PREFIX, safetensors.torch.load_file((directory / DATASET_FILE).path)
    )
    return {key: tensor.clone() for key, tensor in mapped_tensors.items()}  # the file may be edited later


def save_bundle(bundle: ScoringBundle, file: Location) -> None:
    """Write `bundle` as one safetensors file."""
    header = json.dumps([_build_metadata(bundle.checkpoint), bundle.dataset.user_ids, bundle.dataset.item_ids])
    tensors = {
        **_get_dataset_tensors(bundle.dataset),
        **add_key_prefix(_WEIGHTS_PREFIX, bundle.checkpoint.weights),
        **add_key_prefix(RULES_PREFIX, bundle.rule_tensors),
        "json": torch.frombuffer(bytearray(header, "ascii"), dtype=torch.uint8),
        "vectors": bundle.item_vectors.contiguous(),
    }
    _save_tensors(tensors, file)


def load_bundle(path: str) -> ScoringBundle:
    """Memory-map the bundle at the local `path`, so that the workers on one machine share one copy."""
    tensors = safetensors.torch.load_file(path)
    metadata, user_ids, item_ids = json.loads(tensors["json"].numpy().tobytes())
    return ScoringBundle(
        checkpoint=_build_checkpoint(metadata, select_by_key_prefix(_WEIGHTS_PREFIX, tensors)),
        dataset=_build_dataset(user_ids, item_ids, tensors),
        item_vectors=tensors["vectors"],
        rule_tensors=select_by_key_prefix(RULES_PREFIX, tensors),
    )


def add_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` with `prefix` before each key."""
    return {prefix + key: tensor for key, tensor in tensors.items()}


def select_by_key_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the tensors whose keys start with `prefix`, with that prefix removed."""
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _save_tensors(tensors: Mapping[str, Tensor], file: Location) -> None:
    with file.stage_file() as path:
        safetensors.torch.save_file({key: tensor.cpu() for key, tensor in tensors.items()}, path)


def _load_tensors(file: Location) -> dict[str, Tensor]:
    return safetensors.torch.load(file.read_bytes())


def _build_metadata(checkpoint: Checkpoint) -> CheckpointMetadata:
    return CheckpointMetadata(
        format=FORMAT,
        model=checkpoint.config.name,
        recipe=dump_model_config(checkpoint.config),
        trained_through=checkpoint.trained_through,
        user_ids=list(checkpoint.user_ids),
        item_ids=list(checkpoint.item_ids),
    )


def _build_checkpoint(metadata: CheckpointMetadata, weights: dict[str, Tensor]) -> Checkpoint:
    if metadata["format"] > FORMAT:
        raise InputError(
            f"This model was written by a newer nightshelf (format {metadata['format']}). Upgrade to load it."
        )
    return Checkpoint(
        config=parse_model_config(metadata["model"], metadata["recipe"]),
        user_ids=metadata["user_ids"],
        item_ids=metadata["item_ids"],
        weights=weights,
        trained_through=metadata["trained_through"],
    )


def _get_dataset_tensors(dataset: InteractionDataset) -> dict[str, Tensor]:
    return {
        **add_key_prefix(BY_USER_PREFIX, dataset.by_user.get_tensors()),
        **add_key_prefix(BY_ITEM_PREFIX, dataset.by_item.get_tensors()),
        **add_key_prefix(EVENTS_PREFIX, dataset.events.get_tensors() if dataset.events else {}),
        **add_key_prefix(_CONTENT_PREFIX, dataset.content.get_tensors() if dataset.content else {}),
        "trend": dataset.trend,
        "repeats": torch.tensor(dataset.allows_repeats),
    }


def _build_dataset(
    user_ids: Sequence[str], item_ids: Sequence[str], tensors: Mapping[str, Tensor]
) -> InteractionDataset:
    by_user = InteractionMatrix.from_tensors(select_by_key_prefix(BY_USER_PREFIX, tensors))
    by_item = InteractionMatrix.from_tensors(select_by_key_prefix(BY_ITEM_PREFIX, tensors))
    event_tensors = select_by_key_prefix(EVENTS_PREFIX, tensors)
    content_tensors = select_by_key_prefix(_CONTENT_PREFIX, tensors)
    return InteractionDataset(
        user_ids,
        item_ids,
        by_user,
        by_item,
        tensors["trend"],
        events=InteractionMatrix.from_tensors(event_tensors) if event_tensors else None,
        repeats=bool(tensors["repeats"]) if "repeats" in tensors else None,
        content=ItemContent.from_tensors(content_tensors) if content_tensors else None,
    )
