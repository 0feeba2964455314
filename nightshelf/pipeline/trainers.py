"""Connects training to a run: its tables, its progress callback and MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self, override

from nightshelf.evaluation.checkpoint_cache import CheckpointCache
from nightshelf.evaluation.experiment import Experiment
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.table_requirements import find_outdated_step
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.step_results import CooccurrenceResult, NegativesResult
from nightshelf.schemas.tables import Cutoff
from nightshelf.training.data_loading import load_training_data
from nightshelf.training.loop import TrainingCallback
from nightshelf.training.trainer import Trainer

if TYPE_CHECKING:
    from nightshelf.registry.store import TrackedRun


@dataclass(frozen=True)
class ProgressCallback(TrainingCallback):
    """Forwards training steps to the pipeline's callback, and learning curves to MLflow.

    Attributes:
        phase: The prefix of the progress text and of the metric names.
    """

    pipeline_callback: PipelineCallback
    phase: str
    mlflow_run: TrackedRun | None = None

    @override
    def on_step(self, stage: str, epoch: int, completed_steps: int, step_count: int) -> None:
        detail = f"{self.phase}: {stage.replace('_', ' ')}, epoch {epoch}"
        self.pipeline_callback.on_progress(detail, completed_steps, step_count)

    @override
    def on_metric(self, name: str, epoch: int, value: float) -> None:
        if self.mlflow_run:
            self.mlflow_run.log_metric(f"{self.phase}/{name}", value, epoch)

    @override
    def for_member(self, member_name: str) -> Self:
        return replace(self, phase=f"{self.phase}/{member_name}")


def create_trainer(context: RunContext, config: ModelConfig, cutoff: Cutoff, callback: TrainingCallback) -> Trainer:
    """Create a trainer on the run's tables at `cutoff`.

    Raises:
        InputError: The tables lack something that `config` reads.
    """
    if step := find_outdated_step(context, config.list_members()):
        raise InputError(
            f"The step {step.name} ran with other models or recipes than {config.name} needs. Run it again."
        )
    draw_count = min(
        context.require_result(CooccurrenceResult).draw_count, context.require_result(NegativesResult).draw_count
    )
    data = load_training_data(context.run, cutoff, draw_count)
    return Trainer(data, context.settings.seed, callback)


def create_experiment(
    context: RunContext,
    callbacks: Mapping[Cutoff, TrainingCallback] | None = None,
    cache: CheckpointCache | None = None,
) -> Experiment:
    """Create the tune-fit-evaluate path on the run's tables.

    Args:
        callbacks: The callback for training at each cutoff. Training at any other cutoff reports nothing.
        cache: Holds the checkpoints that a blend combines.
    """

    def create_trainer_with_callback(config: ModelConfig, cutoff: Cutoff) -> Trainer:
        callback = (callbacks or {}).get(cutoff, TrainingCallback())
        return create_trainer(context, config, cutoff, callback)

    return Experiment(context.run, context.settings, create_trainer_with_callback, cache)
