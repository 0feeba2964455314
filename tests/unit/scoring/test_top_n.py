from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.buy_again import BuyAgain, BuyAgainConfig
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.models.trending import Popularity
from nightshelf.schemas.errors import NightshelfError
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from tests.support.datasets import FixedScorer, build_dataset

ITEM_COUNT = 12


def get_listed_items(lists, row=0):
    return lists.items[row][lists.scores[row].isfinite()].tolist()


@given(
    histories=st.lists(st.lists(st.integers(0, ITEM_COUNT - 1), unique=True, min_size=1), min_size=1, max_size=5),
    length=st.integers(1, ITEM_COUNT + 2),
    unknown_items=st.sets(st.integers(0, ITEM_COUNT - 1)),
    seed=st.integers(0, 99),
)
def test_compute_top_n_lists_the_best_unseen_items_then_the_fallback(histories, length, unknown_items, seed):
    dataset = build_dataset(histories, ITEM_COUNT)
    scores = torch.rand(len(histories), ITEM_COUNT, generator=torch.Generator().manual_seed(seed))
    scorer = FixedScorer(dataset, scores)
    scorer.known_items[list(unknown_items)] = False
    lists = compute_top_n(scorer, dataset, torch.arange(len(histories)), RankingPolicy(length))
    for user, history in enumerate(histories):
        unseen_items = set(range(ITEM_COUNT)) - set(history)
        model_items = sorted(unseen_items - unknown_items, key=lambda item: -scores[user, item])[:length]
        listed_items = get_listed_items(lists, user)
        assert listed_items[: len(model_items)] == model_items
        assert len(set(listed_items) & unseen_items) == len(listed_items) == min(length, len(unseen_items))
        assert lists.from_model[user].sum() == len(model_items)
        assert (lists.scores[user, len(model_items) : len(listed_items)].diff() <= 0).all()


@given(
    item_count=st.integers(1, 700),
    length=st.integers(1, 12),
    distinct_score_count=st.sampled_from([3, 10**6]),
    seed=st.integers(0, 99),
)
def test_compute_top_n_finds_the_highest_scores_despite_ties(item_count, length, distinct_score_count, seed):
    dataset = build_dataset([[0], [item_count - 1]], item_count)
    generator = torch.Generator().manual_seed(seed)
    scores = torch.randint(distinct_score_count, (2, item_count), generator=generator).float()
    lists = compute_top_n(FixedScorer(dataset, scores), dataset, torch.arange(2), RankingPolicy(length))
    for user, unseen_scores in enumerate([scores[0, 1:], scores[1, :-1]]):
        listed_items = get_listed_items(lists, user)
        assert len(set(listed_items)) == min(length, item_count - 1)
        assert scores[user, listed_items].tolist() == sorted(unseen_scores.tolist(), reverse=True)[:length]


def test_compute_top_n_shortens_a_list_with_too_few_unseen_items():
    dataset = build_dataset([list(range(9))], ITEM_COUNT)
    lists = compute_top_n(FixedScorer(dataset, [range(ITEM_COUNT)]), dataset, torch.tensor([0]), RankingPolicy(10))
    assert get_listed_items(lists) == [11, 10, 9]


def test_compute_top_n_gives_the_fallback_to_an_unknown_user():
    dataset = build_dataset([[1, 2], [2], [0]], 4)
    scorer = FixedScorer(dataset, torch.zeros(3, 4))
    scorer.known_users[2] = False
    lists = compute_top_n(scorer, dataset, torch.tensor([2]), RankingPolicy(2))
    assert get_listed_items(lists) == [2, 1]
    assert not lists.from_model.any()


def test_compute_top_n_lists_frequent_repeats_then_the_fallback_for_buy_again():
    dataset = build_dataset([[0, 1, 2], [3, 4]], 5)
    dataset = replace(dataset, by_user=replace(dataset.by_user, counts=torch.tensor([2.0, 5, 1, 1, 1])))
    scorer = BuyAgain(BuyAgainConfig(), 2, 5)
    scorer.prepare(dataset)
    assert get_listed_items(compute_top_n(scorer, dataset, torch.arange(2), RankingPolicy(4))) == [1, 0, 2, 4]


def test_compute_top_n_excludes_seen_items_before_generating_candidates():
    dataset = build_dataset([[0, 1, 2, 3, 4]], ITEM_COUNT)
    generator = CandidateGenerator(FixedScorer(dataset, [range(ITEM_COUNT, 0, -1)]), 4)
    scorer = FixedScorer(dataset, [range(ITEM_COUNT)], generator)
    lists = compute_top_n(scorer, dataset, torch.tensor([0]), RankingPolicy(2))
    assert get_listed_items(lists) == [8, 7]
    assert lists.from_model.all()


@pytest.mark.parametrize("invalid_score", [torch.nan, torch.inf])
def test_compute_top_n_rejects_a_non_finite_score(invalid_score):
    dataset = build_dataset([[0]], 3)
    with pytest.raises(NightshelfError, match="not a finite number"):
        compute_top_n(FixedScorer(dataset, [[0, invalid_score, 1]]), dataset, torch.tensor([0]), RankingPolicy(2))


def test_compute_top_n_returns_no_lists_for_no_users():
    dataset = build_dataset([[0]], 3)
    lists = compute_top_n(FixedScorer(dataset, [[0, 1, 2]]), dataset, torch.arange(0), RankingPolicy(2))
    assert lists.items.shape == (0, 2)


def test_compute_top_n_scores_a_large_catalogue_in_bounded_chunks():
    dataset = build_dataset([[user] for user in range(300)], 100_000)
    pair_counts = []

    class CountingScorer(Popularity):
        def score(self, users, candidates):
            pair_counts.append(len(users) * candidates.shape[1])
            return super().score(users, candidates)

    scorer = CountingScorer(300, 100_000)
    scorer.prepare(dataset)
    compute_top_n(scorer, dataset, torch.arange(300), RankingPolicy(10))
    assert sum(pair_counts) == 300 * 100_000
    assert max(pair_counts) <= 1 << 23


@given(pairs_per_chunk=st.integers(1, 40), length=st.integers(1, 12), seed=st.integers(0, 99))
def test_compute_top_n_is_independent_of_the_chunk_size(pairs_per_chunk, length, seed):
    dataset = build_dataset([[0, 7, 29], [3], [*range(25)]], 30)
    scorer = FixedScorer(dataset, torch.rand(3, 30, generator=torch.Generator().manual_seed(seed)))
    scorer.known_items[10:20] = False
    scorer.known_users[1] = False
    expected = compute_top_n(scorer, dataset, torch.arange(3), RankingPolicy(length))
    with patch("nightshelf.scoring.top_n._PAIRS_PER_CHUNK", pairs_per_chunk):
        actual = compute_top_n(scorer, dataset, torch.arange(3), RankingPolicy(length))
    assert torch.equal(actual.scores, expected.scores)
    for user in (0, 2):  # the fallback of user 1 has ties
        assert get_listed_items(actual, user) == get_listed_items(expected, user)
