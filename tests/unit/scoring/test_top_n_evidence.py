"""A model lists only items for which it has evidence, and the fallback fills the remaining ranks."""

from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from nightshelf.models.blend import BlendConfig
from nightshelf.models.buy_again import BuyAgainConfig
from nightshelf.models.ease import EaseConfig
from nightshelf.models.trending import TrendingConfig
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_dataset, build_training_data
from tests.support.model_configs import MODEL_CONFIGS, shrink_config

EASE = EaseConfig(l2=(30.0,))
# User 0's item co-occurs with items 1 and 2. No other user has user 1's item. Item 3 is trending.
SPARSE_DATASET = build_dataset([[0], [7], [0, 1], [0, 1], [0, 2], *[[4, 3]] * 5, [3], [5], [6]], 8)


def fit_scorer(config, dataset):
    return Trainer(build_training_data(dataset), 0).fit(config).create_scorer(dataset)


def list_model_items(config, dataset, user):
    lists = compute_top_n(fit_scorer(config, dataset), dataset, torch.tensor([user]), RankingPolicy(4))
    return lists.items[lists.from_model].tolist()


def allow_repeats(dataset):
    counts = torch.ones(len(dataset.by_user.column_indices))
    return replace(dataset, by_user=replace(dataset.by_user, counts=counts))


@pytest.mark.parametrize("candidate_count", [None, 7], ids=["exact", "candidates"])
def test_ease_fills_ranks_without_evidence_from_the_fallback(candidate_count):
    lists = compute_top_n(
        fit_scorer(EASE, SPARSE_DATASET), SPARSE_DATASET, torch.tensor([0]), RankingPolicy(3), candidate_count
    )
    assert lists.items.tolist() == [[1, 2, 3]]
    assert lists.from_model.tolist() == [[True, True, False]]


def test_ease_has_no_evidence_through_a_chain_of_users():
    dataset = build_dataset([[0], [0, 1], [1, 2], [2, 3], [3, 4]], 5)
    assert list_model_items(EASE, dataset, user=0) == [1]


def test_ease_keeps_negative_scores_on_a_dense_log():
    histories = torch.rand(60, 20, generator=torch.Generator().manual_seed(0)).argsort()[:, :12]
    dataset = build_dataset(histories.tolist(), 20)
    lists = compute_top_n(fit_scorer(EaseConfig(l2=(0.1,)), dataset), dataset, torch.arange(60), RankingPolicy(8))
    assert (lists.scores < 0).any()
    assert lists.from_model.all()


@given(st.lists(st.lists(st.integers(0, 11), unique=True, min_size=1, max_size=3), min_size=1, max_size=12))
def test_ease_lists_exactly_the_cooccurring_items_of_a_sparse_log(histories):
    dataset = build_dataset(histories, 12)
    with patch("nightshelf.models.ease._WEIGHTS_PER_CHUNK", 40):
        lists = compute_top_n(
            fit_scorer(EaseConfig(l2=(1000.0,)), dataset), dataset, torch.arange(len(histories)), RankingPolicy(12)
        )
    for user, history in enumerate(histories):
        expected = {item for other in histories if set(other) & set(history) for item in other} - set(history)
        assert set(lists.items[user][lists.from_model[user]].tolist()) == expected


def test_buy_again_lists_only_the_users_own_items():
    assert sorted(list_model_items(BuyAgainConfig(), allow_repeats(SPARSE_DATASET), user=4)) == [0, 2]


def test_blend_lists_the_union_of_its_members_evidence():
    config = BlendConfig.from_weights({EASE: 0.5, BuyAgainConfig(): 0.5})
    assert sorted(list_model_items(config, allow_repeats(SPARSE_DATASET), user=0)) == [0, 1, 2]


def test_blend_with_trending_ranks_all_items_for_a_user_with_evidence():
    assert (
        len(list_model_items(BlendConfig.from_weights({EASE: 0.5, TrendingConfig(): 0.5}), SPARSE_DATASET, user=0))
        == 4
    )


@pytest.mark.parametrize(
    "config",
    [
        EASE,
        BlendConfig.from_weights({EASE: 0.5, TrendingConfig(): 0.5}),
        *(
            shrink_config(MODEL_CONFIGS[f"{name}-default"], 1)
            for name in ("deepicf", "conet", "convncf", "comet", "blend")
        ),
    ],
    ids=lambda config: "+".join(member.name for member in config.list_members()),
)
def test_top_n_gives_the_fallback_to_a_user_who_shares_no_item(config):
    assert list_model_items(config, SPARSE_DATASET, user=1) == []


def test_network_lists_the_repeats_of_a_user_who_shares_no_item():
    assert list_model_items(
        shrink_config(MODEL_CONFIGS["conet-default"], 1), allow_repeats(SPARSE_DATASET), user=1
    ) == [7]
