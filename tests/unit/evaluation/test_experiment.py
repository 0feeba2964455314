from dataclasses import dataclass, field

import pytest
import torch

from nightshelf.evaluation.checkpoint_cache import MemoryCheckpointCache
from nightshelf.evaluation.experiment import Experiment
from nightshelf.models.blend import BlendConfig
from nightshelf.models.ease import EaseConfig
from nightshelf.models.trending import TrendingConfig
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import Cutoff
from nightshelf.training.trainer import Trainer
from tests.support.datasets import build_clustered_dataset, build_training_data, split_cluster_targets

DATASET, _ = build_clustered_dataset()
VALIDATION_TARGETS, HOLDOUT_TARGETS = split_cluster_targets()
EASE = EaseConfig(l2=(10.0, 1000.0))


@dataclass
class RecordingTrainerFactory:
    calls: list = field(default_factory=list)

    def __call__(self, config, cutoff):
        self.calls.append((config.name, cutoff))
        return Trainer(build_training_data(DATASET), seed=0)


@pytest.fixture(autouse=True)
def in_memory_tables(monkeypatch):
    targets = {Cutoff.BEFORE_VALIDATION: VALIDATION_TARGETS}
    monkeypatch.setattr("nightshelf.evaluation.experiment.load_dataset", lambda run, cutoff: DATASET)
    monkeypatch.setattr("nightshelf.evaluation.experiment.load_targets", lambda run, cutoff: targets[cutoff])
    monkeypatch.setattr("nightshelf.evaluation.experiment.load_holdout", lambda run, seed: HOLDOUT_TARGETS)


def create_experiment(cache=None):
    return Experiment(run=None, settings=Settings(top_n=4), create_trainer=RecordingTrainerFactory(), cache=cache)


def test_evaluate_candidate_tunes_before_validation_and_fits_before_the_holdout():
    experiment = create_experiment()
    model = experiment.evaluate_candidate(EASE)
    assert experiment.create_trainer.calls == [("ease", Cutoff.BEFORE_VALIDATION), ("ease", Cutoff.BEFORE_HOLDOUT)]
    assert len(model.checkpoint.config.l2) == 1
    assert model.holdout.metrics.recall > 0.8


def test_evaluate_candidate_builds_a_blend_from_cached_members():
    experiment = create_experiment(MemoryCheckpointCache())
    members = [experiment.train_candidate(config).checkpoint.config for config in (TrendingConfig(), EASE)]
    experiment.create_trainer.calls.clear()
    blend = experiment.evaluate_candidate(BlendConfig(), members)
    assert experiment.create_trainer.calls == []
    assert blend.holdout.metrics.recall > 0.8


def test_train_candidate_refits_uncached_members_to_the_same_blend():
    experiment = create_experiment(MemoryCheckpointCache())
    members = [experiment.train_candidate(config).checkpoint.config for config in (TrendingConfig(), EASE)]
    expected = experiment.train_candidate(BlendConfig(), members).checkpoint
    blend = create_experiment().train_candidate(BlendConfig(), members).checkpoint
    assert blend.config == expected.config
    torch.testing.assert_close(blend.weights, expected.weights, rtol=0, atol=0)


def test_tune_rejects_a_blend_without_members():
    with pytest.raises(NightshelfError, match="no models to combine"):
        create_experiment().tune(BlendConfig())


def test_select_winner_compares_the_candidates_with_popularity():
    experiment = create_experiment()
    results = {config.name: experiment.evaluate_candidate(config).holdout for config in (TrendingConfig(), EASE)}
    outcome = experiment.select_winner(results, top_n=4)
    assert outcome.decision.winner == "ease"
    assert outcome.popularity.users == results["ease"].metrics.users
