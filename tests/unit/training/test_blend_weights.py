from dataclasses import replace

import pytest
import torch

from nightshelf.evaluation.metrics import Targets
from nightshelf.models.blend import BlendConfig
from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.conet import CoNetConfig
from nightshelf.models.ease import EaseConfig
from nightshelf.models.trending import TrendingConfig
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.blend_weights import fit_blend_weights, fit_feature_weights
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_dataset, build_training_data

DATASET, TARGETS = build_clustered_dataset()
# Its learning rate is so small that its scores stay random.
RANDOM_NETWORK = CoNetConfig(dimensions=8, embedding_std=2, training=TrainingConfig(epochs=1, learning_rate=1e-9))


@pytest.fixture(scope="module")
def members():
    trainer = Trainer(build_training_data(DATASET), seed=0)
    return {config.name: trainer.fit(config) for config in (TrendingConfig(), EaseConfig(l2=(10,)), RANDOM_NETWORK)}


def fit_random_network(dataset):
    return Trainer(build_training_data(dataset, 4), seed=0).fit(replace(RANDOM_NETWORK, embedding_std=1))


def replace_config_values(checkpoint, **values):
    return replace(checkpoint, config=replace(checkpoint.config, **values))


def test_fit_blend_weights_favors_the_predictive_member(members):
    config = fit_blend_weights([members["ease"], members["conet"]], DATASET, TARGETS, seed=0)
    assert config.weights["ease"] > 0.9


def test_fit_blend_weights_is_uniform_without_targets(members):
    no_targets = Targets(torch.arange(0), torch.arange(0))
    config = fit_blend_weights(list(members.values()), DATASET, no_targets, seed=0)
    assert config.weights == dict.fromkeys(["trending", "ease", "conet"], 0.333)


def test_blend_sums_weighted_log_odds_and_only_its_own_features(members):
    network_with_feature = replace(RANDOM_NETWORK, trend_weight=5.0)
    config = BlendConfig.from_weights(
        {members["trending"].config: 0.1, members["ease"].config: 0.6, network_with_feature: 0.3}
    )
    config = replace(config, trend_weight=2.0, novelty_weight=0.0)
    users = torch.arange(96)
    items = torch.arange(48)[None]
    scores = {name: member.create_scorer(DATASET).score(users, items) for name, member in members.items()}
    expected = (
        0.1 * scores["trending"].log1p()
        + 0.6 * (scores["ease"].relu() + 0.02).log()
        + 0.3 * scores["conet"]
        + 2 * DATASET.trend_log_ratio
    )
    blend = Checkpoint.from_members(config, list(members.values())).create_scorer(DATASET)
    torch.testing.assert_close(blend.score(users, items), expected)


def test_blend_scores_a_new_user_only_from_known_items(members):
    config = BlendConfig.from_weights({member.config: 1.0 for member in members.values()})
    blend = Checkpoint.from_members(config, list(members.values()))
    later_dataset = build_dataset([[0, 4, 8], [48]], 49, user_ids=["has known items", "has only a new item"])
    lists = compute_top_n(blend.create_scorer(later_dataset), later_dataset, torch.arange(2), RankingPolicy(3))
    assert lists.from_model.tolist() == [[True] * 3, [False] * 3]
    assert (lists.items[0] % 4 == 0).all()


@pytest.mark.parametrize("novelty_weight", ["auto", 0.5])
def test_fit_feature_weights_recovers_the_generating_weights(novelty_weight):
    torch.manual_seed(0)
    dataset = build_dataset([torch.randperm(40)[: 1 + user % 9].sort().values.tolist() for user in range(2000)], 40)
    checkpoint = fit_random_network(dataset)
    users = torch.arange(2000)
    generating_model = replace_config_values(checkpoint, trend_weight=3.0, novelty_weight=0.5)
    odds = generating_model.create_scorer(dataset).score(users, torch.arange(40)[None]).exp()
    odds[dataset.by_user.get_row_indices(), dataset.by_user.column_indices] = 0
    targets = Targets(users.repeat_interleave(2), odds.multinomial(2).flatten())

    unfitted = replace_config_values(checkpoint, trend_weight="auto", novelty_weight=novelty_weight)
    config = fit_feature_weights(unfitted, dataset, targets, seed=0).config
    assert config.trend_weight == pytest.approx(3, rel=0.2)
    assert config.novelty_weight == pytest.approx(0.5, rel=0.2)


def test_fit_feature_weights_stays_bounded_for_a_useless_network():
    checkpoint = fit_random_network(DATASET)
    users = torch.arange(96)
    scores = checkpoint.create_scorer(DATASET).score(users, torch.arange(48)[None])
    scores[DATASET.by_user.get_row_indices(), DATASET.by_user.column_indices] = torch.inf
    lowest_scored_items = Targets(users, scores.argmin(1))

    unfitted = replace_config_values(checkpoint, trend_weight="auto", novelty_weight="auto")
    config = fit_feature_weights(unfitted, DATASET, lowest_scored_items, seed=0).config
    assert max(config.get_feature_weights().values()) < 100
