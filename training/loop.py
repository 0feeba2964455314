"""The training loop of all networks, with early stopping."""

import copy
import logging
import math
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.network import Network
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.training import distributed
from nightshelf.training.batches import BatchSequence, ShuffledBatches
from nightshelf.training.block_batches import BlockBatches
from nightshelf.training.devices import create_autocast, repeat_step
from nightshelf.training.examples import Examples, ExampleSource
from nightshelf.training.losses import LOSSES
from nightshelf.training.optimizer import Optimizer
from nightshelf.training.resume_state import ResumeState, TrainingProgress
from nightshelf.training.weight_averaging import WeightAverage

logger = logging.getLogger(__name__)

# Weight decay and weight averaging read whole embedding tables, so they do not run after every step.
_DEFERRED_UPDATES_PER_EPOCH = 24

type Validator = Callable[[Network[Any]], float]


class TrainingCallback:
    """Receives training events, for progress bars and learning curves. This base class ignores them."""

    def on_step(self, stage: str, epoch: int, completed_steps: int, step_count: int) -> None:
        """Handle the end of a step. `epoch` is numbered from 1 and has `step_count` steps."""

    def on_metric(self, name: str, epoch: int, value: float) -> None:
        """Handle an epoch's metric. `name` is `<stage>_loss` or `<stage>_ndcg`."""

    def for_member(self, member_name: str) -> Self:
        """Return the callback for one member of a blend."""
        return self


@dataclass(frozen=True)
class _EpochResult:
    mean_loss: float
    example_count: int


def train_network(
    network: Network[Any],
    dataset: InteractionDataset,
    source: ExampleSource,
    config: TrainingConfig,
    *,
    seed: int,
    stage: str,
    callback: TrainingCallback,
    validate: Validator | None = None,
    resume_path: Path | None = None,
) -> int:
    """Train `network` in place.

    Args:
        seed: Seeds each epoch, together with the model's name, `stage` and the epoch number.
        stage: The stage's name in seeds, metrics and logs: "warm_start" or "network".
        validate: Returns a metric to maximize. If given, training stops after `config.patience` epochs without
            improvement, and the weights of the best epoch are restored.
        resume_path: A file to save the state to after each epoch, and to resume from if it exists.

    Returns:
        The number of epochs that produced the final weights.

    Raises:
        NightshelfError: The loss is not finite.
    """
    model_name = network.config.name
    optimizer = Optimizer(network, config.scale_weight_decay(len(dataset.by_user.column_indices)), dataset.device)
    resume_state = ResumeState(resume_path, network, optimizer)
    progress = resume_state.restore()
    ddp_network = distributed.wrap_ddp(network)
    while progress.epoch < config.epochs and progress.epoch - progress.best_epoch < config.patience:
        progress.epoch += 1
        epoch = progress.epoch
        torch.manual_seed(zlib.crc32(f"{model_name} {stage} {epoch}".encode(), seed))
        average = WeightAverage(network.parameters() if config.average_weights else [])
        on_step = partial(callback.on_step, stage, epoch)
        result = _train_epoch(ddp_network, optimizer, average, dataset, source, config, epoch, on_step)
        if not math.isfinite(result.mean_loss):
            raise NightshelfError(f"the loss became {result.mean_loss} in epoch {epoch}; lower its learning_rate")
        callback.on_metric(f"{stage}_loss", epoch, result.mean_loss)

        with average.swap_in_means():
            # Without validation, the epoch number serves as the metric, so the last epoch is the best.
            metric = distributed.all_reduce_mean(validate(network), dataset.device) if validate else epoch
            if metric > progress.best_metric:
                best_weights = copy.deepcopy(network.state_dict())
                progress = TrainingProgress(epoch, best_epoch=epoch, best_metric=metric, best_weights=best_weights)
        if validate:
            callback.on_metric(f"{stage}_ndcg", epoch, metric)
        logger.info(
            "model=%s stage=%s epoch=%d examples=%d loss=%.5f validation_ndcg=%s",
            model_name,
            stage,
            epoch,
            result.example_count,
            result.mean_loss,
            f"{metric:.5f}" if validate else "none",
        )
        resume_state.save(progress)

    if progress.best_weights is not None:
        network.load_state_dict(progress.best_weights)
    logger.info(
        "model=%s stage=%s epochs_trained=%d epochs_kept=%d", model_name, stage, progress.epoch, progress.best_epoch
    )
    return progress.best_epoch


def _train_epoch(
    network: nn.Module,
    optimizer: Optimizer,
    average: WeightAverage,
    dataset: InteractionDataset,
    source: ExampleSource,
    config: TrainingConfig,
    epoch: int,
    on_step: Callable[[int, int], None],
) -> _EpochResult:
    partition_indices = _sample_partitions(source.partition_count, len(dataset.by_user.column_indices), config)
    partition_count = len(partition_indices)
    partition_config = _divide_limits(config, partition_count)
    deferred_update_count = math.ceil(_DEFERRED_UPDATES_PER_EPOCH / partition_count)
    mean_loss = 0.0
    example_count = 0
    for position, partition_index in enumerate(partition_indices):
        examples = source.load_partition(epoch - 1, partition_index)
        if not len(examples.users):
            continue
        batches = _create_batches(dataset, examples, partition_config)
        step_count = len(batches)
        runner = StepRunner(network.train(), batches, partition_config, optimizer)
        for completed_steps in runner.run_all_steps(deferred_update_count, average.update):
            on_step(position * step_count + completed_steps, partition_count * step_count)
        partition_loss = float(runner.total_loss) / max(step_count, 1)
        mean_loss += distributed.all_reduce_mean(partition_loss, dataset.device) / partition_count
        example_count += batches.example_count
    return _EpochResult(mean_loss, example_count)


def _sample_partitions(partition_count: int, interaction_count: int, config: TrainingConfig) -> list[int]:
    """Return random partition indices, only as many as `config.max_examples` requires."""
    required_fraction = (config.max_examples or interaction_count) / (interaction_count * config.epoch_share)
    required_count = min(partition_count, math.ceil(partition_count * required_fraction))
    return torch.randperm(partition_count)[:required_count].tolist()


def _divide_limits(config: TrainingConfig, partition_count: int) -> TrainingConfig:
    """Return `config` with its per-epoch limits converted to per-partition limits."""
    return replace(
        config,
        max_examples=config.max_examples and math.ceil(config.max_examples / partition_count),
        max_steps=config.max_steps and math.ceil(config.max_steps / partition_count),
    )


def _create_batches(dataset: InteractionDataset, examples: Examples, config: TrainingConfig) -> BatchSequence:
    if config.block_items:
        return BlockBatches(dataset, examples, config)
    return ShuffledBatches(dataset, examples, config, padded=dataset.device.type == "cuda")


class StepRunner:
    """Runs the optimization steps of `batches`. The step index and the loss stay on the device.

    Attributes:
        total_loss: The sum of the losses of the completed steps.
    """

    def __init__(
        self, network: nn.Module, batches: BatchSequence, config: TrainingConfig, optimizer: Optimizer
    ) -> None:
        self._network = network
        self._batches = batches
        self._optimizer = optimizer
        self._compute_loss = LOSSES[config.loss]
        self.total_loss = torch.zeros_like(optimizer.step_count)
        self._step_index = self.total_loss.new_zeros(1, dtype=torch.long)

    def run_step(self) -> None:
        """Run the forward pass, the backward pass and the update of the next batch."""
        inputs = self._batches.get_step_inputs(self._step_index)
        with create_autocast(self.total_loss.device):
            logits = self._network(inputs.batch)
        logits = inputs.logit_offsets.add_(logits)
        if inputs.signs is not None:
            logits = logits * inputs.signs
        loss = self._compute_loss(logits, inputs.positive_count)
        self._optimizer.step(loss)
        self.total_loss += loss.detach()
        self._step_index += 1

    def run_all_steps(self, deferred_update_count: int, on_deferred_update: Callable[[], None]) -> Iterator[int]:
        """Run all steps, and yield the number of completed steps after each one.

        Args:
            deferred_update_count: How many times to apply the deferred weight decay, at evenly spaced steps.
            on_deferred_update: Called after each application of the decay.
        """
        step_count = len(self._batches)
        last_update_step = 0
        steps = repeat_step(self.run_step, step_count, self.total_loss.device, self._batches.has_static_shapes)
        for completed_steps in steps:
            due_update_count = completed_steps * deferred_update_count // step_count
            if due_update_count > last_update_step * deferred_update_count // step_count:
                self._optimizer.apply_deferred_decay(completed_steps - last_update_step)
                on_deferred_update()
                last_update_step = completed_steps
            yield completed_steps
