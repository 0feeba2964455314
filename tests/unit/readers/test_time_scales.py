import datetime as dt

import numpy as np
import pandas as pd
import pytest

from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.settings import Settings

DATE = dt.date(2011, 6, 1)


@pytest.fixture
def estimate_scales(tmp_path):
    def estimate_scales(day_count, events_per_day, user_count, item_lifetime_days=None, **tables):
        """Users are random. Items are too, or else each is in demand for about `item_lifetime_days`."""
        generator = np.random.default_rng(0)
        event_count = int(day_count * events_per_day)
        age_days = generator.uniform(0, day_count, event_count)
        items = generator.zipf(1.3, event_count) % 500
        if item_lifetime_days:
            release_age_days = age_days + generator.exponential(item_lifetime_days, event_count)
            items = (release_age_days * 30 / item_lifetime_days).astype(int)
        log = {
            "user_id": [f"u{user}" for user in generator.integers(user_count, size=event_count)],
            "item_id": [f"i{item}" for item in items],
            "timestamp": pd.Timestamp(DATE) - pd.to_timedelta(age_days, unit="D").ceil("s"),
        }
        pd.DataFrame(log).to_parquet(tmp_path / "log.parquet")
        return profile_log(Settings(events=str(tmp_path / "log.parquet"), tables=tables), DATE).summary.time_scales

    return estimate_scales


def test_time_scales_of_a_steady_shop_are_the_defaults(estimate_scales):
    assert estimate_scales(200, 60, 1000) == TimeScales()


def test_time_scales_of_a_news_site_are_a_day_and_hours(estimate_scales):
    scales = estimate_scales(30, 1000, 1000, item_lifetime_days=0.3)
    assert scales.holdout_days == 1
    assert scales.trend_half_life_days <= 0.5


def test_time_scales_shorten_the_holdout_of_a_young_log(estimate_scales):
    assert estimate_scales(50, 200, 1000).holdout_days == 7


def test_time_scales_lengthen_the_holdout_until_it_has_enough_users(estimate_scales):
    assert estimate_scales(500, 14, 1000).holdout_days == 28


def test_time_scales_of_a_tiny_log_are_the_defaults(estimate_scales):
    assert estimate_scales(30, 5, 20, item_lifetime_days=0.3) == TimeScales()


def test_time_scales_keep_a_number_from_the_settings(estimate_scales):
    scales = estimate_scales(30, 1000, 1000, item_lifetime_days=0.3, trend_half_life_days=3)
    assert scales == TimeScales(holdout_days=1, trend_half_life_days=3)
