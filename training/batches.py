"""Splits an epoch's examples into batches, with shared negatives and logit corrections."""

import math
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.network import Batch
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training import distributed
from nightshelf.training.examples import Examples
from nightshelf.training.sampling import (
    compute_inclusion_probabilities,
    sample_with_replacement,
    sample_without_replacement,
)

# A small log gets smaller batches, because an epoch with fewer steps learns too little.
_MIN_STEPS_PER_EPOCH = 16
# The factor by which `max_steps` may enlarge a batch. Without this limit, memory would grow with the log.
_MAX_BATCH_GROWTH = 8
# Shared negatives are compared with this many of a user's newest items, which bounds the cost of a long history.
_MAX_SEEN_ITEMS = 512


@dataclass(frozen=True)
class StepInputs:
    """A batch, and the values that the loss needs in addition to its logits.

    Attributes:
        positive_count: The number of leading logit columns that are positives.
        logit_offsets: [B, C + S], added to the logits: sampling corrections, item trends, and -inf for false
            negatives.
        signs: [B, 1] if each row is a single sample: 1 for a positive and -1 for a negative.
    """

    batch: Batch
    positive_count: int
    logit_offsets: Tensor
    signs: Tensor | None = None


class BatchSequence(Protocol):
    """The batches of one pass over some examples.

    Attributes:
        has_static_shapes: Whether all steps have the same tensor shapes and never synchronize with the device,
            so that a CUDA graph can replay them.
        example_count: The number of examples in the pass, over all ranks.
    """

    has_static_shapes: bool
    example_count: int

    def __len__(self) -> int:
        """Return the number of steps."""

    def get_step_inputs(self, step_index: Tensor) -> StepInputs:
        """Return the inputs of a step. `step_index` is zero-based, has shape [1] and stays on the device."""


class ShuffledBatches:
    """Randomly ordered batches, stored on the device as [steps, B, ...]. Uses torch's global random generator.

    Args:
        padded: Whether to pad the histories, so that all steps have the same shapes.
    """

    def __init__(
        self, dataset: InteractionDataset, examples: Examples, config: TrainingConfig, padded: bool = False
    ) -> None:
        device = dataset.device
        users, targets = examples.get_interactions(device)
        global_rows = select_example_rows(dataset, examples, config)
        rows = distributed.get_local_shard(global_rows)

        def gather_rows(table: Tensor) -> Tensor:
            used_columns = table[:, : examples.positive_count + config.negatives]
            gathered = used_columns.index_select(0, rows.flatten().to(table.device))
            return gathered.to(device).view(*rows.shape, -1)

        self.has_static_shapes = padded
        self.example_count = global_rows.numel()
        self._positive_count = examples.positive_count
        self._masks_only_earlier_items = config.seen == "earlier"
        self._users = users[rows]
        self._items = gather_rows(examples.items)
        self._partners = None if examples.partners is None else gather_rows(examples.partners)
        self._dataset = dataset.with_padding(self._users) if padded else dataset

        # Sampling determines the prior log-odds of a positive. A network that has to learn this constant uses up
        # its ReLUs on it and stalls at popularity. A loss that compares logits is invariant to it.
        item_count = len(dataset.item_ids)
        shared_count = min(config.shared_negatives, item_count)
        prior_log_odds = math.log(examples.positive_count / (config.negatives + shared_count))
        logit_offsets = torch.full((1, item_count), prior_log_odds, device=device)

        self._shared_negatives = None
        if shared_count:
            # Half of the weight is proportional to popularity, and half is uniform.
            target_counts = targets[global_rows.flatten()].bincount(minlength=item_count)
            item_weights = target_counts + global_rows.numel() / item_count
            probabilities = compute_inclusion_probabilities(item_weights, shared_count)
            self._shared_negatives = sample_without_replacement(probabilities, shared_count, len(rows))
            if config.loss == "softmax":
                # The log-Q correction makes the sampled softmax an estimate of the full softmax.
                logit_offsets = -(probabilities + config.negatives / item_count).log().float()[None]

        self._periods = torch.zeros_like(rows)
        if config.detrend:
            # With each period's trend in the logits, the model learns preferences rather than seasonality.
            entries, _ = dataset.by_user.find_entries(users, targets)
            self._periods = dataset.periods.find_indices(dataset.by_user.times[entries[rows]])
            logit_offsets = logit_offsets + dataset.past_trend_log_ratios
        self._logit_offsets = logit_offsets  # [periods, items]

    def __len__(self) -> int:
        return len(self._users)

    def get_step_inputs(self, step_index: Tensor) -> StepInputs:
        """Return the inputs of a step. `step_index` is zero-based and has shape [1]."""

        def select_step(table: Tensor) -> Tensor:
            return table.index_select(0, step_index)[0].long()

        users = select_step(self._users)
        items = select_step(self._items)
        periods = select_step(self._periods)
        partners = None if self._partners is None else select_step(self._partners)
        item_offsets = self._logit_offsets[periods[:, None], items]
        if self._shared_negatives is None:
            return StepInputs(Batch(self._dataset, users, items, partners), self._positive_count, item_offsets)

        shared_negatives = select_step(self._shared_negatives)
        logit_offsets = self._compute_shared_offsets(users, items, periods, shared_negatives)
        logit_offsets[:, : items.shape[1]] = item_offsets
        batch = Batch(self._dataset, users, items, partners, shared_negatives[None])
        return StepInputs(batch, self._positive_count, logit_offsets)

    def _compute_shared_offsets(
        self, users: Tensor, items: Tensor, periods: Tensor, shared_negatives: Tensor
    ) -> Tensor:
        """Return [B, C + S] logit offsets, with -inf for seen items. The caller must fill the first C columns."""
        per_example_item_count = items.shape[1]
        column_count = per_example_item_count + len(shared_negatives)
        # An item that is not a shared negative maps to column 0, which the caller overwrites.
        column_of_item = items.new_zeros(self._logit_offsets.shape[1])
        column_of_item[shared_negatives] = torch.arange(per_example_item_count, column_count, device=items.device)
        period_offsets = functional.pad(
            self._logit_offsets.index_select(1, shared_negatives), (per_example_item_count, 0)
        )
        offsets = period_offsets.index_select(0, periods)

        targets = items[:, 0] if self._masks_only_earlier_items else None
        seen = self._dataset.by_user.get_histories(users, _MAX_SEEN_ITEMS, targets, self._masks_only_earlier_items)
        seen_columns = seen.fill_padding(column_of_item.index_select(0, seen.column_indices), 0)
        seen_cells = seen_columns.add_(seen.batch_indices, alpha=column_count)
        offsets.view(-1).index_fill_(0, seen_cells, -math.inf)
        return offsets.scatter_(1, column_of_item[items[:, :1]], -math.inf)


def select_example_rows(dataset: InteractionDataset, examples: Examples, config: TrainingConfig) -> Tensor:
    """Sample the examples of one pass, weighted by recency and event strength.

    Returns:
        Row indices into `examples`, of shape [steps, B], where B is a multiple of the world size. The first
        rows are repeated to fill the last batch.
    """
    users, targets = examples.get_interactions(dataset.device)
    row_count = min(math.ceil(len(users) * config.epoch_share), config.max_examples or len(users))
    by_user = dataset.by_user
    recency_exponent = config.recency if dataset.has_times else 0.0
    if recency_exponent or by_user.strengths is not None:
        entries, _ = by_user.find_entries(users, targets)
        weights = by_user.compute_row_recency_ranks(users, entries).double() ** -recency_exponent
        if by_user.strengths is not None:
            weights = weights * by_user.strengths[entries]
        rows = sample_with_replacement(weights, row_count)
    else:
        rows = torch.randperm(len(users), device=users.device)[:row_count]

    batch_size = _choose_batch_size(row_count, config)
    padded_row_count = math.ceil(row_count / batch_size) * batch_size
    return rows[torch.arange(padded_row_count, device=rows.device) % row_count].view(-1, batch_size)


def _choose_batch_size(row_count: int, config: TrainingConfig) -> int:
    step_count = max(math.ceil(row_count / config.batch_size), min(row_count, _MIN_STEPS_PER_EPOCH))
    if config.max_steps:
        step_count = min(step_count, max(config.max_steps, math.ceil(step_count / _MAX_BATCH_GROWTH)))
    world_size = distributed.get_world_size()
    return math.ceil(row_count / step_count / world_size) * world_size
