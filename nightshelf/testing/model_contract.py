"""The behavior that the pipeline expects of every model, as pytest tests."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import ClassVar

import pytest
import torch
from torch import Tensor

from nightshelf.evaluation.metrics import evaluate_scorer
from nightshelf.models.blend import BlendConfig
from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import dump_model_config, get_model_spec, get_model_traits, parse_model_config
from nightshelf.models.scorer import Scorer
from nightshelf.models.spec import ModelTraits
from nightshelf.models.trending import TrendingConfig
from nightshelf.schemas.model_configs import ModelConfig, NetworkConfig, ScoreFeatureConfig
from nightshelf.scoring.policy import RankingPolicy
from nightshelf.scoring.top_n import compute_top_n
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import load_checkpoint, save_checkpoint
from nightshelf.testing.datasets import ClusteredData, build_clustered_data, build_dataset, build_training_data
from nightshelf.training.trainer import Trainer

_HISTORIES = [[3, 0, 5, 1, 6], [2], [6, 2, 3], [], [1, 3, 4, 0]]
_ITEM_COUNT = 8  # no user has the last item
_TARGETS_PER_USER = 4
_TRAINED_EPOCH_COUNT = 15


class ModelContractTests:
    """Subclass this in a test module, with a name that starts with `Test`, and set `model_name`.

    The tests train on fewer than 100 users and 50 items. Override the fixture `config` to test another config
    than the default preset, such as a smaller one.

    Attributes:
        model_name: The name under which the model is registered.
        min_recall: The recall@4 that a personalized model must exceed on planted clusters. Chance is 0.1.
    """

    model_name: ClassVar[str]
    min_recall: ClassVar[float] = 0.8

    @pytest.fixture(scope="class")
    @classmethod
    def config(cls) -> ModelConfig:
        """The config under test."""
        config: ModelConfig = get_model_spec(cls.model_name).default_config
        return config

    @classmethod
    def limit_training(cls, config: ModelConfig, epoch_count: int) -> ModelConfig:
        """Return the first variant of `config`. A network gets `epoch_count` epochs in each stage."""
        config = config.list_variants()[0]
        if not isinstance(config, NetworkConfig):
            return config
        warm_start = config.warm_start and replace(config.warm_start, epochs=epoch_count)
        return replace(config, warm_start=warm_start, training=replace(config.training, epochs=epoch_count))

    @pytest.fixture(scope="class")
    @classmethod
    def clustered_data(cls) -> ClusteredData:
        """A dataset in which each user's targets are the remaining items of their cluster."""
        return build_clustered_data()

    @pytest.fixture(scope="class")
    @classmethod
    def checkpoint(cls, config: ModelConfig, clustered_data: ClusteredData) -> Checkpoint:
        """The model, tuned and trained on `clustered_data`."""
        trainer = Trainer(build_training_data(clustered_data.dataset), seed=0)
        limited_config = cls.limit_training(config, _TRAINED_EPOCH_COUNT)
        return trainer.tune(limited_config, clustered_data.validation_targets, _TARGETS_PER_USER).checkpoint

    @pytest.fixture
    def scorer(self, checkpoint: Checkpoint, clustered_data: ClusteredData) -> Scorer:
        """The trained model, prepared for `clustered_data`."""
        return checkpoint.create_scorer(clustered_data.dataset)

    def test_spec_matches_traits_read_from_source(self, config: ModelConfig) -> None:
        spec = get_model_spec(config.name)
        traits = get_model_traits(config.name)
        for trait in fields(ModelTraits):
            assert getattr(traits, trait.name) == getattr(spec, trait.name)

    def test_spec_requires_network_config_for_sampled_examples(self, config: ModelConfig) -> None:
        assert get_model_spec(config.name).is_network == isinstance(config, NetworkConfig)

    def test_spec_searches_keys_of_its_config(self, config: ModelConfig) -> None:
        searched_fields = {key.partition(".")[0] for key in get_model_spec(config.name).search_space}
        assert searched_fields <= dump_model_config(config).keys()

    def test_presets_round_trip_through_json(self, config: ModelConfig) -> None:
        for preset in get_model_spec(config.name).presets.values():
            stored_values = json.loads(json.dumps(dump_model_config(preset)))
            assert parse_model_config(config.name, stored_values) == preset

    def test_score_returns_finite_float32_for_each_pair(self, scorer: Scorer) -> None:
        scores = _score_all_pairs(scorer)
        assert scores.shape == (len(scorer.dataset.user_ids), len(scorer.dataset.item_ids))
        assert scores.dtype == torch.float32
        assert scores.isfinite().all()

    def test_score_accepts_separate_candidates_for_each_user(self, scorer: Scorer) -> None:
        users = torch.tensor([5, 0, 17])
        candidates = torch.tensor([[9, 2], [2, 40], [31, 0]])
        expected_scores = _score_all_pairs(scorer)[users[:, None], candidates]
        torch.testing.assert_close(scorer.score(users, candidates), expected_scores, atol=1e-4, rtol=1e-4)

    def test_score_result_can_be_modified(self, scorer: Scorer) -> None:
        expected_scores = _score_all_pairs(scorer).clone()
        _score_all_pairs(scorer).contiguous().fill_(-torch.inf)
        assert torch.equal(_score_all_pairs(scorer), expected_scores)

    def test_model_recovers_planted_clusters(
        self, config: ModelConfig, scorer: Scorer, clustered_data: ClusteredData
    ) -> None:
        traits = get_model_traits(config.name)
        if traits.requires_repeats or not traits.is_personalized:
            pytest.skip("The model does not personalize the ranking of unseen items.")
        metrics = evaluate_scorer(scorer, clustered_data.dataset, clustered_data.test_targets, _TARGETS_PER_USER)
        assert metrics.recall > self.min_recall

    def test_checkpoint_round_trips_through_files(
        self, checkpoint: Checkpoint, scorer: Scorer, tmp_path: Path
    ) -> None:
        loaded = _save_and_load(checkpoint, tmp_path)
        assert loaded.config == checkpoint.config
        assert torch.equal(_score_all_pairs(loaded.create_scorer(scorer.full_dataset)), _score_all_pairs(scorer))

    def test_checkpoint_can_be_a_blend_member(self, checkpoint: Checkpoint, scorer: Scorer, tmp_path: Path) -> None:
        if get_model_traits(checkpoint.config.name).is_ensemble:
            pytest.skip("Blends are not nested.")
        dataset = scorer.full_dataset
        members = [checkpoint, _fit_checkpoint(TrendingConfig(), dataset)]
        config = BlendConfig.from_weights({member.config: 0.5 for member in members})
        blend = _save_and_load(Checkpoint.from_members(config, members), tmp_path)
        assert blend.config == config
        assert _score_all_pairs(blend.create_scorer(dataset)).isfinite().all()

    def test_checkpoint_keeps_scores_when_new_ids_shift_indices(self, config: ModelConfig) -> None:
        """This fails if a tensor with a row for each id is missing from `user_tables` or `item_tables`."""
        config = self.limit_training(config, 1)
        if isinstance(config, ScoreFeatureConfig):
            config = config.without_features()
        dataset = build_dataset(_HISTORIES, _ITEM_COUNT)
        later_dataset = build_dataset(
            [[0], *([item + 1 for item in history] for history in _HISTORIES)],
            _ITEM_COUNT + 1,
            ["a new user", *dataset.user_ids],
            ["a new item", *dataset.item_ids],
        )
        checkpoint = _fit_checkpoint(config, dataset)
        expected_scores = _score_all_pairs(checkpoint.create_scorer(dataset))
        later_scores = _score_all_pairs(checkpoint.create_scorer(later_dataset))
        # A popularity score depends on the number of events, which the new user changes.
        tolerance = 1e-5 if get_model_traits(config.name).is_personalized else 0.02
        torch.testing.assert_close(later_scores[1:, 1:], expected_scores, rtol=0, atol=tolerance)

    def test_fit_is_deterministic_for_a_seed(self, config: ModelConfig) -> None:
        config = self.limit_training(config, 1)
        dataset = build_dataset(_HISTORIES, _ITEM_COUNT)
        first_weights = _fit_checkpoint(config, dataset, seed=7).weights
        second_weights = _fit_checkpoint(config, dataset, seed=7).weights
        torch.testing.assert_close(first_weights, second_weights, rtol=0, atol=0)

    def test_model_lists_unseen_items_after_one_interaction(self, config: ModelConfig) -> None:
        dataset = build_dataset([[0]], 3)
        scorer = _fit_checkpoint(self.limit_training(config, 1), dataset).create_scorer(dataset)
        lists = compute_top_n(scorer, dataset, torch.tensor([0]), RankingPolicy(2))
        assert sorted(lists.items[0].tolist()) == [1, 2]
        assert lists.scores.isfinite().all()


def _fit_checkpoint(config: ModelConfig, dataset: InteractionDataset, seed: int = 0) -> Checkpoint:
    return Trainer(build_training_data(dataset), seed).fit(config)


def _save_and_load(checkpoint: Checkpoint, directory: Path) -> Checkpoint:
    save_checkpoint(checkpoint, Location.from_path(directory))
    return load_checkpoint(Location.from_path(directory))


def _score_all_pairs(scorer: Scorer) -> Tensor:
    dataset = scorer.dataset
    return scorer.score(torch.arange(len(dataset.user_ids)), torch.arange(len(dataset.item_ids))[None])
