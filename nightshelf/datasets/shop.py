"""Generates a synthetic shop's event log, with user preferences, seasonal trends, baskets and a long tail."""

import datetime as dt

import numpy as np
import pyarrow as pa

_CATEGORIES = ("bakery", "garden", "kitchen", "toys", "books", "music", "sport", "crafts", "pets", "travel")
_DAY_COUNT = 120
_SECONDS_PER_DAY = 86_400
_SEASONAL_ITEM_FRACTION = 0.2
_SEASONAL_BOOST = 6
_SEASON_WIDTH_DAYS = 12
_COMPLEMENT_PROBABILITY = 0.35
_RETURN_FRACTION = 0.02


def generate_shop(date: dt.date, user_count: int = 600, item_count: int = 300, seed: int = 0) -> pa.Table:
    """Generate order lines for the 120 days before `date`.

    Returns:
        The columns user_id, item_id, timestamp and weight, in time order. A return has a negative weight.
    """
    generator = np.random.default_rng(seed)
    items = np.arange(item_count)
    category_count = len(_CATEGORIES)
    item_categories = items % category_count
    popularity = generator.permutation(1 / np.arange(3, item_count + 3) ** 0.8)
    # Consecutive items of a category are complements, which are often bought together.
    is_first_of_pair = items // category_count % 2 == 0
    complements = np.where(is_first_of_pair, items + category_count, items - category_count) % item_count
    peak_days = generator.uniform(0, _DAY_COUNT + 14, item_count)
    peak_boosts = np.where(generator.random(item_count) < _SEASONAL_ITEM_FRACTION, _SEASONAL_BOOST, 0)
    preferences = generator.dirichlet(np.full(category_count, 0.12), user_count) + 0.005
    basket_counts = np.ceil(generator.lognormal(1.5, 0.7, user_count)).astype(int)

    lines = []
    for user, basket_count in enumerate(basket_counts):
        for second in generator.integers(_DAY_COUNT * _SECONDS_PER_DAY, size=basket_count):
            days_from_peak = second / _SECONDS_PER_DAY - peak_days
            seasonality = 1 + peak_boosts * np.exp(-((days_from_peak / _SEASON_WIDTH_DAYS) ** 2))
            item_weights = preferences[user, item_categories] * popularity * seasonality
            sample_size = min(item_count, 1 + generator.poisson(1.8))
            sampled = generator.choice(item_count, sample_size, replace=False, p=item_weights / item_weights.sum())
            adds_complement = generator.random(len(sampled)) < _COMPLEMENT_PROBABILITY
            basket = np.union1d(sampled, complements[sampled[adds_complement]])
            lines += [(second, user, item) for item in basket]

    line_seconds, line_users, line_items = np.array(sorted(lines)).T
    is_return = generator.random(len(lines)) < _RETURN_FRACTION
    quantities = 1 + generator.poisson(0.6, len(lines))
    start_time = np.datetime64(date - dt.timedelta(days=_DAY_COUNT), "s")
    item_ids = [f"{_CATEGORIES[item_categories[item]]}-{item // category_count + 1:02}" for item in items]
    return pa.table(
        {
            "user_id": [f"c{user + 1:04}" for user in line_users],
            "item_id": [item_ids[item] for item in line_items],
            "timestamp": start_time + line_seconds.astype("timedelta64[s]"),
            "weight": np.where(is_return, -1, quantities),
        }
    )
