"""The interactions before one cutoff: all the data that a model may use."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nightshelf.models.item_content import ItemContent
from nightshelf.models.matrix import NEVER_RETURNED, InteractionMatrix, decode_pairs, encode_pairs
from nightshelf.models.periods import Periods
from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole

MICROSECONDS_PER_DAY = 86_400_000_000
_PRIOR_USER_COUNT = 5  # the weight of the global mean in an item's mean basket count


def lookup_indices(ids: Sequence[str], vocabulary: Sequence[str]) -> Tensor:
    """Return the index in `vocabulary` of each of `ids`, or -1 for an id that it lacks."""
    index_by_id = {known_id: index for index, known_id in enumerate(vocabulary)}
    return torch.tensor([index_by_id.get(query_id, -1) for query_id in ids], dtype=torch.long)


@dataclass(frozen=True)
class InteractionDataset:
    """The vocabularies, the interaction matrix by user and by item, the events, and the item features.

    The matrices hold the evidence: each pair that has an event which no return cancelled. A row may be empty.
    """

    user_ids: Sequence[str]
    item_ids: Sequence[str]
    by_user: InteractionMatrix
    by_item: InteractionMatrix
    trend: Tensor  # [items] distinct users, each discounted by the age of their last event
    half_life_days: float = 7  # of that discount
    horizon_days: float = 14  # the length of the period that the lists should predict
    events: InteractionMatrix | None = None  # by user, with roles and returns; None if `by_user` stands for them
    repeats: bool | None = None  # the setting; None if it is true exactly where `by_user` has counts
    content: ItemContent | None = None

    @property
    def device(self) -> torch.device:
        return self.trend.device

    @property
    def popularity(self) -> Tensor:
        """[items]: the number of distinct users of each item."""
        return self.by_item.lengths

    @property
    def has_basket_counts(self) -> bool:
        """Whether `by_user.counts` is set, which it is if lists may include items of the user's history."""
        return self.by_user.counts is not None

    @property
    def allows_repeats(self) -> bool:
        """Whether lists may include items that the user has consumed."""
        return self.has_basket_counts if self.repeats is None else self.repeats

    @property
    def event_history(self) -> InteractionMatrix:
        """Each user's events, including those that a return cancelled."""
        return self.by_user if self.events is None else self.events

    @cached_property
    def seen(self) -> InteractionMatrix:
        """By user, the items that they consumed, even if they returned them. An item may occur several times."""
        events = self.event_history
        if events.roles is None and events.return_times is None:
            return self.by_user
        return events.filter_entries(events.has_role(EventRole.CONSUMED))

    @cached_property
    def excluded(self) -> InteractionMatrix:
        """By user, the items that their list must not hold: all seen ones or, with repeats, those they returned."""
        seen = self.seen
        if not self.allows_repeats:
            return seen
        is_excluded = seen.is_returned
        if is_excluded.any():
            keys = encode_pairs(seen.get_row_indices(), seen.column_indices)
            is_excluded = ~torch.isin(keys, keys[~is_excluded])
        return seen.filter_entries(is_excluded)

    @cached_property
    def last_event_time(self) -> int:
        """The time of the newest event, in microseconds; 0 in a log without times."""
        return int(self.by_user.times.max())

    @cached_property
    def has_times(self) -> bool:
        """Whether the log has event times."""
        return bool(self.by_item.times.any())

    @cached_property
    def entry_age_days(self) -> Tensor:
        """[entries]: the age in days of each entry of `by_user`, relative to the newest event."""
        return (self.last_event_time - self.by_user.times) / MICROSECONDS_PER_DAY

    @cached_property
    def mean_basket_counts(self) -> Tensor:
        """[items]: the mean number of baskets per user that contain the item, shrunk towards the global mean."""
        counts = self.by_user.counts
        assert counts is not None
        basket_counts = self.by_user.column_indices.bincount(counts, len(self.item_ids))
        return (basket_counts + _PRIOR_USER_COUNT * counts.mean()) / (self.popularity + _PRIOR_USER_COUNT)

    @cached_property
    def trend_log_ratio(self) -> Tensor:
        """[items]: the log ratio of an item's trend to the trend that its all-time popularity predicts."""
        return self._compute_trend_log_ratio(self.trend)

    @cached_property
    def periods(self) -> Periods:
        """The log's time intervals, with each item's interaction count in each."""
        return Periods.from_matrix(self.by_item)

    @cached_property
    def past_trend_log_ratios(self) -> Tensor:
        """[periods, items]: `trend_log_ratio` for each period, computed from the earlier periods only."""
        ends = self.periods.ends
        half_lives = (ends[:, None] - ends) / (self.half_life_days * MICROSECONDS_PER_DAY)
        discounts = torch.where(half_lives > 0, 0.5**half_lives, 0)
        return self._compute_trend_log_ratio(discounts @ self.periods.counts)

    def break_trend_ties(self, trend: Tensor) -> Tensor:
        """Return `trend` [items] plus each item's fraction of all pairs, which orders the zero trends."""
        return trend + self.popularity / self.popularity.sum()

    def shares_an_item(self, users: Tensor) -> Tensor:
        """Return [B]: whether another user has one of the items of each of `users`."""
        by_item = self.by_item
        histories = self.by_user.get_histories(users)
        user_counts = by_item.lengths[histories.column_indices]
        # An MLflow request's history is not in `by_item`, so an item's only user may be another user.
        first_entries = by_item.offsets[histories.column_indices].clamp(max=len(by_item.column_indices) - 1)
        is_other_user = by_item.column_indices[first_entries] != users[histories.batch_indices]
        is_shared = (user_counts > 1) | ((user_counts == 1) & is_other_user)
        return histories.sum_by_history(is_shared.long()) > 0

    def to(self, device: torch.device) -> Self:
        """Return a copy on `device`."""
        return replace(
            self,
            by_user=self.by_user.to(device),
            by_item=self.by_item.to(device),
            trend=self.trend.to(device),
            events=self.events and self.events.to(device),
            content=self.content and self.content.to(device),
        )

    def with_events(self, events: InteractionMatrix) -> Self:
        """Return the dataset that `events` give, with the same vocabularies and without strengths."""
        evidence = events.filter_entries(~events.is_returned)
        keys, pair_indices, counts = encode_pairs(evidence.get_row_indices(), evidence.column_indices).unique(
            return_inverse=True, return_counts=True
        )
        users, items = decode_pairs(keys)
        times = torch.zeros_like(keys).scatter_reduce_(0, pair_indices, evidence.times, "amax", include_self=False)
        age_days = (times.max() - times if len(times) else times) / MICROSECONDS_PER_DAY
        basket_counts = counts.float() if self.has_basket_counts else None
        return replace(
            self,
            by_user=InteractionMatrix.from_entries(len(self.user_ids), users, items, times, counts=basket_counts),
            by_item=InteractionMatrix.from_entries(len(self.item_ids), items, users, times),
            trend=items.bincount(0.5 ** (age_days / self.half_life_days), len(self.item_ids)).float(),
            events=events,
        )

    def with_padding(self, user_batches: Tensor) -> Self:
        """Return a copy whose histories have the same total size for each batch of `user_batches` [steps, B]."""
        max_entry_count = int(self.by_user.lengths[user_batches].sum(1).max())
        padded_length = math.ceil(max_entry_count / user_batches.shape[1])
        return replace(
            self,
            by_user=self.by_user.with_padding(padded_length),
            by_item=self.by_item.with_padding(len(self.user_ids)),
        )

    def restrict_to(self, user_mask: Tensor, item_mask: Tensor) -> Self:
        """Return a copy with the same indices, whose histories hold only the users and items that are true."""
        if user_mask.all() and item_mask.all():
            return self
        return replace(
            self, by_user=self.by_user.restrict_to(item_mask), by_item=self.by_item.restrict_to(user_mask)
        )

    def with_users(self, user_ids: Iterable[str]) -> Self:
        """Return a copy with the unknown ones of `user_ids` appended, each with an empty history."""
        all_user_ids = list(dict.fromkeys([*self.user_ids, *user_ids]))
        return replace(
            self,
            user_ids=all_user_ids,
            by_user=self.by_user.with_row_count(len(all_user_ids)),
            events=self.events and self.events.with_row_count(len(all_user_ids)),
        )

    def with_items(self, item_ids: Sequence[str], content: ItemContent | None) -> Self:
        """Return a copy with items that have no events appended. Both arguments include the present items."""
        return replace(
            self,
            item_ids=item_ids,
            by_item=self.by_item.with_row_count(len(item_ids)),
            trend=torch.nn.functional.pad(self.trend, (0, len(item_ids) - len(self.item_ids))),
            content=content and content.to(self.device),
        )

    def with_histories(self, histories: Mapping[str, Sequence[str]]) -> Self:
        """Return a copy in which `by_user` and `events` have additional, newest purchases.

        Args:
            histories: Item ids by user id, oldest first. Unknown users are appended; unknown items are ignored.
        """
        user_ids = list(dict.fromkeys([*self.user_ids, *histories]))
        pairs = [
            (user_id, item_id)
            for user_id, item_ids in histories.items()
            for item_id in _keep_last_occurrences(item_ids)
        ]
        users = lookup_indices([user_id for user_id, _ in pairs], user_ids).to(self.device)
        items = lookup_indices([item_id for _, item_id in pairs], self.item_ids).to(self.device)
        is_known = items >= 0
        users = users[is_known]
        items = items[is_known]
        times = self.last_event_time + 1 + torch.arange(len(items), device=self.device)

        by_user = self.by_user
        attributes = {name: values.new_ones(len(items)) for name, values in by_user.entry_attributes.items()}
        if by_user.counts is not None and len(items):
            entries, is_found = by_user.find_entries(users, items)
            attributes["counts"] += by_user.counts[entries].where(is_found, 0)

        keys = encode_pairs(by_user.get_row_indices(), by_user.column_indices)
        by_user = by_user.filter_entries(~torch.isin(keys, encode_pairs(users, items)))
        events = self.events and self.events.append_entries(
            len(user_ids),
            users,
            items,
            times,
            roles=torch.full_like(items, int(DEFAULT_ROLES)),
            return_times=torch.full_like(items, NEVER_RETURNED),
        )
        by_user = by_user.append_entries(len(user_ids), users, items, times, **attributes)
        return replace(self, user_ids=user_ids, by_user=by_user, events=events)

    def _compute_trend_log_ratio(self, trend: Tensor) -> Tensor:
        expected_trend = self.popularity * (trend.sum(-1, keepdim=True) / self.popularity.sum().clamp(min=1))
        return trend.log1p() - expected_trend.log1p()


def _keep_last_occurrences(ids: Sequence[str]) -> list[str]:
    return list(reversed(dict.fromkeys(reversed(ids))))
