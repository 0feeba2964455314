import pytest

from nightshelf.jobs.holdout import split_events
from nightshelf.schemas.tables import Cutoff
from tests.support.event_frames import CUTOFF_TIME, create_event_frame


def collect_split(events):
    """Return the first cutoff of each (user, item) pair, and the split methods."""
    split, methods = split_events(events, CUTOFF_TIME, holdout_days=14, seed=0)
    return {(row.user_id, row.item_id): row.first_cutoff for row in split.collect()}, methods


def test_split_events_holds_out_the_last_days_of_a_large_log(spark):
    ages = [1, 20, *range(30, 40)]
    rows = [(f"u{user}", f"i{age}", age) for user in range(200) for age in ages]
    cutoffs, methods = collect_split(create_event_frame(spark, rows))
    assert methods == {"holdout": "last_days", "validation": "last_days"}
    assert cutoffs["u0", "i1"] == Cutoff.ALL
    assert cutoffs["u0", "i20"] == Cutoff.BEFORE_HOLDOUT
    assert cutoffs["u0", "i30"] == Cutoff.BEFORE_VALIDATION


def test_split_events_holds_out_whole_last_baskets_of_a_small_log(spark):
    last_basket = [("a", item, 1) for item in "vwxyz"]
    cutoffs, methods = collect_split(
        create_event_frame(spark, [("a", "m", 9), ("a", "n", 5), *last_basket, ("b", "v", 1)])
    )
    assert methods == {"holdout": "last_basket", "validation": "last_basket"}
    assert cutoffs == {
        ("a", "m"): Cutoff.BEFORE_VALIDATION,
        ("b", "v"): Cutoff.BEFORE_VALIDATION,
        ("a", "n"): Cutoff.BEFORE_HOLDOUT,
        **{("a", item): Cutoff.ALL for item in "vwxyz"},
    }


def test_split_events_hashes_a_log_without_times_independently_of_the_partitioning(spark):
    events = create_event_frame(spark, [(f"u{user}", f"i{item}", None) for user in range(40) for item in range(25)])
    cutoffs, methods = collect_split(events.repartition(1))
    repartitioned_cutoffs, _ = collect_split(events.repartition(3))
    assert methods == {"holdout": "hash", "validation": "hash"}
    assert repartitioned_cutoffs == cutoffs
    assert list(cutoffs.values()).count(Cutoff.ALL) == pytest.approx(100, abs=30)
