"""Tests `sampling` through the two kernels that use it."""

from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.jobs.negatives import NegativeSampler
from nightshelf.jobs.triples import TripleSampler
from nightshelf.schemas.tables import Cutoff

ITEM_COUNT = 10
ITEM_COUNTS = {Cutoff.ALL: ITEM_COUNT}
HISTORIES = st.lists(st.lists(st.integers(0, ITEM_COUNT - 1), unique=True, min_size=1), min_size=1, max_size=6)
NEGATIVE_SAMPLER = NegativeSampler(ITEM_COUNTS, negative_count=5, draw_count=2, seed=0)
TRIPLE_SAMPLER = TripleSampler(ITEM_COUNTS, partner_count=2, negative_count=3, draw_count=2, seed=0)


def run_sampler(sampler, histories, batch_size=100):
    by_user = pa.table(
        {"cut": [int(Cutoff.ALL)] * len(histories), "user_index": range(len(histories)), "item_indices": histories}
    )
    return [row for batch in sampler(by_user.to_batches(batch_size)) for row in batch.to_pylist()]


def list_usable_interactions(histories):
    """Return the (user, item) pairs of the users who have an unseen item."""
    return [(user, item) for user, history in enumerate(histories) if len(history) < ITEM_COUNT for item in history]


@given(HISTORIES)
def test_negative_sampler_yields_one_row_per_interaction_and_draw(histories):
    row_counts = Counter((row["user_index"], row["item_index"]) for row in run_sampler(NEGATIVE_SAMPLER, histories))
    assert row_counts == dict.fromkeys(list_usable_interactions(histories), NEGATIVE_SAMPLER.draw_count)


@given(HISTORIES)
def test_negative_sampler_samples_only_unseen_items(histories):
    for row in run_sampler(NEGATIVE_SAMPLER, histories):
        assert len(row["negatives"]) == NEGATIVE_SAMPLER.negative_count
        assert set(row["negatives"]) <= set(range(ITEM_COUNT)) - set(histories[row["user_index"]])


def test_negative_sampler_is_uniform():
    sampler = NegativeSampler(ITEM_COUNTS, negative_count=4000, draw_count=1, seed=0)
    counts = Counter(run_sampler(sampler, [[4, 0]])[0]["negatives"])
    assert counts == pytest.approx(dict.fromkeys((1, 2, 3, 5, 6, 7, 8, 9), 500), rel=0.15)


def test_negative_sampler_differs_by_interaction_draw_and_seed():
    samplers = [NegativeSampler(ITEM_COUNTS, negative_count=100, draw_count=2, seed=seed) for seed in (0, 1)]
    samples = {tuple(row["negatives"]) for sampler in samplers for row in run_sampler(sampler, [[4, 0]])}
    assert len(samples) == 8


@given(HISTORIES)
def test_triple_sampler_labels_a_triple_positive_only_if_the_user_has_both_items(histories):
    rows = run_sampler(TRIPLE_SAMPLER, histories)
    rows_per_interaction = TRIPLE_SAMPLER.draw_count * (
        TRIPLE_SAMPLER.partner_count + TRIPLE_SAMPLER.negative_count
    )
    assert len(rows) == rows_per_interaction * len(list_usable_interactions(histories))
    for row in rows:
        history = histories[row["user_index"]]
        assert row["y"] == (row["i"] in history and row["j"] in history)
        if row["y"] and len(history) > 1:
            assert row["i"] != row["j"]


def test_triple_sampler_prefers_partners_with_a_high_pair_count():
    pair_counts = pa.table({"i": [0], "j": [2], "users": [50]})
    sampler = TripleSampler(
        ITEM_COUNTS,
        partner_count=16,
        negative_count=1,
        draw_count=20,
        seed=0,
        read_pair_counts=lambda _: pair_counts,
    )
    partners = Counter(row["j"] for row in run_sampler(sampler, [[0, 1, 2]]) if row["y"] and row["i"] == 0)
    assert partners[2] > 5 * partners[1] > 0


@given(HISTORIES, st.sampled_from([NEGATIVE_SAMPLER, TRIPLE_SAMPLER]))
def test_sampler_is_independent_of_the_partitioning(histories, sampler):
    expected = sorted(run_sampler(sampler, histories), key=str)
    assert sorted(run_sampler(sampler, histories, batch_size=1), key=str) == expected
