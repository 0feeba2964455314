"""Small datasets with known answers, built in memory without Spark."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from nightshelf.evaluation.metrics import Targets
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import InteractionMatrix
from nightshelf.training.examples import Examples, ExampleSource, TrainingData

_TREND_HALF_LIFE = 4  # in baskets
_CLUSTER_COUNT = 4
_CLUSTERED_USER_COUNT = 96
_ITEMS_PER_CLUSTER = 12
_HISTORY_LENGTH = 8


def build_dataset(
    histories: Sequence[Sequence[int | tuple[int, ...]]],
    item_count: int,
    user_ids: Sequence[str] | None = None,
    item_ids: Sequence[str] | None = None,
) -> InteractionDataset:
    """Build a dataset from each user's history.

    Args:
        histories: Each user's item indices, oldest first. A tuple in a history is a basket.
        item_count: The size of the catalogue.
        user_ids: By default "u0", "u1" and so on.
        item_ids: By default "i0", "i1" and so on.
    """
    entries = [
        (user, item, time)
        for user, history in enumerate(histories)
        for time, basket in enumerate(history, start=1)
        for item in (basket if isinstance(basket, tuple) else (basket,))
    ]
    users, items, times = torch.tensor(entries, dtype=torch.long).view(-1, 3).T
    trend = torch.zeros(item_count)
    if entries:
        trend.index_add_(0, items, 0.5 ** ((times.max() - times) / _TREND_HALF_LIFE))
    return InteractionDataset(
        user_ids or [f"u{user}" for user in range(len(histories))],
        item_ids or [f"i{item}" for item in range(item_count)],
        InteractionMatrix.from_entries(len(histories), users, items, times),
        InteractionMatrix.from_entries(item_count, items, users, times),
        trend,
    )


def build_training_data(dataset: InteractionDataset, negative_count: int = 16) -> TrainingData:
    """Add sampled pairs and triples to `dataset`, with `negative_count` unseen items for each interaction."""
    users = dataset.by_user.get_row_indices()
    items = dataset.by_user.column_indices
    is_unseen = torch.ones(len(dataset.user_ids), len(dataset.item_ids))
    is_unseen[users, items] = 0

    def sample_pairs(epoch: int) -> Examples:
        generator = torch.Generator().manual_seed(epoch)
        negatives = is_unseen[users].multinomial(negative_count, replacement=True, generator=generator)
        return Examples(users, torch.cat([items[:, None], negatives], dim=1))

    def sample_triples(epoch: int) -> Examples:
        generator = torch.Generator().manual_seed(epoch)
        pair_items = sample_pairs(epoch).items
        partners = torch.randint(len(dataset.item_ids), pair_items.shape, generator=generator)
        partners[:, :1] = (1 - is_unseen)[users].multinomial(1, generator=generator)
        return Examples(users, pair_items, partners)

    return TrainingData(
        dataset, ExampleSource.from_function(sample_pairs), ExampleSource.from_function(sample_triples)
    )


class ClusteredData(NamedTuple):
    """A dataset, and the held-out items of two disjoint halves of its users."""

    dataset: InteractionDataset
    validation_targets: Targets
    test_targets: Targets


def build_clustered_data() -> ClusteredData:
    """Build 4 clusters of users and items. Each user has 8 of their cluster's 12 items, and 4 as targets."""
    generator = np.random.default_rng(0)
    item_orders = [
        (user % _CLUSTER_COUNT + _CLUSTER_COUNT * generator.permutation(_ITEMS_PER_CLUSTER)).tolist()
        for user in range(_CLUSTERED_USER_COUNT)
    ]
    dataset = build_dataset([order[:_HISTORY_LENGTH] for order in item_orders], _CLUSTER_COUNT * _ITEMS_PER_CLUSTER)
    target_pairs = [(user, item) for user, order in enumerate(item_orders) for item in order[_HISTORY_LENGTH:]]
    validation_pairs, test_pairs = torch.tensor(target_pairs).chunk(2)
    return ClusteredData(dataset, Targets(*validation_pairs.T.contiguous()), Targets(*test_pairs.T.contiguous()))
