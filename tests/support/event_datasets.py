"""Builds datasets from events with roles, returns and real times, without Spark."""

from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import torch

from nightshelf.models.dataset import MICROSECONDS_PER_DAY, InteractionDataset
from nightshelf.models.matrix import NEVER_RETURNED, InteractionMatrix
from nightshelf.schemas.event_roles import DEFAULT_ROLES
from nightshelf.storage.item_content import build_item_content

VIEW = 0
PURCHASE = int(DEFAULT_ROLES)


class Event(NamedTuple):
    user: int
    item: int
    day: float
    roles: int = PURCHASE
    return_day: float | None = None


def build_event_dataset(events, user_count, item_count, repeats=False, **fields):
    """Return the dataset of `events`. `fields` replace those of the result, such as `horizon_days`."""
    return_times = [
        NEVER_RETURNED if event.return_day is None else int(event.return_day * MICROSECONDS_PER_DAY)
        for event in events
    ]
    matrix = InteractionMatrix.from_entries(
        user_count,
        torch.tensor([event.user for event in events]),
        torch.tensor([event.item for event in events]),
        torch.tensor([int(event.day * MICROSECONDS_PER_DAY) for event in events]),
        roles=torch.tensor([event.roles for event in events], dtype=torch.int8),
        return_times=torch.tensor(return_times),
    )
    template = InteractionDataset(
        [f"u{user}" for user in range(user_count)],
        [f"i{item}" for item in range(item_count)],
        by_user=replace(matrix, counts=torch.ones(len(events))),
        by_item=matrix,
        trend=torch.zeros(item_count),
        repeats=repeats,
        **fields,
    )
    return template.with_events(matrix)


def build_content(titles, attributes=None, prices=None):
    missing = [None] * len(titles)
    return build_item_content(
        pa.chunked_array([titles], pa.string()),
        pa.chunked_array([attributes or missing], pa.list_(pa.string())),
        pa.chunked_array([prices or missing], pa.float64()),
    )
