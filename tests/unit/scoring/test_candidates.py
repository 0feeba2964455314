from dataclasses import replace
from functools import cache

import pytest
import torch

from nightshelf.models.blend import BlendConfig
from nightshelf.models.scorer_mixins import CandidateGenerator
from nightshelf.scoring import candidates
from nightshelf.scoring.candidates import choose_candidate_count
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.trainer import Trainer
from tests.support.datasets import FixedScorer, build_clustered_dataset, build_dataset, build_training_data
from tests.support.model_configs import MODEL_CONFIGS, shrink_config

USER_COUNT = 600
ITEM_COUNT = 2000
DATASET = build_dataset([[user] for user in range(USER_COUNT)], ITEM_COUNT)
TOP_10 = RankingPolicy(10)
TOP_4 = RankingPolicy(4)


def create_two_stage_scorer(noise_scale):
    """Return a scorer whose retrieval scores differ from its own by Gaussian noise."""
    torch.manual_seed(0)
    scores = torch.randn(USER_COUNT, ITEM_COUNT)
    retrieval_scorer = FixedScorer(DATASET, scores + noise_scale * torch.randn(USER_COUNT, ITEM_COUNT))
    scorer = FixedScorer(DATASET, scores, CandidateGenerator(retrieval_scorer, 50))
    scorer.get_retrieval_scorer = lambda: retrieval_scorer
    return scorer


def measure_recall(scorer, candidate_count):
    users = torch.arange(USER_COUNT)
    exact_items = compute_top_n(scorer, DATASET, users, TOP_10, ITEM_COUNT).items
    items = compute_top_n(scorer, DATASET, users, TOP_10, candidate_count).items
    return float((exact_items[:, :, None] == items[:, None]).any(2).float().mean())


@cache
def fit_checkpoint(model_names):
    """Train the model, or the blend of the models, in the space-separated `model_names`."""
    members = [shrink_config(MODEL_CONFIGS[f"{name}-default"], 1) for name in model_names.split()]
    config = members[0] if len(members) == 1 else BlendConfig.from_weights(dict.fromkeys(members, 0.5))
    dataset, _ = build_clustered_dataset()
    return Trainer(build_training_data(dataset), 0).fit(config)


def create_dataset_with_a_new_item():
    dataset, _ = build_clustered_dataset()
    return replace(dataset, item_ids=["new", *dataset.item_ids[1:]])


def assert_candidates_give_exact_scores(checkpoint, dataset, candidate_count):
    users = torch.arange(len(dataset.user_ids))
    scorer = checkpoint.create_scorer(dataset)
    expected = compute_top_n(scorer, dataset, users, TOP_4, len(dataset.item_ids))
    actual = compute_top_n(scorer, dataset, users, TOP_4, candidate_count)
    torch.testing.assert_close(actual.scores, expected.scores, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("noise_scale", "expected_count"), [(0, 50), (0.7, 400), (100, ITEM_COUNT)])
def test_choose_candidate_count_reaches_the_recall_for_unsampled_users_too(noise_scale, expected_count):
    scorer = create_two_stage_scorer(noise_scale)
    sizing = choose_candidate_count(scorer, DATASET, TOP_10, seed=0)
    assert sizing.size == expected_count
    assert sizing.user_count == 200
    assert sizing.recall >= 0.99
    assert measure_recall(scorer, expected_count) >= 0.99


@pytest.mark.parametrize(
    ("model_names", "expected_if_small", "expected_if_large"),
    [
        ("ease", False, False),
        ("comet", False, False),
        ("deepicf", False, True),
        ("conet", False, True),
        ("convncf", True, True),
        ("ease comet", False, False),
        ("ease deepicf", False, True),
    ],
)
def test_choose_candidate_count_uses_candidates_only_for_slow_scoring(
    model_names, expected_if_small, expected_if_large, monkeypatch
):
    dataset = create_dataset_with_a_new_item()
    scorer = fit_checkpoint(model_names).create_scorer(dataset)
    assert bool(choose_candidate_count(scorer, dataset, TOP_4, seed=0)) == expected_if_small
    monkeypatch.setattr(candidates, "_MAX_EXACT_PAIRS", 0)
    assert bool(choose_candidate_count(scorer, dataset, TOP_4, seed=0)) == expected_if_large


@pytest.mark.parametrize(
    "model_names", ["ease", "comet", "deepicf", "conet", "convncf", "ease comet", "ease deepicf"]
)
def test_candidates_give_the_exact_scores_with_a_new_item(model_names):
    assert_candidates_give_exact_scores(fit_checkpoint(model_names), create_dataset_with_a_new_item(), 40)


@pytest.mark.parametrize("model_names", ["ease", "deepicf", "conet", "deepicf convncf"])
@pytest.mark.parametrize("item_count", [30, 60])
def test_candidates_give_the_exact_scores_on_a_catalogue_of_another_size(model_names, item_count):
    item_ids = [f"i{item}" for item in reversed(range(item_count))]
    histories = [[user % 20, item_count - 1 - user % 5] for user in range(100)]
    dataset = build_dataset(histories, item_count, None, item_ids)
    assert_candidates_give_exact_scores(fit_checkpoint(model_names), dataset, item_count - 1)
