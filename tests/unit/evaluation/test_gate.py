import numpy as np
import pytest
import torch

from nightshelf.evaluation.gate import is_demand_concentrated, select_winner
from nightshelf.evaluation.metrics import HoldoutResult, Targets
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.settings import GateSettings

DEFAULT_SETTINGS = GateSettings()
MODEL_NAMES = ("trending", "ease", "deepicf", "conet", "convncf", "comet", "blend")


def create_result(ndcg_by_user, relative_coverage=0.5):
    metrics = Metrics(users=len(ndcg_by_user), ndcg=float(np.mean(ndcg_by_user)))
    return HoldoutResult(metrics, list(ndcg_by_user), relative_coverage)


def create_popularity(user_count, ndcg=0.02):
    return Metrics(users=user_count, ndcg=ndcg)


def simulate_results(generator, user_count, ndcg_factors):
    """Simulate a typical hold-out: half of the users get no hit, NDCG is near 0.12, and the models correlate."""
    user_effects = generator.normal(size=user_count)
    latent_scores = 0.85 * user_effects + 0.53 * generator.normal(size=(len(MODEL_NAMES), user_count))
    return {
        name: create_result(np.clip(0.3 * scores * ndcg_factors.get(name, 1), 0, 1))
        for name, scores in zip(MODEL_NAMES, latent_scores, strict=True)
    }


def simulate_win_rate(model_name, user_count, ndcg_factors, run_count):
    """Return the fraction of simulated runs that `model_name` wins when conet is the champion."""
    generator = np.random.default_rng(0)
    winners = []
    for _ in range(run_count):
        results = simulate_results(generator, user_count, ndcg_factors)
        winners.append(select_winner(results, create_popularity(user_count), "conet", DEFAULT_SETTINGS).winner)
    return winners.count(model_name) / run_count


@pytest.mark.parametrize("user_count", [100, 700])
def test_select_winner_keeps_an_equal_champion_in_95_percent_of_runs(user_count):
    assert simulate_win_rate("conet", user_count, {}, run_count=2000) >= 0.95


@pytest.mark.parametrize(("user_count", "min_power"), [(300, 0.5), (700, 0.9)])
def test_select_winner_detects_a_25_percent_improvement(user_count, min_power):
    assert simulate_win_rate("comet", user_count, {"comet": 1.25}, run_count=500) > min_power


@pytest.mark.parametrize("champion", [None, "not a candidate"])
def test_select_winner_without_a_champion_takes_the_first_of_the_best(champion):
    results = {
        "trending": create_result([0.1] * 9),
        "ease": create_result([0.2] * 9),
        "comet": create_result([0.2] * 9),
    }
    assert select_winner(results, create_popularity(9), champion, DEFAULT_SETTINGS).winner == "ease"


@pytest.mark.parametrize(
    ("user_count", "relative_coverage", "popularity_ndcg", "settings", "expected_winner", "expected_reason"),
    [
        (200, 0.5, 0.02, {}, "comet", "significantly better than the champion, ease: NDCG +0.2000 ± 0.0"),
        (98, 0.5, 0.02, {}, "ease", "98 hold-out users are too few"),
        (200, 0.01, 0.02, {}, "ease", "no challenger met the thresholds"),
        (200, 0.5, 0.35, {}, "ease", "no challenger met the thresholds"),
        (200, 0.5, 0.02, {"approval": True}, "ease", "`nightshelf promote --model comet` approves it"),
    ],
)
def test_select_winner_requires_enough_users_the_thresholds_and_any_approval(
    user_count, relative_coverage, popularity_ndcg, settings, expected_winner, expected_reason
):
    results = {
        "ease": create_result([0.1] * user_count),
        "comet": create_result([0.2, 0.4] * (user_count // 2), relative_coverage),
    }
    popularity = create_popularity(user_count, popularity_ndcg)
    decision = select_winner(results, popularity, "ease", GateSettings(**settings))
    assert decision.winner == expected_winner
    assert expected_reason in decision.reason


def test_select_winner_without_a_champion_skips_a_model_below_a_floor():
    results = {"trending": create_result([0.3], relative_coverage=0.01), "ease": create_result([0.2])}
    decision = select_winner(results, create_popularity(1), None, DEFAULT_SETTINGS)
    assert decision.winner == "ease"
    assert "trending, which covered under 2.0% of the catalogue" in decision.reason


@pytest.mark.parametrize(
    ("items", "expected"), [([7] * 60 + list(range(40)), True), (list(range(100)) * 3, False), ([1, 2], False)]
)
def test_is_demand_concentrated_only_if_a_few_items_are_most_of_the_targets(items, expected):
    targets = Targets(torch.arange(len(items)), torch.tensor(items))
    assert is_demand_concentrated(targets, 1000, GateSettings()) == expected
