import math
from dataclasses import replace

import pytest
import torch

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.conet import CoNetConfig
from nightshelf.models.matrix import InteractionMatrix
from nightshelf.models.model_registry import build_model
from nightshelf.models.score_features import compute_novelty_feature
from nightshelf.testing.datasets import build_dataset

MICROSECONDS_PER_DAY = 86_400_000_000


def build_dataset_from_events(events):
    """Build a dataset from tuples of (user, item, day)."""
    users, items, days = torch.tensor(events).T
    times = days * MICROSECONDS_PER_DAY
    dataset = build_dataset([[0]] * (users.max() + 1), items.max() + 1)
    return replace(
        dataset,
        by_user=InteractionMatrix.from_entries(len(dataset.user_ids), users, items, times),
        by_item=InteractionMatrix.from_entries(len(dataset.item_ids), items, users, times),
    )


def test_novelty_is_high_for_item_introduced_after_last_visit():
    dataset = build_dataset_from_events([(0, 0, 1), (1, 1, 1), (2, 0, 2), (3, 2, 2)])
    novelty = compute_novelty_feature(dataset, torch.tensor([0]), torch.tensor([[0, 1, 2]]))[0].tolist()
    assert novelty == pytest.approx([0, math.log(0.27 / 0.52), math.log(0.27 / 0.02)], abs=1e-6)


def test_novelty_ignores_request_history_of_another_user():
    dataset = build_dataset([[0, 1, 2], [2, 3]], 5)
    users = torch.tensor([1])
    candidates = torch.arange(5)[None]
    assert torch.equal(
        compute_novelty_feature(dataset.with_histories({"guest": ["i4", "i0"]}), users, candidates),
        compute_novelty_feature(dataset, users, candidates),
    )


def test_score_features_include_ids_unknown_to_the_model():
    training_dataset = build_dataset([[0, 1]], 2)
    later_dataset = build_dataset([[0, 2], [1], [1, 2], [2, 0, 1]], 3)
    config = CoNetConfig(dimensions=2, trend_weight=1.0, novelty_weight=1.0)
    scorer = Checkpoint.from_scorer(config, build_model(config, 1, 2), training_dataset).create_scorer(
        later_dataset
    )
    users = torch.tensor([0])
    candidates = torch.tensor([[1]])
    torch.testing.assert_close(
        scorer.score(users, candidates) - scorer.compute_log_odds(users, candidates),
        later_dataset.trend_log_ratio[1] + compute_novelty_feature(later_dataset, users, candidates),
    )


def test_past_momentum_favors_items_sold_just_before_its_period():
    dataset = build_dataset_from_events([(day, day // 40, day) for day in range(120)])
    periods = dataset.periods.find_indices(torch.tensor([35, 40, 75, 115]) * MICROSECONDS_PER_DAY)
    assert dataset.past_trend_log_ratios[periods].argmax(1).tolist() == [0, 0, 1, 2]
    assert not dataset.past_trend_log_ratios[0].any()
