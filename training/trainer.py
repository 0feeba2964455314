"""Turns a model config into a checkpoint: by tuning, by fitting from scratch, or by incremental fitting."""

import logging
import zlib
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from nightshelf.evaluation.metrics import Targets, evaluate_sampled_ranking, evaluate_scorer, sample_candidates
from nightshelf.models.blend import BlendConfig
from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import build_model, get_model_spec
from nightshelf.models.network import Network
from nightshelf.models.score_features import get_score_features
from nightshelf.models.scorer import Estimator, Scorer
from nightshelf.schemas.model_configs import ModelConfig, NetworkConfig, TrainingConfig
from nightshelf.training.blend_weights import fit_feature_weights
from nightshelf.training.examples import ExampleSource, TrainingData
from nightshelf.training.incremental import NewInteractions, shorten_training
from nightshelf.training.loop import TrainingCallback, Validator, train_network

logger = logging.getLogger(__name__)

_MAX_VALIDATION_USERS = 3000
# The stage names are inputs of the random seeds, and parts of MLflow's metric names.
WARM_START_STAGE = "warm_start"
NETWORK_STAGE = "network"


class TuningResult(NamedTuple):
    """The best checkpoint, whose config holds the selected hyperparameters, and its validation NDCG."""

    checkpoint: Checkpoint
    ndcg: float


def compute_stopping_metric(compute_ndcg: Validator, dataset: InteractionDataset, network: Network[Any]) -> float:
    """Compute the early-stopping metric: the mean of the validation NDCG with and without the score features.

    After few steps the log-odds are near zero, so the NDCG with features measures only the features, and a trend
    can make the first epoch the best. The NDCG without features measures what was learned, but is near zero
    where only recent items are relevant, as in a news log.

    Args:
        compute_ndcg: Prepares a network for `dataset` and returns its validation NDCG.
    """
    ndcg_with_features = compute_ndcg(network)
    feature_weights = network.config.get_feature_weights()
    if not any(feature_weights[key] for key in get_score_features(dataset)):
        return ndcg_with_features
    with network.disable_features():
        ndcg_without_features = compute_ndcg(network)
    return (ndcg_with_features + ndcg_without_features) / 2


@dataclass(frozen=True)
class Trainer:
    """Trains any registered model on the data of one cutoff, as its spec's `example_kind` requires.

    Attributes:
        resume_directory: If given, each stage saves its state there after every epoch, and resumes from it.
    """

    data: TrainingData
    seed: int
    callback: TrainingCallback = field(default_factory=TrainingCallback)
    resume_directory: Path | None = None

    def tune(self, config: ModelConfig, targets: Targets, top_n: int) -> TuningResult:
        """Select a network's epoch counts or another model's best variant, and fit the "auto" feature weights.

        Args:
            targets: Validation interactions that follow the cutoff.
            top_n: The list length of the NDCG that is maximized.
        """
        dataset = self.data.dataset
        targets = targets.sample_users(_MAX_VALIDATION_USERS, self.seed)
        spec = get_model_spec(config.name)
        negative_count = None
        if spec.is_network:
            assert isinstance(config, NetworkConfig)
            negative_count = config.validation_negatives
        compute_ndcg = partial(self._compute_ndcg, targets=targets, top_n=top_n, negative_count=negative_count)
        validate = partial(compute_stopping_metric, compute_ndcg, dataset)

        def evaluate_variant(variant: ModelConfig) -> TuningResult:
            checkpoint = self._fit_checkpoint(variant, validate)
            if not spec.is_ensemble:  # `fit_blend_weights` fits a blend's feature weights
                checkpoint = fit_feature_weights(checkpoint, dataset, targets, self.seed)
            ndcg = compute_ndcg(checkpoint.create_scorer(dataset))
            logger.info("model=%s validation_ndcg=%.5f config=%s", config.name, ndcg, checkpoint.config)
            return TuningResult(checkpoint, ndcg)

        return max(map(evaluate_variant, config.list_variants()), key=lambda result: result.ndcg)

    def fit(self, config: ModelConfig) -> Checkpoint:
        """Train a tuned `config` from scratch, for all of its epochs."""
        return self._fit_checkpoint(config, validate=None)

    def fit_incrementally(self, checkpoint: Checkpoint) -> Checkpoint:
        """Continue training from the `checkpoint` of an earlier cutoff, at a fraction of the cost of `fit`.

        The model is fitted from scratch if it is not a network, or if too many interactions are new to it.
        """
        config = checkpoint.config
        spec = get_model_spec(config.name)
        if spec.is_ensemble:
            assert isinstance(config, BlendConfig)
            members = [
                self._for_member(member.config).fit_incrementally(member) for member in checkpoint.list_members()
            ]
            return Checkpoint.from_members(config, members)
        dataset = self.data.dataset
        new_interactions = NewInteractions(checkpoint, dataset)
        if not spec.is_network or not new_interactions.allows_incremental_training:
            return self.fit(config)

        assert isinstance(config, NetworkConfig)
        # The seed depends on the data, so that each run replays different old examples.
        seed = zlib.crc32(f"{dataset.last_event_time} {len(dataset.by_user.column_indices)}".encode(), self.seed)
        trainer = replace(self, seed=seed)
        network = trainer._build_network(config)
        checkpoint.load_into(network, dataset)

        def train_stage(stage: str, module: Network[Any], source: ExampleSource, training: TrainingConfig) -> None:
            short_training = shorten_training(training, source)
            trainer._train_stage(
                stage, module, new_interactions.oversample_examples(source), short_training, validate=None
            )

        if config.warm_start:
            train_stage(WARM_START_STAGE, network.get_factorization(), self.data.pairs, config.warm_start)
        train_stage(NETWORK_STAGE, network, self._get_example_source(config), config.training)
        return Checkpoint.from_scorer(config, network, dataset)

    def fit_warm_start(
        self, config: NetworkConfig, validate: Validator | None = None
    ) -> tuple[Network[Any], NetworkConfig]:
        """Build a network and run only its warm start stage, if it has one.

        Args:
            validate: The early-stopping metric. Without it, all epochs run.

        Returns:
            The network, and `config` with the number of warm start epochs that were kept.
        """
        network = self._build_network(config)
        if config.warm_start:
            warm_start = self._train_stage(
                WARM_START_STAGE, network.get_factorization(), self.data.pairs, config.warm_start, validate
            )
            config = replace(config, warm_start=warm_start)
        return network, config

    def _fit_checkpoint(self, config: ModelConfig, validate: Validator | None) -> Checkpoint:
        spec = get_model_spec(config.name)
        if spec.is_ensemble:
            assert isinstance(config, BlendConfig)
            members = [self._for_member(member).fit(member) for member in config.list_members()]
            return Checkpoint.from_members(config, members)
        if spec.is_network:
            assert isinstance(config, NetworkConfig)
            return self._fit_network(config, validate)
        scorer = self._build_scorer(config)
        assert isinstance(scorer, Estimator)
        scorer.fit(self.data.dataset)
        logger.info("model=%s stage=fit examples=%d", config.name, len(self.data.dataset.by_user.column_indices))
        return Checkpoint.from_scorer(config, scorer, self.data.dataset)

    def _fit_network(self, config: NetworkConfig, validate: Validator | None) -> Checkpoint:
        network, config = self.fit_warm_start(config, validate)
        source = self._get_example_source(config)
        training = self._train_stage(NETWORK_STAGE, network, source, config.training, validate)
        return Checkpoint.from_scorer(replace(config, training=training), network, self.data.dataset)

    def _compute_ndcg(self, scorer: Scorer, targets: Targets, top_n: int, negative_count: int | None) -> float:
        """Rank the targets among `negative_count` sampled items, or among all items if that is None."""
        dataset = self.data.dataset
        scorer.prepare(dataset)
        if negative_count and len(targets.users):
            candidates = sample_candidates(dataset, targets, negative_count, self.seed)
            return float(evaluate_sampled_ranking(scorer, targets.users, candidates, top_n).ndcg.mean())
        return evaluate_scorer(scorer, dataset, targets, top_n).ndcg

    def _get_example_source(self, config: NetworkConfig) -> ExampleSource:
        return self.data.triples if get_model_spec(config.name).example_kind == "triples" else self.data.pairs

    def _build_scorer(self, config: ModelConfig) -> Scorer:
        # Different initial weights decorrelate the models' errors, which benefits a blend.
        torch.manual_seed(zlib.crc32(config.name.encode(), self.seed))
        dataset = self.data.dataset
        return build_model(config, len(dataset.user_ids), len(dataset.item_ids)).to(dataset.device)

    def _build_network(self, config: NetworkConfig) -> Network[Any]:
        network = self._build_scorer(config)
        assert isinstance(network, Network)
        return network

    def _train_stage(
        self,
        stage: str,
        network: Network[Any],
        source: ExampleSource,
        training: TrainingConfig,
        validate: Validator | None,
    ) -> TrainingConfig:
        """Train `network` in place, and return `training` with the number of epochs that were kept."""
        kept_epochs = train_network(
            network,
            self.data.dataset,
            source,
            training,
            seed=self.seed,
            stage=stage,
            callback=self.callback,
            validate=validate,
            resume_path=self.resume_directory and self.resume_directory / f"{stage}.pt",
        )
        return replace(training, epochs=kept_epochs)

    def _for_member(self, member: ModelConfig) -> Self:
        resume_directory = self.resume_directory and self.resume_directory / member.name
        return replace(self, callback=self.callback.for_member(member.name), resume_directory=resume_directory)
