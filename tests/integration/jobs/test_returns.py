import datetime as dt

import pytest
from pyspark.sql import functions as F

from nightshelf.jobs import holdout, interactions
from nightshelf.jobs.list_audit import build_history_pairs
from nightshelf.jobs.returns import add_return_times
from nightshelf.schemas.tables import Cutoff
from tests.support.event_datasets import PURCHASE, VIEW
from tests.support.event_frames import CUTOFF_TIME

RETURN = None
# By item: its rows as (kind, quantity), a day apart, and for each event the day of the return that cancels it.
CASES = {
    "full": ([(PURCHASE, 3.0), (RETURN, 3.0)], [1]),
    "partial": ([(PURCHASE, 12.0), (RETURN, 1.0)], [None]),
    "in two parts": ([(PURCHASE, 0.3), (RETURN, 0.1), (RETURN, 0.2)], [2]),
    "without a quantity": ([(PURCHASE, 5.0), (PURCHASE, 2.0), (RETURN, None)], [None, 2]),
    "twice": ([(PURCHASE, None), (PURCHASE, None), (RETURN, None), (RETURN, None)], [3, 2]),
    "bought again": ([(PURCHASE, 1.0), (RETURN, 1.0), (PURCHASE, 1.0)], [1, None]),
    "before the log": ([(RETURN, 1.0), (PURCHASE, 1.0)], [None]),
    "with views": ([(VIEW, None), (PURCHASE, 1.0), (RETURN, 1.0), (VIEW, None)], [2, 2, None]),
    "kept": ([(PURCHASE, 1.0)], [None]),
}
START_TIME = CUTOFF_TIME - dt.timedelta(10)
SCHEMA = "user_id string, item_id string, time timestamp, roles tinyint, quantity double"


@pytest.fixture(scope="module")
def events(spark):
    rows = [
        ("a", item_id, START_TIME + dt.timedelta(day), kind, quantity)
        for item_id, (item_rows, _) in CASES.items()
        for day, (kind, quantity) in enumerate(item_rows)
    ]
    frame = spark.createDataFrame(rows, SCHEMA)
    return add_return_times(frame.where("roles IS NOT NULL"), frame.where("roles IS NULL")).localCheckpoint()


def test_add_return_times_cancels_the_latest_purchases_that_are_returned_in_full(events):
    return_days = {item_id: [] for item_id in CASES}
    for row in events.orderBy("time").collect():
        return_days[row.item_id].append(
            row.return_time and (row.return_time / 1e6 - START_TIME.timestamp()) / 86_400
        )
    assert return_days == {item_id: expected for item_id, (_, expected) in CASES.items()}


def test_build_history_pairs_excludes_returned_items_even_with_repeats(events):
    pairs = build_history_pairs(events, repeats=True).where("excluded").collect()
    assert {row.item_id for row in pairs} == {"full", "in two parts", "twice", "with views"}


def test_split_events_hides_a_return_from_the_cutoffs_before_it(spark):
    ages = [1, 20, *range(30, 40)]
    rows = [
        (f"u{user}", f"i{age}", CUTOFF_TIME - dt.timedelta(age), PURCHASE, 1.0)
        for user in range(200)
        for age in ages
    ]
    return_time = F.when(F.col("item_id") == "i30", F.unix_micros(F.lit(CUTOFF_TIME - dt.timedelta(2))))
    events = spark.createDataFrame(rows, SCHEMA).withColumn("return_time", return_time)
    split, _ = holdout.split_events(events, CUTOFF_TIME, holdout_days=14, seed=0)
    (pair,) = interactions.aggregate_pairs(split).where("user_id = 'u0' AND item_id = 'i30'").collect()
    assert [pair[f"times_{cutoff}"] is not None for cutoff in Cutoff] == [True, True, False]


def test_aggregate_pairs_makes_only_a_first_purchase_a_target(spark):
    rows = [
        ("viewed", VIEW, 1),
        ("viewed", PURCHASE, 2),
        ("bought", PURCHASE, 1),
        ("bought", PURCHASE, 2),
        ("new", VIEW, 2),
    ]
    events = spark.createDataFrame(rows, "item_id string, roles tinyint, first_cutoff int")
    pairs = interactions.aggregate_pairs(events.withColumns({"user_id": F.lit("a"), "time": F.lit(CUTOFF_TIME)}))
    assert [row.item_id for row in pairs.where("is_target_1").collect()] == ["viewed"]
