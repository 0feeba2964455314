"""Incremental training: one short epoch per stage from a checkpoint, with new interactions oversampled."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training.examples import Examples, ExampleSource

_EXAMPLE_FRACTION = 0.2
_LEARNING_RATE_FACTOR = 0.6
_OVERSAMPLING_FACTOR = 4
# With more new interactions, as after a change of ids, a short epoch would leave the model undertrained.
_MAX_NEW_FRACTION = 0.1


def shorten_training(config: TrainingConfig, source: ExampleSource) -> TrainingConfig:
    """Return the config of one epoch that uses a fraction of the examples of all of `config`'s epochs.

    Args:
        source: The examples that the stage trains on.
    """
    equivalent_epochs = config.epochs * _EXAMPLE_FRACTION
    return replace(
        config,
        epochs=1,
        epoch_share=min(1, config.epoch_share * equivalent_epochs),
        max_examples=config.max_examples and math.ceil(config.max_examples * equivalent_epochs),
        max_steps=config.max_steps and math.ceil(config.max_steps * equivalent_epochs),
        learning_rate=config.learning_rate * _LEARNING_RATE_FACTOR,
        # An average over several partitions would dilute the updates for the last partition's users.
        average_weights=config.average_weights and source.partition_count == 1,
    )


@dataclass(frozen=True)
class NewInteractions:
    """The interactions of `dataset` that are later than `checkpoint`, or whose user or item it does not know."""

    checkpoint: Checkpoint
    dataset: InteractionDataset

    @property
    def allows_incremental_training(self) -> bool:
        """Whether the fraction of new interactions is small enough."""
        return int(self._is_new.sum()) <= _MAX_NEW_FRACTION * len(self._is_new)

    def oversample_examples(self, source: ExampleSource) -> ExampleSource:
        """Return `source` with each new example repeated. The old examples prevent catastrophic forgetting."""

        def load_partition(epoch_index: int, partition_index: int) -> Examples:
            examples = source.load_partition(epoch_index, partition_index)
            if not len(examples.users):
                return examples
            entries, _ = self.dataset.by_user.find_entries(*examples.get_interactions(self.dataset.device))
            rows = torch.repeat_interleave(torch.where(self._is_new[entries], _OVERSAMPLING_FACTOR, 1))
            return examples.map_tensors(lambda tensor: tensor[rows.to(tensor.device)])

        return replace(source, load_partition=load_partition)

    @cached_property
    def _is_new(self) -> Tensor:
        """A mask over the entries of `dataset.by_user`."""
        by_user = self.dataset.by_user
        user_rows, item_rows = self.checkpoint.map_rows(self.dataset)
        is_new_user = user_rows.to(self.dataset.device) < 0
        is_new_item = item_rows.to(self.dataset.device) < 0
        is_later = by_user.times > self.checkpoint.trained_through
        return is_later | is_new_user[by_user.get_row_indices()] | is_new_item[by_user.column_indices]
