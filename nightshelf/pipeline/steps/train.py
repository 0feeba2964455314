"""The step `train`, which tunes and evaluates one candidate model. It needs no JVM."""

from dataclasses import asdict

from nightshelf.evaluation.checkpoint_cache import RunCheckpointCache
from nightshelf.models.model_registry import dump_model_config, get_model_spec, get_model_traits, parse_model_config
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.holdout_results import save_holdout_result
from nightshelf.pipeline.mlflow_metadata import build_run_params, build_run_tags
from nightshelf.pipeline.steps.refit import refit_on_secondary_rank
from nightshelf.pipeline.trainers import ProgressCallback, create_experiment
from nightshelf.registry.store import TrackedRun
from nightshelf.schemas.metrics import Metrics
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.step_results import TrainResult
from nightshelf.schemas.tables import Cutoff
from nightshelf.training.trainer import NETWORK_STAGE, WARM_START_STAGE

_VALIDATION_PHASE = "validation"


def train_model(context: RunContext, model_name: str) -> TrainResult:
    """Tune a model on the validation data, fit it on the events before the hold-out, and evaluate it there."""
    config = context.settings.get_model_config(model_name)
    top_n = context.settings.top_n
    title = f"{model_name} {context.run.date}"
    tags = build_run_tags(context, TrainResult.step_name, model_name)
    with context.registry.start_run(title, build_run_params(context, config), tags) as mlflow_run:
        # Only an ensemble reads the checkpoints.
        has_ensemble = any(get_model_traits(name).is_ensemble for name in context.list_compared_models())
        cache = RunCheckpointCache(context.run) if has_ensemble else None
        experiment = create_experiment(context, _create_callbacks(context, model_name, mlflow_run), cache)
        model = experiment.evaluate_candidate(config, _list_tuned_members(context, model_name))
        tuned_values = dump_model_config(model.checkpoint.config)
        save_holdout_result(context.run, model_name, model.holdout)
        mlflow_run.log_params({"settled": tuned_values})
        _log_holdout_metrics(mlflow_run, model.holdout.metrics, top_n)
        mlflow_run.log_model(model.checkpoint, model.dataset, top_n)
    result = TrainResult(
        metrics=model.holdout.metrics,
        top_n=top_n,
        config_values=tuned_values,
        mlflow_run_id=mlflow_run.id,
        curves=_get_validation_curves(mlflow_run),
    )
    limitation = get_model_spec(model_name).get_limitation(config, len(model.dataset.item_ids))
    return result.model_copy(update={"limitation": limitation}) if limitation else result


def train_on_secondary_rank(context: RunContext, model_name: str | None) -> None:
    """Take part in distributed training as a rank other than 0: compute the same steps, and store nothing.

    Args:
        model_name: The model of the step `train`, or None for the step `refit`.
    """
    if model_name is None:
        refit_on_secondary_rank(context)
    elif model_name in context.list_compared_models():
        experiment = create_experiment(context, cache=RunCheckpointCache(context.run, read_only=True))
        config = context.settings.get_model_config(model_name)
        experiment.train_candidate(config, _list_tuned_members(context, model_name))


def _list_tuned_members(context: RunContext, model_name: str) -> list[ModelConfig]:
    """Return the tuned configs of the other candidates that succeeded, if `model_name` is an ensemble."""
    if not get_model_traits(model_name).is_ensemble:
        return []
    members = []
    for name in context.list_compared_models():
        result = context.run.read_train_result(name)
        if name != model_name and result and result.config_values is not None:
            members.append(parse_model_config(name, result.config_values))
    return members


def _create_callbacks(
    context: RunContext, model_name: str, mlflow_run: TrackedRun
) -> dict[Cutoff, ProgressCallback]:
    if get_model_traits(model_name).is_ensemble:
        # It trains only the members whose checkpoints were deleted. Their curves are in their own MLflow runs.
        return dict.fromkeys(Cutoff, ProgressCallback(context.callback, "members"))
    return {
        Cutoff.BEFORE_VALIDATION: ProgressCallback(context.callback, _VALIDATION_PHASE, mlflow_run),
        Cutoff.BEFORE_HOLDOUT: ProgressCallback(context.callback, "fit", mlflow_run),
    }


def _log_holdout_metrics(mlflow_run: TrackedRun, metrics: Metrics, top_n: int) -> None:
    for name, value in asdict(metrics).items():
        mlflow_run.log_metric(f"holdout/{name}" if name == "users" else f"holdout/{name}_at_{top_n}", value)


def _get_validation_curves(mlflow_run: TrackedRun) -> dict[str, list[float]]:
    """Return the validation NDCG after each epoch, for each stage that ran."""
    curves = {}
    for stage in (WARM_START_STAGE, NETWORK_STAGE):
        key = f"{_VALIDATION_PHASE}/{stage}_ndcg"
        curve = [round(metric.value, 5) for metric in mlflow_run.metrics if metric.key == key]
        if curve:
            curves[stage] = curve
    return curves
