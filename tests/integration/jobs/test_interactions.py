import datetime as dt

import pytest
from pyspark.sql import functions as F
from pyspark.sql.pandas.types import from_arrow_schema

from nightshelf.jobs import interactions
from nightshelf.schemas.tables import BY_USER, Cutoff
from tests.support.event_frames import CUTOFF_TIME, create_event_frame


def create_split_events(spark, rows):
    """Return events whose last 10 days are the hold-out."""
    is_held_out = F.col("time") > CUTOFF_TIME - dt.timedelta(10)
    first_cutoff = F.when(is_held_out, int(Cutoff.ALL)).otherwise(int(Cutoff.BEFORE_VALIDATION))
    return create_event_frame(spark, rows).withColumn("first_cutoff", first_cutoff)


def build_indexed_pairs(pairs):
    users = interactions.build_vocabulary(pairs, "user")
    items = interactions.build_vocabulary(pairs, "item")
    return interactions.index_pairs(pairs, users, items)


@pytest.fixture(scope="module")
def pairs(spark):
    training_rows = [("b", "y", 21), ("b", "x", 14), ("b", "x", 14), ("c", "z", 14)]
    holdout_rows = [("b", "z", 0), ("b", "y", 0), ("b", "a", 0), ("a", "x", 7)]
    return interactions.aggregate_pairs(create_split_events(spark, training_rows + holdout_rows)).localCheckpoint()


@pytest.fixture(scope="module")
def indexed_pairs(pairs):
    return build_indexed_pairs(pairs).localCheckpoint()


@pytest.fixture(scope="module")
def repeated_pairs(spark):
    rows = [("a", "x", 30), ("a", "x", 30), ("a", "x", 20), ("a", "y", 20), ("a", "x", 1)]
    return interactions.aggregate_pairs(create_split_events(spark, rows), repeats=True).localCheckpoint()


def test_aggregate_pairs_counts_a_duplicated_row_once(repeated_pairs):
    counts = {row.item_id: [row.counts_1, row.counts_2] for row in repeated_pairs.collect()}
    assert counts == {"x": [2, 3], "y": [1, 1]}


def test_build_vocabulary_only_appends_ids_at_a_later_cutoff(pairs):
    vocabulary = interactions.build_vocabulary(pairs, "user")
    users = interactions.build_users_table(vocabulary, [Cutoff.BEFORE_HOLDOUT, Cutoff.ALL])
    assert sorted(map(tuple, users.collect())) == [(1, 0, "b"), (1, 1, "c"), (2, 0, "b"), (2, 1, "c"), (2, 2, "a")]


def test_build_targets_table_selects_new_pairs_of_known_users_and_items(indexed_pairs):
    targets = interactions.build_targets_table(indexed_pairs).collect()
    assert [row.asDict() for row in targets] == [{"cut": Cutoff.BEFORE_HOLDOUT, "user_index": 0, "item_index": 2}]


def test_build_targets_table_selects_a_repeated_pair(repeated_pairs):
    targets = interactions.build_targets_table(build_indexed_pairs(repeated_pairs)).collect()
    assert [row.asDict() for row in targets] == [{"cut": Cutoff.BEFORE_HOLDOUT, "user_index": 0, "item_index": 0}]


@pytest.mark.parametrize("partition_count", [1, 5])
def test_matrix_kernel_lists_the_entries_before_the_cutoff_in_time_order(indexed_pairs, partition_count):
    kernel = interactions.MatrixKernel(BY_USER, [Cutoff.BEFORE_HOLDOUT])
    entries = kernel.partition_entries(indexed_pairs, partition_count, user_count=3, seed=0)
    rows = entries.mapInArrow(kernel, from_arrow_schema(BY_USER.schema)).collect()
    assert {row.user_index: row.item_indices for row in rows} == {0: [1, 0], 1: [2]}
    assert max(time for row in rows for time in row.times) == (CUTOFF_TIME - dt.timedelta(14)).timestamp() * 1e6


def test_build_items_table_counts_each_users_last_event_once_in_the_trend(pairs):
    vocabulary = interactions.build_vocabulary(pairs, "item")
    items = interactions.build_items_table(pairs, vocabulary, [Cutoff.ALL], half_life_days=7).collect()
    assert {row.item_id: row.trend for row in items} == {"x": 0.25 + 0.5, "y": 1, "z": 1 + 0.25, "a": 1}
