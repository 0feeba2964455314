from dataclasses import replace

import pytest
import torch

from nightshelf.models.ease import EaseConfig
from nightshelf.models.model_registry import build_model, get_model_spec
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_dataset, build_training_data
from tests.support.model_configs import shrink_config

DATASET, TARGETS = build_clustered_dataset()
for_each_network = pytest.mark.parametrize("name", ["deepicf", "conet", "convncf", "comet"])


def test_tune_selects_the_best_variant():
    # Each user also has one item of another cluster. With a tiny penalty, the regression fits that noise.
    histories = DATASET.by_user.column_indices.view(len(DATASET.user_ids), -1).tolist()
    noisy_histories = [[*items, (items[0] + 1 + user % 3) % 48] for user, items in enumerate(histories)]
    trainer = Trainer(build_training_data(build_dataset(noisy_histories, 48)), seed=0)
    assert trainer.tune(EaseConfig(l2=(1e-3, 10.0)), TARGETS, 4).checkpoint.config.l2 == (10.0,)


@for_each_network
def test_tune_keeps_training_when_the_trend_feature_dominates_the_scores(name):
    # The feature's weight is so large that the NDCG with features is the same after every epoch.
    dataset = replace(DATASET, trend=torch.arange(48.0).exp())
    config = get_model_spec(name).default_config
    config = replace(
        config,
        trend_weight=1e4,
        novelty_weight=0.0,
        warm_start=replace(config.warm_start, epochs=4, learning_rate=0.0005),
        training=replace(config.training, epochs=1),
    )
    checkpoint = Trainer(build_training_data(dataset), seed=0).tune(config, TARGETS, 4).checkpoint
    assert checkpoint.config.warm_start.epochs > 1


@for_each_network
def test_disable_features_applies_only_inside_the_block(name):
    network = build_model(get_model_spec(name).default_config, 96, 48)
    network.prepare(DATASET)
    users = torch.arange(4)
    candidates = torch.arange(48)[None]
    expected = network.get_retrieval_scorer().score(users, candidates)
    with network.disable_features():
        scorer = network.get_retrieval_scorer()
        assert torch.equal(scorer.score(users, candidates), scorer.compute_log_odds(users, candidates))
    assert torch.equal(network.get_retrieval_scorer().score(users, candidates), expected)


@pytest.mark.parametrize("name", ["ease", "conet"])
@pytest.mark.parametrize(("purchased_item", "viewed_item"), [(1, 2), (2, 1)])
def test_fit_ranks_a_purchased_item_above_a_viewed_item(name, purchased_item, viewed_item):
    dataset = build_dataset([[(0, 1, 2)]] * 40 + [[0]] * 8 + [[(3, 4, 5)]] * 40, 8)
    strengths = torch.where(dataset.by_user.column_indices == viewed_item, 0.1, 1.0)
    dataset = replace(dataset, by_user=replace(dataset.by_user, strengths=strengths))
    checkpoint = Trainer(build_training_data(dataset), seed=0).fit(
        shrink_config(get_model_spec(name).default_config, 3)
    )
    candidates = torch.tensor([[purchased_item, viewed_item]])
    log_odds = checkpoint.create_scorer(dataset).compute_log_odds(torch.arange(40, 48), candidates)
    assert (log_odds[:, 0] > log_odds[:, 1]).all()
