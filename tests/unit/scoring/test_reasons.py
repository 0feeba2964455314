"""`because_item_id` names an item that some user has together with the listed one, or is null."""

from dataclasses import replace
from unittest.mock import patch

import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.trending import Popularity
from nightshelf.scoring import cooccurrence, reasons
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.recommender import Recommender
from nightshelf.scoring.similarity import compute_item_vectors
from tests.support.datasets import build_clustered_dataset, build_dataset
from tests.support.operation_counts import count_elements

ITEM_COUNT = 14
POLICY = RankingPolicy(20)


def get_reasons(dataset, user, vectors=None, policy=POLICY):
    """Return the reason of each item on the user's list of the 20 most popular."""
    recommender = Recommender(
        Popularity.from_dataset(dataset), compute_item_vectors(dataset) if vectors is None else vectors
    )
    rows = recommender.compute_list_rows(torch.tensor([user]), policy).to_pylist()
    return {row["item_id"]: row["because_item_id"] for row in rows}


def test_reason_is_null_when_no_user_has_both_items():
    assert get_reasons(build_dataset([[0], [0, 1], [1, 2]], 3), user=0) == {"i1": "i0", "i2": None}


def test_reason_prefers_a_cooccurring_item_to_a_larger_cosine():
    vectors = torch.tensor([[1.0, 0], [0, 1], [1, 0]])
    assert get_reasons(build_dataset([[1, 0], [1, 2]], 3), user=0, vectors=vectors) == {"i2": "i1"}


def test_reason_is_never_a_blocked_item():
    policy = POLICY.with_blocked_items(torch.tensor([True, False]))
    assert get_reasons(build_dataset([[0], [0, 1]], 2), user=0, policy=policy) == {"i1": None}


def test_reason_comes_from_the_listed_items_cluster():
    dataset, _ = build_clustered_dataset(8, 200)
    finder = reasons.ReasonFinder(
        dataset.with_histories({"mixed": ["i0", "i1", "i2"]}), compute_item_vectors(dataset)
    )
    items = torch.tensor([[9, 16, 42]])
    assert finder.find_reasons(torch.tensor([200]), items, items >= 0, POLICY).tolist() == [[1, 0, 2]]


def test_reason_comes_from_older_items_when_no_recent_item_cooccurs():
    assert get_reasons(build_dataset([list(range(300)), [0, 300]], 301), user=0) == {"i300": "i0"}


def test_reason_of_a_repeat_is_the_item_itself():
    dataset = build_dataset([[0], [1]], 2)
    dataset = replace(dataset, by_user=replace(dataset.by_user, counts=torch.ones(2)))
    assert get_reasons(dataset, user=0) == {"i0": "i0", "i1": None}


@given(
    histories=st.lists(
        st.lists(st.integers(0, ITEM_COUNT - 1), unique=True, min_size=1, max_size=9), min_size=1, max_size=25
    ),
    blocked=st.sets(st.integers(0, ITEM_COUNT - 1), max_size=3),
    row_cost=st.sampled_from([-1000, 0, 1000]),
    cached_row_count=st.sampled_from([1, 3, ITEM_COUNT]),
)
def test_find_reasons_matches_a_brute_force_search(histories, blocked, row_cost, cached_row_count):
    dataset = build_dataset(histories, ITEM_COUNT)
    policy = POLICY.with_blocked_items(torch.tensor([item in blocked for item in range(ITEM_COUNT)]))
    vectors = torch.randn(ITEM_COUNT, 4, generator=torch.Generator().manual_seed(0))
    items = torch.arange(ITEM_COUNT).expand(len(histories), -1)
    with (
        patch.multiple(
            cooccurrence,
            _ROW_FIXED_COST=row_cost,
            _CACHE_BYTES=cached_row_count * ITEM_COUNT,
            _INITIAL_SCAN_DEPTH=1,
            _LOOKUPS_PER_CHUNK=64,
        ),
        patch.multiple(reasons, _RECENT_ITEM_COUNT=7, _USERS_PER_CHUNK=4),
    ):
        finder = reasons.ReasonFinder(dataset, vectors)
        actual = finder.find_reasons(torch.arange(len(histories)), items, items >= 0, policy).tolist()
    cosines = (vectors @ vectors.T).tolist()
    for item in range(ITEM_COUNT):
        neighbors = {other for history in histories if item in history for other in history} - blocked
        for user, history in enumerate(histories):
            candidates = neighbors.intersection(history[-7:]) or neighbors.intersection(history)
            assert actual[user][item] == max(candidates, key=cosines[item].__getitem__, default=reasons.NO_REASON)


def count_reason_elements(dataset, users, item):
    """Count the work of explaining `item` to `users`, after earlier calls have filled the caches."""
    finder = reasons.ReasonFinder(dataset, torch.ones(len(dataset.item_ids), 1))
    items = torch.full((len(users), 1), item)
    for _ in range(20):
        finder.find_reasons(users, items, items >= 0, POLICY)
    return count_elements(lambda: finder.find_reasons(users, items, items >= 0, POLICY))


def test_find_reasons_cost_does_not_grow_with_the_popularity_of_disjoint_items():
    small_cost, large_cost = (
        count_reason_elements(build_dataset([[0]] * user_count + [[1]] * user_count, 2), torch.arange(100), item=1)
        for user_count in (200, 4000)
    )
    assert large_cost <= 2 * small_cost


def test_find_reasons_cost_does_not_grow_with_the_longest_history():
    small_cost, large_cost = (
        count_reason_elements(build_dataset([[0]] * 9 + [list(range(1, length))], 9000), torch.arange(9), item=1)
        for length in (200, 9000)
    )
    assert large_cost <= 2 * small_cost
