"""A model from another package takes part in `benchmark` and `tune` through its spec alone."""

import datetime as dt
import math
import sys

import pytest

from nightshelf.experiments.benchmark import Benchmark, open_split
from nightshelf.experiments.benchmark_tasks import create_log_task
from nightshelf.experiments.tuning import tune_model
from nightshelf.models.model_registry import refresh_models
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.schemas.settings import Settings
from nightshelf.storage.workspace import Workspace
from tests.support.commands import DATE, write_generated_log

PLUGIN_SOURCE = """
from dataclasses import dataclass

import torch

from nightshelf.models.scorer import Estimator
from nightshelf.models.search_space import FloatRange
from nightshelf.models.spec import ModelSpec
from nightshelf.schemas.model_configs import ModelConfig


@dataclass(frozen=True, kw_only=True)
class CooccurrenceConfig(ModelConfig):
    name = "cooccurrence"

    exponent: float = 0.5


class Cooccurrence(Estimator):
    def __init__(self, config, user_count, item_count):
        super().__init__(user_count, item_count)
        self.config = config

    def score(self, users, candidates):
        dataset = self.dataset
        matrix = torch.zeros(len(dataset.user_ids), len(dataset.item_ids))
        matrix[dataset.by_user.get_row_indices(), dataset.by_user.column_indices] = 1
        scores = matrix[users] @ matrix.T @ matrix / (1 + matrix.sum(0)) ** self.config.exponent
        return scores.log1p().gather(1, candidates.expand(len(users), -1))


SPEC = ModelSpec(
    name="cooccurrence",
    config_class=CooccurrenceConfig,
    presets={"default": CooccurrenceConfig()},
    builder=Cooccurrence,
    search_space={"exponent": FloatRange(0, 1)},
)
"""


@pytest.fixture
def installed_plugin(tmp_path):
    site_directory = tmp_path / "site"
    metadata_directory = site_directory / "cooccurrence_plugin-1.0.dist-info"
    metadata_directory.mkdir(parents=True)
    (metadata_directory / "METADATA").write_text("Name: cooccurrence-plugin\nVersion: 1.0\n")
    (metadata_directory / "entry_points.txt").write_text(
        "[nightshelf.models]\ncooccurrence = cooccurrence_plugin:SPEC\n"
    )
    (site_directory / "cooccurrence_plugin.py").write_text(PLUGIN_SOURCE)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site_directory)
        refresh_models()
        yield
    sys.modules.pop("cooccurrence_plugin", None)
    refresh_models()


@pytest.mark.usefixtures("spark", "installed_plugin")
def test_plugin_model_is_benchmarked_blended_and_tuned(tmp_path):
    settings = Settings(
        events=str(write_generated_log(tmp_path / "log.csv")),
        workspace=str(tmp_path / "workspace"),
        models=["trending", "cooccurrence", "blend"],
    )
    Workspace.open(settings.workspace).create()
    (split,) = create_log_task(settings, [DATE - dt.timedelta(20)]).splits.values()
    with open_split(settings, split, PipelineCallback()) as context:
        results = dict(Benchmark(context, split).evaluate_models(gate=True))
        trials = tune_model(context, "cooccurrence", deadline=math.inf, max_trials=3)

    ndcg = {label: frame.query("measure == 'NDCG@10'")["value"].mean() for label, frame in results.items()}
    assert ndcg["cooccurrence"] > ndcg["popularity"]
    assert ndcg["blend of trending, cooccurrence"] > ndcg["trending"]
    assert [list(trial.changes) for trial in trials] == [[], ["exponent"], ["exponent"]]
