"""Trains the candidate models on a split through the pipeline's own path, and evaluates them on its targets."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

import pandas as pd
import torch
from filelock import FileLock, Timeout

from nightshelf.datasets.splits import Split
from nightshelf.evaluation.checkpoint_cache import MemoryCheckpointCache
from nightshelf.evaluation.experiment import Experiment
from nightshelf.evaluation.metrics import (
    HoldoutResult,
    Targets,
    UserMetrics,
    evaluate_full_ranking,
    evaluate_sampled_ranking,
)
from nightshelf.experiments.fingerprints import compute_fingerprint, compute_training_fingerprint
from nightshelf.experiments.labels import BEST_SIMPLE_LABEL, CHAMPION_LABEL, format_model_label
from nightshelf.experiments.simple_models import tune_simple_models
from nightshelf.experiments.tables import build_tables, get_experiment_run
from nightshelf.models.dataset import InteractionDataset, lookup_indices
from nightshelf.models.model_registry import get_model_traits
from nightshelf.models.score_features import get_score_features
from nightshelf.models.scorer import Scorer
from nightshelf.models.trending import Popularity, TrendLogRatioScorer
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.trainers import ProgressCallback, create_trainer
from nightshelf.readers.file_loading import list_data_files
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.model_configs import ModelConfig, NetworkConfig
from nightshelf.schemas.settings import DEFAULT_COLUMNS, CheckName, Settings, SettingScope, list_setting_keys
from nightshelf.schemas.step_results import StepResult
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.datasets import load_dataset
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.workspace import Workspace
from nightshelf.training.trainer import Trainer

_SAMPLED_TOP_N = 10
_BENCHMARK_SETTING_KEYS = list_setting_keys(SettingScope.BENCHMARK)
# These say how a log and its catalogue are read. Business rules and the user table apply to no split.
_INPUT_SETTING_KEYS = {
    *list_setting_keys(SettingScope.INGEST),
    *(f"{role}_column" for role in DEFAULT_COLUMNS),
    "date_order",
} - {"users", "users_columns"}


@contextmanager
def open_split(settings: Settings, split: Split, callback: PipelineCallback) -> Iterator[RunContext]:
    """Build or reuse the tables of `split`, and lock them. They hold no target, so no model can read one.

    Raises:
        InputError: Another process holds the lock, or ingestion would drop some of the split's events.
    """
    workspace = Workspace.open(settings.workspace)
    settings = _select_benchmark_settings(settings, split)
    inputs: list[object] = [
        int(pd.util.hash_pandas_object(split.events, index=False).sum()),
        settings.model_dump(include={"tables", "seed", "time_zone", "repeats", *_INPUT_SETTING_KEYS}),
    ]
    for path in filter(None, (settings.events, settings.catalogue)):
        file_infos = (file.get_info() for file in list_data_files(path))
        inputs += [(info.size, info.mtime_ns) for info in file_infos]
    fingerprint = compute_fingerprint(["jobs", "readers"], inputs)
    run = get_experiment_run(workspace, split.date, fingerprint)
    try:
        lock = FileLock((run.directory / ".lock").path).acquire(blocking=False)
    except Timeout:
        raise InputError("Another benchmark is using this split. Wait, or name another --workspace.") from None
    with lock:
        if not split.is_from_log:
            run.experiment_events_file.write_bytes(split.events.to_parquet(index=False))
            settings = settings.with_generated_log(run.experiment_events_file.path)
        profile = profile_log(settings, split.date, read_forgotten_users(workspace) if split.is_from_log else None)
        if profile.summary.rows_kept != len(split.events):
            raise InputError(f"The split for {split.date} would lose rows: {profile.summary.dropped}.")
        yield build_tables(settings, run, profile, None, callback)


def index_targets(split: Split, dataset: InteractionDataset) -> Targets:
    """Convert the targets of `split` to indices of `dataset`. An item without training events gets -1."""
    return Targets(
        users=lookup_indices(split.targets["user_id"].tolist(), dataset.user_ids),
        items=lookup_indices(split.targets["item_id"].tolist(), dataset.item_ids),
    )


def _select_benchmark_settings(settings: Settings, split: Split) -> Settings:
    """Keep only the relevant settings. Anomaly checks only warn, because they compare with the latest release."""
    keys = [*_BENCHMARK_SETTING_KEYS, *(_INPUT_SETTING_KEYS if split.is_from_log else ())]
    values = {key: getattr(settings, key) for key in keys} | {"accept": get_args(CheckName.__value__)}
    if not split.is_from_log:  # its times are artificial, or its targets aren't those of a period
        time_scales = TimeScales().with_overrides(
            settings.tables.holdout_days, settings.tables.trend_half_life_days
        )
        values["tables"] = settings.tables.model_copy(update=time_scales.model_dump())
    return Settings().model_copy(update=values)


@dataclass(frozen=True)
class Benchmark:
    """Evaluates models on `split`, whose tables `open_split` built in `context`."""

    context: RunContext
    split: Split

    def evaluate_models(self, gate: bool) -> Iterator[tuple[str, pd.DataFrame]]:
        """Evaluate the reference baselines, each candidate model, and each network's warm start.

        Args:
            gate: Whether to also report the model that the gate selects, as "champion".

        Yields:
            A model's label, and its results in the columns user_id, protocol, measure and value.
        """
        settings = self.context.settings
        user_count = len(self._dataset.user_ids)
        item_count = len(self._dataset.item_ids)
        yield "popularity", self._evaluate_scorer(Popularity(user_count, item_count))
        yield "trend term alone", self._evaluate_scorer(TrendLogRatioScorer(user_count, item_count))
        if self.split.is_from_log:
            yield from self._evaluate_simple_models()

        experiment = Experiment(self.context.run, settings, self._create_trainer, MemoryCheckpointCache())
        tuned_configs: list[ModelConfig] = []
        holdout_results: dict[str, HoldoutResult] = {}
        test_results: dict[str, pd.DataFrame] = {}
        for config in settings.list_compared_configs():
            with self._report_step(config.name):
                if gate:
                    candidate = experiment.evaluate_candidate(config, tuned_configs)
                    holdout_results[config.name] = candidate.holdout
                    tuned_config = candidate.checkpoint.config
                else:
                    tuned_config = experiment.tune(config, tuned_configs).config
                tuned_configs.append(tuned_config)
                checkpoint = experiment.fit(tuned_config, Cutoff.ALL).checkpoint
                test_results[config.name] = self._evaluate_scorer(checkpoint.create_scorer(self._dataset))
            label = format_model_label(config.name, settings)
            yield label, test_results[config.name]
            for ablation, scorer in self._create_ablations(tuned_config):
                yield f"{label}: {ablation}", self._evaluate_scorer(scorer)
        if gate:
            competitors = {name: holdout_results[name] for name in settings.list_selectable_models()}
            winner = experiment.select_winner(competitors, settings.top_n).decision.winner
            yield format_model_label(CHAMPION_LABEL, settings), test_results[winner]

    def _evaluate_simple_models(self) -> Iterator[tuple[str, pd.DataFrame]]:
        with self._report_step("simple models"):
            targets = index_targets(self.split, self._dataset)
            evaluated_scorers = tune_simple_models(self._dataset, targets, self.context.settings.top_n)
            results = {name: self._evaluate_scorer(scorer) for name, (_, scorer) in evaluated_scorers.items()}
        for name, result in results.items():
            yield f"{name}, tuned on the test", result
        yield BEST_SIMPLE_LABEL, results[max(evaluated_scorers, key=lambda name: evaluated_scorers[name][0])]

    def _create_ablations(self, config: ModelConfig) -> Iterator[tuple[str, Scorer]]:
        """Yield a network's labeled warm start models, which are restored from the resume state."""
        if not get_model_traits(config.name).is_network:
            return
        assert isinstance(config, NetworkConfig)
        if not config.warm_start:
            return
        trainer = self._create_trainer(config, Cutoff.ALL)
        network, _ = trainer.fit_warm_start(config.without_features())
        yield "warm start alone", network.get_factorization()
        if any(config.get_feature_weights()[key] for key in get_score_features(self._dataset)):
            network, _ = trainer.fit_warm_start(config)
            yield "warm start and terms", network.get_factorization()

    def _create_trainer(self, config: ModelConfig, cutoff: Cutoff) -> Trainer:
        context = self.context
        fingerprint = compute_training_fingerprint(config, context.settings.top_n)
        cutoff_name = cutoff.name.lower()
        resume_directory = Path(context.run.directory.path, "resume", f"{config.name}-{fingerprint}", cutoff_name)
        callback = ProgressCallback(context.callback, cutoff_name.replace("_", " "))
        return replace(create_trainer(context, config, cutoff, callback), resume_directory=resume_directory)

    def _evaluate_scorer(self, scorer: Scorer) -> pd.DataFrame:
        """Rank all items, and also the split's own negatives if it has any."""
        dataset = self._dataset
        top_n = self.context.settings.top_n
        scorer.to(dataset.device).prepare(dataset)
        targets = index_targets(self.split, dataset)
        full_metrics, _ = evaluate_full_ranking(scorer, dataset, targets, top_n)
        frames = [self._convert_to_frame(full_metrics, "full", top_n)]
        if self.split.negatives:
            negative_ids = [item for user in self.split.targets["user_id"] for item in self.split.negatives[user]]
            negatives = lookup_indices(negative_ids, dataset.item_ids).view(len(targets.users), -1)
            candidates = torch.cat([targets.items[:, None], negatives], 1)
            sampled_metrics = evaluate_sampled_ranking(scorer, targets.users, candidates, _SAMPLED_TOP_N)
            frames.append(self._convert_to_frame(sampled_metrics, "sampled", _SAMPLED_TOP_N))
        return pd.concat(frames)

    def _convert_to_frame(self, metrics: UserMetrics, protocol: str, top_n: int) -> pd.DataFrame:
        measures = {"HR": metrics.hit_rate, "Recall": metrics.recall, "NDCG": metrics.ndcg}
        if protocol == "sampled" or not self.split.targets["user_id"].duplicated().any():
            del measures["Recall"]  # with one target per user, it equals the hit rate
        frame = pd.DataFrame({f"{name}@{top_n}": values.numpy() for name, values in measures.items()})
        frame["user_id"] = [self._dataset.user_ids[user] for user in metrics.users.tolist()]
        return frame.melt("user_id", var_name="measure").assign(protocol=protocol)

    @cached_property
    def _dataset(self) -> InteractionDataset:
        return load_dataset(self.context.run, Cutoff.ALL)

    @contextmanager
    def _report_step(self, name: str) -> Iterator[None]:
        start_time = time.perf_counter()
        self.context.callback.on_step_start(name)
        yield
        self.context.callback.on_step_end(name, StepResult(seconds=time.perf_counter() - start_time))
