"""Runs steps: checks their dependencies, stores their results, and applies their failure policies."""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from nightshelf.models.model_registry import get_model_traits
from nightshelf.models.spec import BLEND_NAME
from nightshelf.pipeline.context import RunContext, UnfinishedStepError
from nightshelf.pipeline.planning import RunMode
from nightshelf.pipeline.step_specs import PUBLISH, STEPS, TRAIN, FailurePolicy, StepSpec, get_step
from nightshelf.pipeline.termination import raise_if_terminated
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.settings_file import validate_model_configs
from nightshelf.schemas.step_results import RunFailure, StepResult
from nightshelf.storage.history import record_unpublished_run
from nightshelf.storage.runs import get_result_name

_logger = logging.getLogger(__name__)
_MAX_ERROR_LENGTH = 300
# These are long, or in the case of `messages` may quote user ids, which `forget` can't erase from a log file.
_UNLOGGED_FIELDS = {"messages", "manifest", "settings", "config_values", "curves", "most_listed"}


class TrainingError(NightshelfError):
    """A step with the policy `CONTINUE` failed, for every model that it ran for."""


def run_pipeline(context: RunContext) -> PublishResult:
    """Run all unfinished steps in order, with one Spark session."""
    with context.workspace.lock_run(context.run.date):
        _log_plan(context)
        for step in STEPS:
            if step is PUBLISH:  # it always runs
                break
            for model_name in _list_model_arguments(context, step):
                _run_unless_finished(context, step, model_name)
        (result,) = _run_locked_step(context, PUBLISH, None)
        return result


def run_step(context: RunContext, name: str, model_name: str | None = None) -> Sequence[StepResult]:
    """Run one step, and delete the results of the steps that depend on it.

    Args:
        context: The run.
        name: The step's public name.
        model_name: For the step `train`, the one model to train. None trains every candidate.

    Returns:
        The step's result, or for `train` one for each model.
    """
    if model_name:
        get_model_traits(model_name)  # it raises for an unknown name
    step = get_step(name)
    if step.on_failure is FailurePolicy.CONTINUE:  # otherwise a bad config would count as a failed model
        validate_model_configs(context.settings)
    with context.workspace.lock_run(context.run.date, model_name):
        _log_plan(context)
        return _run_locked_step(context, step, model_name)


def describe_error(error: Exception) -> str:
    """Return an exception as one line. The log has its traceback."""
    if isinstance(error, NightshelfError):
        return str(error)
    type_name = type(error).__name__
    lines = str(error).strip().splitlines() or [""]
    # Spark's message is a worker's traceback, which ends with the cause.
    line = lines[-1] if type_name == "PythonException" else lines[0]
    return f"{type_name}: {line[:_MAX_ERROR_LENGTH]}"


def _log_plan(context: RunContext) -> None:
    log_summary = context.profile.summary
    _logger.info(
        "Run %s: mode=%s, models=%s, base_version=%s, events=%d, users=%d, items=%d",
        context.run.id,
        context.mode.name.lower(),
        context.plan.model_name or context.list_compared_models(),
        context.plan.base_version,
        log_summary.rows_kept,
        log_summary.users,
        log_summary.items,
    )


def _list_model_arguments(context: RunContext, step: StepSpec[Any]) -> Sequence[str | None]:
    if step.is_per_model:
        return context.list_compared_models()
    return [None]


def _run_unless_finished(context: RunContext, step: StepSpec[Any], model_name: str | None) -> None:
    result_name = get_result_name(step.name, model_name)
    stored = context.run.read_document(result_name, step.result_type)
    if stored and stored.error is None:
        context.callback.on_step_start(result_name)
        context.callback.on_step_end(result_name, stored.model_copy(update={"status_text": "done before"}))
        return
    with suppress(TrainingError):
        _run_locked_step(context, step, model_name)


def _run_locked_step[R: StepResult](context: RunContext, step: StepSpec[R], model_name: str | None) -> list[R]:
    for dependency in step.dependencies:
        # Some models of a per-model step may be missing, so its dependents look for their results themselves.
        if not dependency.is_per_model and not context.run.has_result(dependency.name):
            raise UnfinishedStepError(dependency.name, context.run)
    _delete_dependent_results(context, step, model_name)
    try:
        model_names = _select_models(context, step, model_name)
        results = {name: _call_and_store(context, step, name) for name in model_names}
        if results and all(result.error for result in results.values()):
            subjects = {name: name or f"The {step.name}" for name in results}
            raise TrainingError(" ".join(f"{subjects[name]} failed: {results[name].error}." for name in results))
    except Exception as error:
        raise_if_terminated()
        with suppress(OSError, NightshelfError):  # the storage may be what failed, or the lock is lost
            _record_failure(context, RunFailure(step=step.name, error=describe_error(error)))
        raise
    return list(results.values())


def _delete_dependent_results(context: RunContext, step: StepSpec[Any], model_name: str | None) -> None:
    run = context.run
    previous_result = run.read_train_result(model_name) if model_name else None
    run.delete_failure()
    for dependent in reversed(STEPS):  # the last first, so that an interruption leaves no gap
        if dependent.depends_on(step):
            run.delete_result(dependent.name)
    if previous_result and previous_result.metrics:  # the blend was made from it
        run.delete_result(TRAIN.name, BLEND_NAME)


def _select_models(context: RunContext, step: StepSpec[Any], model_name: str | None) -> Sequence[str | None]:
    model_names = _list_model_arguments(context, step)
    if not step.is_per_model:
        return model_names
    if model_name is None:
        context.run.delete_result(step.name)
        return model_names
    if model_name in model_names:
        return [model_name]
    # A scheduler has a task for every model, also when a pin or the plan leaves some out.
    if model_names and not context.plan.pins.pinned_model:
        raise InputError(f"{model_name} is not among this run's models: {', '.join(map(str, model_names))}.")
    return []


def _call_and_store[R: StepResult](context: RunContext, step: StepSpec[R], model_name: str | None) -> R:
    result_name = get_result_name(step.name, model_name)
    context.run.delete_result(step.name, model_name)
    context.callback.on_step_start(result_name)
    start_time = time.perf_counter()
    if step.on_failure is FailurePolicy.CONTINUE:
        result = _call_and_catch(context, step, model_name)
    else:
        result = _call_step_function(context, step, model_name)
    raise_if_terminated()
    context.release_memory()
    result = result.model_copy(update={"seconds": round(time.perf_counter() - start_time, 2)})
    context.run.save_result(result, model_name)
    _logger.info("Step %s: %s", result_name, result.model_dump_json(exclude_unset=True, exclude=_UNLOGGED_FIELDS))
    context.callback.on_step_end(result_name, result)
    return result


def _call_step_function[R: StepResult](context: RunContext, step: StepSpec[R], model_name: str | None) -> R:
    function = step.load_function()
    return function(context, model_name) if step.is_per_model else function(context)


def _call_and_catch[R: StepResult](context: RunContext, step: StepSpec[R], model_name: str | None) -> R:
    # This result stays if the process is killed.
    context.run.save_result(step.result_type(error="it was stopped before it finished", seconds=0), model_name)
    try:
        return _call_step_function(context, step, model_name)
    except InputError:
        context.run.delete_result(step.name, model_name)
        raise
    except Exception as error:
        raise_if_terminated()
        _logger.exception("The step %s failed", get_result_name(step.name, model_name))
        return step.result_type(error=describe_error(error).rstrip("."))


def _record_failure(context: RunContext, failure: RunFailure) -> None:
    from nightshelf.report.page import write_failure_report

    context.run.save_failure(failure)
    if context.run.is_experiment:
        return
    if context.mode is not RunMode.ROLLBACK:  # a failed rollback leaves the lists of its date as they were
        record_unpublished_run(context.workspace, context.run, f"{failure.step}: {failure.error}")
    write_failure_report(context.workspace, context.run, context.settings.name, failure)
