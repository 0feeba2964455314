"""Splits a dataset into past states, each with the targets that followed it. The ranker trains on them."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from nightshelf.models.dataset import MICROSECONDS_PER_DAY, InteractionDataset
from nightshelf.models.matrix import InteractionMatrix, decode_pairs, encode_pairs
from nightshelf.schemas.event_roles import SESSION_HOURS, EventRole

_MAX_WINDOW_FRACTION = 0.2  # of the events, in the newest temporal window
_MIN_HISTORY_FRACTION = 0.25  # of the events, before the oldest temporal window
_MIN_WINDOW_USER_COUNT = 50
_MAX_BASKET_WINDOW_COUNT = 2
_RANDOM_WINDOW_FRACTION = 0.1


@dataclass(frozen=True)
class LabelWindow:
    """A dataset, and the distinct pairs of its users and items that its lists should have held."""

    dataset: InteractionDataset
    users: Tensor  # [pairs]
    items: Tensor  # [pairs]


def iterate_label_windows(dataset: InteractionDataset, max_count: int) -> Iterator[LabelWindow]:
    """Yield up to `max_count` windows, newest first, by the first method that gives enough users a target.

    The methods are those of the hold-out: periods of `dataset.horizon_days`, each user's last baskets, or random
    pairs. The last uses torch's global random generator.
    """
    for iterate_windows in (_iterate_periods, _iterate_last_baskets):
        windows = iterate_windows(dataset, max_count)
        newest = next(windows, None)
        if newest and len(newest.users.unique()) >= _MIN_WINDOW_USER_COUNT:
            yield newest
            yield from windows
            return
    events = dataset.event_history
    pair_keys, pair_indices = encode_pairs(events.get_row_indices(), events.column_indices).unique(
        return_inverse=True
    )
    is_label = (torch.rand(len(pair_keys)) < _RANDOM_WINDOW_FRACTION).to(dataset.device)[pair_indices]
    if not is_label.all():
        yield _create_window(dataset, events.filter_entries(~is_label), is_label)


def _iterate_periods(dataset: InteractionDataset, max_count: int) -> Iterator[LabelWindow]:
    events = dataset.event_history
    period = int(dataset.horizon_days * MICROSECONDS_PER_DAY)
    for index in range(max_count):
        end_time = dataset.last_event_time - index * period
        is_history = events.times <= end_time - period
        if is_history.float().mean() < (_MIN_HISTORY_FRACTION if index else 1 - _MAX_WINDOW_FRACTION):
            return
        history = events.filter_entries(is_history).without_returns_after(end_time - period)
        yield _create_window(dataset, history, ~is_history & (events.times <= end_time))


def _iterate_last_baskets(dataset: InteractionDataset, max_count: int) -> Iterator[LabelWindow]:
    events = dataset.event_history
    rows = events.get_row_indices()
    is_history = torch.ones_like(rows, dtype=torch.bool)
    is_target = events.has_role(EventRole.TARGET)
    session_times = torch.where(is_target, events.times, events.times + SESSION_HOURS * MICROSECONDS_PER_DAY // 24)
    for _ in range(min(max_count, _MAX_BASKET_WINDOW_COUNT)):
        # A user with no target keeps the largest time, and so has no label.
        last_times = rows.new_full(events.lengths.shape, torch.iinfo(torch.int64).max)
        is_history_target = is_history & is_target
        last_times.scatter_reduce_(
            0, rows[is_history_target], events.times[is_history_target], "amax", include_self=False
        )
        is_earlier = session_times < last_times[rows]
        has_earlier_event = rows[is_history & is_earlier].bincount(minlength=len(last_times)) > 0
        is_label = is_history & ~is_earlier & has_earlier_event[rows]
        is_history = is_history & ~is_label
        history = events.without_returns_after(last_times[rows] - 1).filter_entries(is_history)
        yield _create_window(dataset, history, is_label)


def _create_window(dataset: InteractionDataset, history: InteractionMatrix, is_label: Tensor) -> LabelWindow:
    """Pair `history` with the targets among the entries of `dataset.event_history` that `is_label` selects."""
    events = dataset.event_history
    history_dataset = dataset.with_events(history)
    is_target = is_label & events.has_role(EventRole.TARGET) & ~events.is_returned
    users, items = decode_pairs(
        encode_pairs(events.get_row_indices()[is_target], events.column_indices[is_target]).unique()
    )
    is_listable = (history_dataset.by_user.lengths[users] > 0) & (history_dataset.popularity[items] > 0)
    if len(history_dataset.excluded.column_indices):
        is_listable &= ~history_dataset.excluded.find_entries(users, items)[1]
    return LabelWindow(history_dataset, users[is_listable], items[is_listable])
