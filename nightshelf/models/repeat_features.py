"""Score features for the items of a user's history. They apply with repeats, or if the log has views."""

from collections.abc import Callable

import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset

_RECENCY_HALF_LIFE_DAYS = 60

# Maps indices of entries of `dataset.by_user` to a value for each.
type EntryFeature = Callable[[InteractionDataset, Tensor], Tensor]


def get_basket_counts(dataset: InteractionDataset, entries: Tensor) -> Tensor:
    """Return the number of baskets that contained the pair, for each of the `entries` of `dataset.by_user`."""
    assert dataset.by_user.counts is not None
    return dataset.by_user.counts[entries]


# By the config field that holds each feature's weight.
REPEAT_FEATURES: dict[str, EntryFeature] = {
    "had_weight": lambda dataset, entries: dataset.trend.new_ones(entries.shape),
    "often_weight": lambda dataset, entries: get_basket_counts(dataset, entries).log(),
    "lately_weight": lambda dataset, entries: 0.5 ** (dataset.entry_age_days[entries] / _RECENCY_HALF_LIFE_DAYS),
    "loyalty_weight": lambda dataset, entries: dataset.mean_basket_counts[
        dataset.by_user.column_indices[entries]
    ].log(),
}


def compute_pair_feature(
    feature: EntryFeature, dataset: InteractionDataset, users: Tensor, candidates: Tensor
) -> Tensor:
    """Return [B, C]: the value of `feature` for each pair that is in `dataset`, and 0 for the others.

    Args:
        users: User indices [B].
        candidates: Item indices [B, C], or distinct item indices [1, C] if all users share them.
    """
    if len(candidates) > 1 or len(users) == 1:
        entries, is_found = dataset.by_user.find_entries(users[:, None], candidates)
        return feature(dataset, entries) * is_found
    # A history is short compared with a chunk of the catalogue, so scatter its entries instead of searching.
    # An extra last column receives the items outside the chunk.
    candidate_count = candidates.shape[1]
    histories = dataset.by_user.get_histories(users)
    column_by_item = users.new_full(dataset.trend.shape, candidate_count)
    column_by_item[candidates[0]] = torch.arange(candidate_count, device=users.device)
    values = dataset.trend.new_zeros(len(users), candidate_count + 1)
    values[histories.batch_indices, column_by_item[histories.column_indices]] = feature(
        dataset, histories.entry_indices
    )
    return values[:, :candidate_count]


def is_repeat(dataset: InteractionDataset, users: Tensor, candidates: Tensor) -> Tensor:
    """Return [B, C]: whether the item is in the user's history. All are false if no such item may be listed."""
    if not dataset.has_basket_counts:
        return users.new_zeros(len(users), candidates.shape[1], dtype=torch.bool)
    return compute_pair_feature(REPEAT_FEATURES["had_weight"], dataset, users, candidates) > 0
