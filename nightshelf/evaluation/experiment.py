"""The tune-fit-evaluate path that the pipeline, `benchmark` and `tune` share.

| Operation | Trains on | Is measured on |
|---|---|---|
| `tune` | the events before the validation period | the validation targets |
| `evaluate_candidate`, `select_winner` | the events before the hold-out | the hold-out targets |
| `refit` | all events | |
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from nightshelf.evaluation import gate
from nightshelf.evaluation.checkpoint_cache import CheckpointCache
from nightshelf.evaluation.metrics import HoldoutResult, evaluate_holdout, evaluate_popularity
from nightshelf.models.blend import BlendConfig
from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import get_model_spec
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.datasets import load_dataset
from nightshelf.storage.runs import RunDirectory
from nightshelf.training.blend_weights import fit_blend_weights
from nightshelf.training.data_loading import load_holdout, load_targets
from nightshelf.training.trainer import Trainer

type TrainerFactory = Callable[[ModelConfig, Cutoff], Trainer]


@dataclass(frozen=True)
class TunedModel:
    """A config with its epoch counts, variant and weights selected.

    Attributes:
        validation_ndcg: None for a blend, whose weights are fitted by likelihood.
    """

    config: ModelConfig
    validation_ndcg: float | None


@dataclass(frozen=True)
class FittedModel:
    """A checkpoint, and the dataset that it was trained on."""

    checkpoint: Checkpoint
    dataset: InteractionDataset


@dataclass(frozen=True)
class EvaluatedModel(FittedModel):
    """A model that was trained on the events before the hold-out, and its result on the hold-out."""

    holdout: HoldoutResult


@dataclass(frozen=True)
class GateOutcome:
    """The gate's decision, and the metrics of the popularity baseline that it compared the models with."""

    decision: gate.GateDecision
    popularity: Metrics


@dataclass(frozen=True)
class Experiment:
    """Tunes, fits and compares models on one run's tables.

    Attributes:
        create_trainer: Returns a trainer for a config on the data of a cutoff. The caller attaches its progress
            reporting and its resume directory there.
        cache: Receives the checkpoints of `tune` and `fit`, and supplies a blend's members. A member that it
            lacks is trained again.
    """

    run: RunDirectory
    settings: Settings
    create_trainer: TrainerFactory
    cache: CheckpointCache | None = None

    def tune(self, config: ModelConfig, members: Sequence[ModelConfig] = ()) -> TunedModel:
        """Select the open hyperparameters of `config` on the validation targets.

        Args:
            members: If `config` is the blend, the tuned configs of the models to combine. Otherwise unused.

        Raises:
            NightshelfError: `config` is the blend and `members` is empty.
        """
        cutoff = Cutoff.BEFORE_VALIDATION
        if get_model_spec(config.name).is_ensemble:
            return TunedModel(self._tune_blend(members), validation_ndcg=None)
        trainer = self.create_trainer(config, cutoff)
        result = trainer.tune(config, load_targets(self.run, cutoff), self.settings.top_n)
        if self.cache:
            self.cache.save(result.checkpoint, cutoff)
        return TunedModel(result.checkpoint.config, result.ndcg)

    def fit(self, config: ModelConfig, cutoff: Cutoff) -> FittedModel:
        """Fit a tuned `config` from scratch on the events before `cutoff`. A blend reuses its cached members."""
        if get_model_spec(config.name).is_ensemble:
            assert isinstance(config, BlendConfig)
            members = [self._load_or_fit(member, cutoff) for member in config.list_members()]
            return FittedModel(Checkpoint.from_members(config, members), load_dataset(self.run, cutoff))
        trainer = self.create_trainer(config, cutoff)
        checkpoint = trainer.fit(config)
        if self.cache:
            self.cache.save(checkpoint, cutoff)
        return FittedModel(checkpoint, trainer.data.dataset)

    def train_candidate(self, config: ModelConfig, members: Sequence[ModelConfig] = ()) -> FittedModel:
        """Tune `config`, and fit it on the events before the hold-out. The arguments are those of `tune`."""
        return self.fit(self.tune(config, members).config, Cutoff.BEFORE_HOLDOUT)

    def evaluate_candidate(self, config: ModelConfig, members: Sequence[ModelConfig] = ()) -> EvaluatedModel:
        """Run `train_candidate`, and evaluate the model on the hold-out. The arguments are those of `tune`."""
        model = self.train_candidate(config, members)
        targets = load_holdout(self.run, self.settings.seed)
        scorer = model.checkpoint.create_scorer(model.dataset)
        holdout = evaluate_holdout(scorer, model.dataset, targets, self.settings.top_n)
        return EvaluatedModel(model.checkpoint, model.dataset, holdout)

    def select_winner(
        self, results: Mapping[str, HoldoutResult], top_n: int, champion: str | None = None
    ) -> GateOutcome:
        """Apply the gate to the hold-out `results`, which are in tie-break order.

        Args:
            top_n: The list length at which `results` were measured.
            champion: The name of the current champion's model.
        """
        dataset = load_dataset(self.run, Cutoff.BEFORE_HOLDOUT)
        targets = load_holdout(self.run, self.settings.seed)
        popularity = evaluate_popularity(dataset, targets, top_n)
        gate_settings = self.settings.gate
        if gate.is_demand_concentrated(targets, len(dataset.item_ids), gate_settings):
            gate_settings = gate_settings.model_copy(update={"least_coverage": 0})
        return GateOutcome(gate.select_winner(results, popularity, champion, gate_settings), popularity)

    def refit(self, config: ModelConfig, previous: Checkpoint | None = None) -> FittedModel:
        """Fit a tuned `config` on all events, without the cache.

        Args:
            previous: A checkpoint of `config` from an earlier run, to train incrementally from.
        """
        trainer = self.create_trainer(config, Cutoff.ALL)
        checkpoint = trainer.fit_incrementally(previous) if previous else trainer.fit(config)
        return FittedModel(checkpoint, trainer.data.dataset)

    def _tune_blend(self, members: Sequence[ModelConfig]) -> BlendConfig:
        if not members:
            raise NightshelfError("it has no models to combine, so train the others first")
        cutoff = Cutoff.BEFORE_VALIDATION
        checkpoints = [self._load_or_fit(member, cutoff) for member in members]
        dataset = load_dataset(self.run, cutoff)
        return fit_blend_weights(checkpoints, dataset, load_targets(self.run, cutoff), self.settings.seed)

    def _load_or_fit(self, config: ModelConfig, cutoff: Cutoff) -> Checkpoint:
        checkpoint = self.cache.load(config.name, cutoff) if self.cache else None
        return checkpoint or self.create_trainer(config, cutoff).fit(config)
