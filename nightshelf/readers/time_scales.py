"""Estimates the length of the hold-out and the half-life of the trend from how fast a log's items change."""

import datetime as dt
from dataclasses import dataclass
from typing import Any

import duckdb
import numpy as np
from numpy.typing import NDArray

from nightshelf.readers.event_types import build_roles_sql
from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole
from nightshelf.schemas.log_summary import MAX_HOLDOUT_FRACTION, MIN_HOLDOUT_USER_COUNT, LogSummary, TimeScales
from nightshelf.schemas.settings import Settings

# Both are in order of preference.
_HOLDOUT_DAYS = (14, 7, 4, 2, 1, 28, 56)
_HALF_LIFE_DAYS = (7, 14, 4, 28, 2, 56, 1, 112, 0.5, 0.25, 0.125)
# Of the items' event counts in consecutive periods. Shops have 0.4 to 1 over 14 days, and news under 0.1 over one.
_MIN_POPULARITY_COSINE = 0.25
_HALF_LIFE_TOLERANCE = 0.97  # of the best half-life's score
_BACKTEST_PERIOD_COUNT = 4
_BACKTEST_LIST_LENGTH = 20
_SAMPLE_EVENT_COUNT = 1_000_000
_SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class _EventSample:
    """All events of one user in `user_sampling_divisor`, with an entry in each array."""

    user_sampling_divisor: int
    users: NDArray[np.int64]  # dense indices
    items: NDArray[np.int64]  # dense indices
    age_days: NDArray[np.float64]  # at the run's cutoff
    user_age_days: NDArray[np.float64]  # of the user's first event
    # The age of the pair's first consumed event, or -1 if there is none or repeats are on.
    consumed_age_days: NDArray[np.float64]
    is_target: NDArray[np.bool_]

    def select_period(self, day_count: float, index: int) -> NDArray[np.bool_]:
        """Return the mask of the events in one period of `day_count` days. The index 0 is the newest."""
        return (self.age_days > index * day_count) & (self.age_days <= (index + 1) * day_count)

    def count_by_item(self, mask: NDArray[np.bool_], weights: Any = None) -> NDArray[np.float64]:
        return np.bincount(self.items[mask], weights, self.items.max() + 1).astype(float)


def estimate_time_scales(
    db: duckdb.DuckDBPyConnection, summary: LogSummary, date: dt.date, settings: Settings
) -> TimeScales:
    """Return the time scales of `classified_events`. They are the defaults if no temporal hold-out is possible.

    A number in `settings.tables` replaces the estimate.
    """
    tables = settings.tables
    scales = TimeScales().with_overrides(tables.holdout_days, tables.trend_half_life_days)
    if summary.last_event is None or "auto" not in (tables.holdout_days, tables.trend_half_life_days):
        return scales
    sample = _load_sample(db, summary, date, settings)
    lengths = _HOLDOUT_DAYS if tables.holdout_days == "auto" else (tables.holdout_days,)
    usable_lengths = [days for days in lengths if _has_enough_data(sample, days)]
    if not usable_lengths:
        return scales
    stable_lengths = (
        days for days in usable_lengths if _compute_popularity_cosine(sample, days) >= _MIN_POPULARITY_COSINE
    )
    holdout_days = next(stable_lengths, min(usable_lengths))
    estimate = TimeScales(holdout_days=holdout_days, trend_half_life_days=_select_half_life(sample, holdout_days))
    return estimate.with_overrides(tables.holdout_days, tables.trend_half_life_days)


def _load_sample(
    db: duckdb.DuckDBPyConnection, summary: LogSummary, date: dt.date, settings: Settings
) -> _EventSample:
    user_sampling_divisor = 1 + summary.rows_kept // _SAMPLE_EVENT_COUNT
    roles_sql, parameters = build_roles_sql(summary.type_roles)
    # An item counts once per user and day, so that a crawler or a reloaded page doesn't set the trend.
    columns = db.execute(
        f"""
        SELECT user, item, max(age) AS age, bit_or(roles) AS roles FROM (
            SELECT hash(user_id) AS user, hash(item_id) AS item,
                coalesce({roles_sql}, {DEFAULT_ROLES.value}) AS roles,
                ($cutoff - epoch(event_time)) / {_SECONDS_PER_DAY} AS age
            FROM classified_events WHERE reason IS NULL AND hash(user_id) % $divisor::UBIGINT = 0
        ) GROUP BY user, item, ceil(age)
        """,
        parameters | {"cutoff": settings.get_cutoff_time(date).timestamp(), "divisor": user_sampling_divisor},
    ).fetchnumpy()
    users, items = (np.unique(np.asarray(columns[name]), return_inverse=True)[1] for name in ("user", "item"))
    pairs = np.unique((users << 32) + items, return_inverse=True)[1]
    age_days = np.asarray(columns["age"], float)
    roles = np.asarray(columns["roles"])
    is_excluding = (roles & EventRole.CONSUMED.value > 0) & (not settings.repeats)
    return _EventSample(
        user_sampling_divisor=user_sampling_divisor,
        users=users,
        items=items,
        age_days=age_days,
        user_age_days=_compute_group_maxima(users, age_days),
        consumed_age_days=_compute_group_maxima(pairs, np.where(is_excluding, age_days, -1)),
        is_target=roles & EventRole.TARGET.value > 0,
    )


def _compute_group_maxima(groups: NDArray[np.int64], values: NDArray[np.float64]) -> NDArray[np.float64]:
    maxima = np.full(len(groups), -1.0)
    np.maximum.at(maxima, groups, values)
    maxima_by_entry: NDArray[np.float64] = maxima[groups]
    return maxima_by_entry


def _has_enough_data(sample: _EventSample, day_count: int) -> bool:
    """Apply the split's conditions to the hold-out and to the validation period."""
    for index in (0, 1):
        start_age = (index + 1) * day_count
        is_in_period = sample.select_period(day_count, index)
        if is_in_period.sum() > MAX_HOLDOUT_FRACTION * (sample.age_days > index * day_count).sum():
            return False
        is_evaluated = (
            sample.is_target & (sample.user_age_days > start_age) & (sample.consumed_age_days <= start_age)
        )
        if (
            sample.user_sampling_divisor * len(np.unique(sample.users[is_in_period & is_evaluated]))
            < MIN_HOLDOUT_USER_COUNT
        ):
            return False
    return True


def _compute_popularity_cosine(sample: _EventSample, day_count: int) -> float:
    """Compare the items' counts in the two periods before the hold-out. `n (n - 1)` removes the sampling noise."""
    newer, older = (sample.count_by_item(sample.select_period(day_count, index)) for index in (1, 2))
    norm_product = np.sqrt(newer @ (newer - 1) * (older @ (older - 1)))
    return float(newer @ older / norm_product) if norm_product else 1


def _select_half_life(sample: _EventSample, holdout_days: int) -> float:
    """Return the preferred half-life among those whose trends best predict the periods before the hold-out."""
    discounts = 1 / np.log2(np.arange(2, _BACKTEST_LIST_LENGTH + 2))
    scores = dict.fromkeys(_HALF_LIFE_DAYS, 0.0)
    for index in range(1, _BACKTEST_PERIOD_COUNT + 1):
        counts = sample.count_by_item(sample.select_period(holdout_days, index))
        start_age = (index + 1) * holdout_days
        is_earlier = sample.age_days > start_age
        relative_ages = (sample.age_days[is_earlier] - start_age).astype(np.float32)
        for half_life in scores if is_earlier.any() else ():
            trend = sample.count_by_item(is_earlier, np.exp2(-np.minimum(relative_ages / half_life, 100)))
            best_items = np.argsort(-trend, kind="stable")[:_BACKTEST_LIST_LENGTH]
            scores[half_life] += counts[best_items] @ discounts[: len(best_items)] / max(1, counts.sum())
    return next(
        half_life for half_life, score in scores.items() if score >= _HALF_LIFE_TOLERANCE * max(scores.values())
    )
