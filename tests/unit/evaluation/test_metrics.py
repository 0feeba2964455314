import math
from dataclasses import asdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.evaluation.metrics import Targets, evaluate_sampled_ranking, evaluate_scorer, sample_candidates
from nightshelf.schemas.metrics import Metrics
from tests.support.datasets import FixedScorer, build_clustered_dataset, build_dataset


def test_evaluate_scorer_matches_a_worked_example():
    dataset = build_dataset([[0], [0]], 6)
    targets = Targets(torch.tensor([0, 0, 1]), torch.tensor([4, 1, 1]))  # ranks 2 and 5; rank 5
    ndcg = 1 / math.log2(3) / (1 + 1 / math.log2(3)) / 2
    expected = Metrics(
        users=2,
        hit_rate=0.5,
        recall=0.25,
        ndcg=ndcg,
        coverage=0.5,
        ndcg_margin=1.96 * ndcg / 2**0.5,
        ndcg_light=2 * ndcg,
        ndcg_heavy=0,
    )
    metrics = evaluate_scorer(FixedScorer(dataset, [range(6)] * 2), dataset, targets, 3)
    assert asdict(metrics) == pytest.approx(asdict(expected))


@given(st.lists(st.integers(0, 4), min_size=8, max_size=8), st.integers(1, 7), st.integers(1, 9))
def test_evaluate_scorer_ranks_a_target_last_among_ties(scores, target, top_n):
    dataset = build_dataset([[0]], 8)
    rank = sum(score >= scores[target] for score in scores[1:])
    targets = Targets(torch.tensor([0]), torch.tensor([target]))
    metrics = evaluate_scorer(FixedScorer(dataset, [scores]), dataset, targets, top_n)
    assert metrics.ndcg == pytest.approx(1 / math.log2(rank + 1) if rank <= top_n else 0)


def test_evaluate_scorer_gives_constant_scores_no_hits():
    dataset, targets = build_clustered_dataset()
    assert evaluate_scorer(FixedScorer(dataset, torch.ones(96, 48)), dataset, targets, 10).hit_rate == 0


def test_evaluate_scorer_returns_zeros_without_targets():
    dataset = build_dataset([[0]], 2)
    no_targets = Targets(torch.arange(0), torch.arange(0))
    assert evaluate_scorer(FixedScorer(dataset, [[0, 1]]), dataset, no_targets, 1) == Metrics()


def test_evaluate_scorer_counts_an_unknown_target_as_a_miss_of_its_user_only():
    dataset = build_dataset([[0], [0]], 2)
    targets = Targets(torch.tensor([0, 1, 1]), torch.tensor([-1, -1, 1]))
    assert evaluate_scorer(FixedScorer(dataset, [[0, 1]] * 2), dataset, targets, 1).recall == 0.25


@given(
    st.lists(st.sampled_from([0, 1, 2, 3, math.nan]), min_size=6, max_size=6),
    st.lists(st.integers(-1, 5), min_size=2, max_size=8),
    st.integers(1, 4),
)
def test_evaluate_sampled_ranking_counts_each_negative_without_a_lower_score(scores, candidates, top_n):
    target, *negatives = candidates
    rank = 1 + sum(item not in (-1, target) and not scores[item] < scores[target] for item in negatives)
    is_hit = target >= 0 and not math.isnan(scores[target]) and rank <= top_n
    scorer = FixedScorer(build_dataset([[0]], 6), [scores])
    metrics = evaluate_sampled_ranking(scorer, torch.tensor([0]), torch.tensor([candidates]), top_n)
    assert metrics.ndcg.item() == pytest.approx(1 / math.log2(rank + 1) if is_hit else 0)


def test_sample_candidates_draws_only_unseen_negatives():
    dataset, targets = build_clustered_dataset()
    candidates = sample_candidates(dataset, targets, 50, seed=0)
    _, is_seen = dataset.by_user.find_entries(targets.users[:, None], candidates)
    assert torch.equal(candidates[:, 0], targets.items)
    assert not is_seen.any()
    assert len(candidates[:, 1:].unique()) == len(dataset.item_ids)
