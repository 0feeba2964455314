"""Batches that each hold all of an epoch's samples between one group of users and one group of items.

The samples of such a block share their histories, so a network encodes each history once per batch.
"""

import math

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.network import Batch
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training import distributed
from nightshelf.training.batches import StepInputs, select_example_rows
from nightshelf.training.examples import Examples

# For users and for items. COMET excludes a block from its histories, and most of each history must remain.
_MIN_GROUP_COUNT = 4


class BlockBatches:
    """Batches for the log loss, which treats each positive and each negative as an independent sample.

    Blocks differ in size, so a CUDA graph cannot replay their steps, and each rank takes whole blocks.
    """

    def __init__(self, dataset: InteractionDataset, examples: Examples, config: TrainingConfig) -> None:
        assert config.block_items
        device = dataset.device
        batch_rows = select_example_rows(dataset, examples, config)
        step_count = len(batch_rows)
        rows = batch_rows.flatten().to(examples.users.device)
        items = examples.items[rows, : 1 + config.negatives].to(device, torch.long)
        users = examples.users[rows, None].to(device, torch.long).expand_as(items)
        signs = torch.tensor([1.0] + [-1.0] * config.negatives, device=device).expand_as(items)

        requested_group_count = math.ceil(len(dataset.item_ids) / config.block_items)
        item_group_count = max(_MIN_GROUP_COUNT, min(step_count, requested_group_count))
        user_group_count = max(_MIN_GROUP_COUNT, round(step_count / item_group_count))
        user_groups = _assign_balanced_groups(dataset.by_user.lengths, user_group_count)
        item_groups = _assign_balanced_groups(dataset.popularity, item_group_count)
        block_order = torch.randperm(user_group_count * item_group_count, dtype=torch.int32).to(device)
        block_of_sample = block_order[(user_groups[users] * item_group_count + item_groups[items]).flatten()]
        all_blocks = block_of_sample.argsort(stable=True).split(block_of_sample.bincount().tolist())
        blocks = [block for block in all_blocks if len(block) > 1]

        # All ranks must take the same number of steps, so the remainder is dropped.
        world_size = distributed.get_world_size()
        block_indices = torch.arange(len(blocks) // world_size * world_size).view(-1, world_size)
        local_block_indices = distributed.get_local_shard(block_indices).flatten().tolist()

        self.has_static_shapes = False
        self.example_count = len(rows)
        self._blocks = [blocks[index] for index in local_block_indices]  # each holds sample indices
        self._users = users.flatten()
        self._items = items.flatten()
        self._signs = signs.flatten()
        self._dataset = dataset
        self._prior_log_odds = -math.log(config.negatives)

    def __len__(self) -> int:
        return len(self._blocks)

    def get_step_inputs(self, step_index: Tensor) -> StepInputs:
        """Return the inputs of a step. `step_index` is zero-based and has one element."""
        samples = self._blocks[int(step_index)]
        batch = Batch(self._dataset, self._users[samples], self._items[samples, None], is_block=True)
        signs = self._signs[samples, None]
        logit_offsets = torch.full_like(signs, self._prior_log_odds)
        return StepInputs(batch, positive_count=1, logit_offsets=logit_offsets, signs=signs)


def _assign_balanced_groups(sizes: Tensor, group_count: int) -> Tensor:
    """Return a random group index for each entry of `sizes`, stratified by size so that the groups are similar."""
    stratum_count = math.ceil(len(sizes) / group_count)
    group_of_size_rank = torch.rand(stratum_count, group_count).argsort(1).flatten()
    size_ranks = sizes.argsort(descending=True, stable=True).argsort()
    return group_of_size_rank.to(sizes.device)[size_ranks]
