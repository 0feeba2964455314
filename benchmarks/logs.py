"""Generates event logs of any size, with preference clusters, a long tail and a few crawlers."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import InteractionMatrix
from nightshelf.training.examples import Examples

_CLUSTER_COUNT = 50
_IN_CLUSTER_PROBABILITY = 0.7
_USERS_PER_CRAWLER = 100_000
_DAY_COUNT = 365
_MICROSECONDS_PER_DAY = 86_400_000_000


@dataclass(frozen=True)
class Events:
    """One entry per event."""

    users: NDArray[np.int64]
    items: NDArray[np.int64]
    times: NDArray[np.int64]  # microseconds from the start of a year


def generate_events(event_count: int, user_count: int, item_count: int) -> Events:
    """Generate a reproducible log in which every user has at least one event."""
    generator = np.random.default_rng(0)
    activity = generator.lognormal(0, 1, user_count)
    crawler_count = user_count // _USERS_PER_CRAWLER
    activity[:crawler_count] = activity.sum() * item_count / event_count / 4
    sampled_users = generator.choice(user_count, event_count - user_count, p=activity / activity.sum())
    users = np.concatenate([np.arange(user_count), sampled_users])
    is_crawler = users < crawler_count
    # Crawlers select items uniformly, and other users prefer low indices.
    popularity_ranks = (item_count * generator.random(event_count) ** np.where(is_crawler, 1, 3)).astype(np.int64)
    is_in_cluster = (generator.random(event_count) < _IN_CLUSTER_PROBABILITY) & ~is_crawler
    cluster_items = popularity_ranks // _CLUSTER_COUNT * _CLUSTER_COUNT + users % _CLUSTER_COUNT
    items = np.where(is_in_cluster, cluster_items, popularity_ranks) % item_count
    return Events(users, items, generator.integers(1, _DAY_COUNT * _MICROSECONDS_PER_DAY, event_count))


def build_dataset(events: Events) -> InteractionDataset:
    """Build a dataset from one event of each distinct user-item pair."""
    user_count = int(events.users.max()) + 1
    item_count = int(events.items.max()) + 1
    _, first_events = np.unique(events.users * item_count + events.items, return_index=True)
    users = torch.from_numpy(events.users[first_events])
    items = torch.from_numpy(events.items[first_events])
    times = torch.from_numpy(events.times[first_events])
    by_user = InteractionMatrix.from_entries(user_count, users, items, times)
    by_item = InteractionMatrix.from_entries(item_count, items, users, times)
    user_ids = [str(index) for index in range(user_count)]
    item_ids = [str(index) for index in range(item_count)]
    return InteractionDataset(user_ids, item_ids, by_user, by_item, by_item.lengths.float())


def generate_examples(
    dataset: InteractionDataset, example_count: int, negative_count: int, partner_count: int | None
) -> Examples:
    """Generate examples with realistic shapes for timing. Negatives and partners are arbitrary items.

    Args:
        partner_count: The number of positive triples per example, or None for pairs.
    """
    by_user = dataset.by_user
    entries = torch.randint(len(by_user.column_indices), (example_count,), device=dataset.device)
    users = by_user.get_row_indices()[entries]
    targets = by_user.column_indices[entries, None]

    def sample_items(column_count: int) -> torch.Tensor:
        return torch.randint(len(dataset.item_ids), (example_count, column_count), device=dataset.device)

    if partner_count is None:
        return Examples(users, torch.cat([targets, sample_items(negative_count)], dim=1))
    items = torch.cat([targets.expand(-1, partner_count), sample_items(negative_count)], dim=1)
    return Examples(users, items, sample_items(partner_count + negative_count), partner_count)
