"""Searches a model's hyperparameters with Optuna. Trials use the validation data, never the hold-out."""

import logging
import math
import time
from dataclasses import dataclass
from typing import Any, override

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from nightshelf.models.model_registry import dump_model_config, get_model_spec
from nightshelf.models.search_space import FloatRange, SearchRange
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.trainers import ProgressCallback, create_experiment
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import StepResult
from nightshelf.schemas.tables import Cutoff
from nightshelf.training.data_loading import load_targets

logger = logging.getLogger(__name__)

_RANDOM_TRIAL_COUNT = 5  # Optuna's default of 10 would be most of a short search


@dataclass(frozen=True)
class TrialResult:
    """A trial's overrides of the model config, by dotted key, and its validation NDCG."""

    changes: dict[str, Any]
    ndcg: float


@dataclass(frozen=True)
class _DeadlineCallback(ProgressCallback):
    """Raises `TimeoutError` at the first training step after `deadline`."""

    deadline: float = math.inf

    @override
    def on_step(self, stage: str, epoch: int, completed_steps: int, step_count: int) -> None:
        super().on_step(stage, epoch, completed_steps, step_count)
        if time.monotonic() > self.deadline:
            raise TimeoutError


def get_search_space(settings: Settings, model_name: str) -> dict[str, BaseDistribution]:
    """Return the distributions that the model's spec defines around its config in `settings`, by dotted key.

    Raises:
        InputError: The model has no hyperparameters to search.
    """
    ranges = get_model_spec(model_name).get_search_space(settings.get_model_config(model_name))
    if not ranges:
        raise InputError(f"{model_name} has no settings to tune.")
    return {key: _convert_to_distribution(search_range) for key, search_range in ranges.items()}


def tune_model(context: RunContext, model_name: str, deadline: float, max_trials: int | None) -> list[TrialResult]:
    """Run trials until `deadline`, `max_trials` or Ctrl-C.

    Args:
        context: A run whose tables `build_tables` built.
        deadline: A value of `time.monotonic()`. A network's trial that is still running then is discarded.
        max_trials: The number of trials to start, or None for no limit.

    Returns:
        The successful trials. The first one evaluates the unchanged config.

    Raises:
        InputError: There is no validation data, or the first trial did not finish before `deadline`.
    """
    search_space = get_search_space(context.settings, model_name)
    if not len(load_targets(context.run, Cutoff.BEFORE_VALIDATION).users):
        raise InputError("The log is too small for a validation split, so there is nothing to tune on.")
    sampler = optuna.samplers.TPESampler(seed=context.settings.seed, n_startup_trials=_RANDOM_TRIAL_COUNT)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    results = []
    try:
        trial_number = 1
        results.append(_run_trial(context, model_name, {}, trial_number, deadline))
        while trial_number != max_trials and time.monotonic() < deadline:
            trial_number += 1
            trial = study.ask(search_space)
            changes = {key: _round_to_three_digits(value) for key, value in trial.params.items()}
            try:
                result = _run_trial(context, model_name, changes, trial_number, deadline)
            except NightshelfError, ValueError, RuntimeError, MemoryError:  # a NaN loss, or an invalid size
                logger.exception("Trial %d failed", trial_number)
                study.tell(trial, 0)
            else:
                results.append(result)
                study.tell(trial, result.ndcg)
    except TimeoutError:
        if not results:
            raise InputError(f"--minutes elapsed before {model_name} had trained once. Raise --minutes.") from None
    except KeyboardInterrupt:
        if not results:
            raise
    return results


def _convert_to_distribution(search_range: SearchRange) -> BaseDistribution:
    if isinstance(search_range, FloatRange):
        return FloatDistribution(search_range.low, search_range.high, log=search_range.log)
    return CategoricalDistribution(search_range.values)


def _round_to_three_digits(value: object) -> object:
    return float(f"{value:.3g}") if isinstance(value, float) else value


def _run_trial(
    context: RunContext, model_name: str, changes: dict[str, Any], trial_number: int, deadline: float
) -> TrialResult:
    top_n = context.settings.top_n
    config = context.settings.with_model_overrides(model_name, changes).get_model_config(model_name)
    params = {"model": model_name, **dump_model_config(config)}
    tags = {"nightshelf.step": "tune", "nightshelf.model": model_name, "nightshelf.run_id": context.run.id}
    step_name = f"trial/{trial_number}"
    step_result = StepResult(error="it did not finish")
    start_time = time.perf_counter()
    context.callback.on_step_start(step_name)
    try:
        with context.registry.start_run(f"{model_name} trial {trial_number}", params, tags) as mlflow_run:
            callback = _DeadlineCallback(context.callback, "validation", mlflow_run, deadline)
            ndcg = create_experiment(context, {Cutoff.BEFORE_VALIDATION: callback}).tune(config).validation_ndcg
            assert ndcg is not None  # a blend has no search space
            mlflow_run.log_metric(f"validation/ndcg_at_{top_n}", ndcg)
        step_result = StepResult(status_text=f"NDCG@{top_n} {ndcg:.4f}")
    except TimeoutError, KeyboardInterrupt:
        step_result = StepResult(status_text="interrupted")
        raise
    finally:
        seconds = time.perf_counter() - start_time
        context.callback.on_step_end(step_name, step_result.model_copy(update={"seconds": seconds}))
    return TrialResult(changes, ndcg)
