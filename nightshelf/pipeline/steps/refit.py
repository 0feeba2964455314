"""The step `refit`, which fits the gate's winner on all events and registers it. It needs no JVM."""

from nightshelf.evaluation.experiment import FittedModel
from nightshelf.models.model_registry import parse_model_config
from nightshelf.pipeline.context import RunContext, UnfinishedStepError
from nightshelf.pipeline.item_eligibility import add_new_items, build_list_rules
from nightshelf.pipeline.mlflow_metadata import build_run_params, build_run_tags
from nightshelf.pipeline.trainers import ProgressCallback, create_experiment
from nightshelf.registry.model_edits import RULES_TAG
from nightshelf.schemas.manifest import VersionInfo
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.step_results import GateResult, RefitResult, TrainResult
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.runs import get_result_name
from nightshelf.training.loop import TrainingCallback


def refit_model(context: RunContext) -> RefitResult:
    """Fit the selected model config on all events, and register the model as a new version."""
    decision = context.require_result(GateResult)
    if not context.is_training or decision.winner is None:
        return RefitResult(skipped=True)
    config = _get_selected_config(context, decision.winner)
    tags = build_run_tags(context, RefitResult.step_name, config.name)
    tags["nightshelf.reason"] = str(decision.reason)
    if context.plan.model_name is None:
        tags["nightshelf.judged_in"] = str(_require_train_result(context, config.name).mlflow_run_id)
    title = f"{config.name} {context.run.date} refit"
    with context.registry.start_run(title, build_run_params(context, config), tags) as mlflow_run:
        model = _fit_on_all_events(context, config, ProgressCallback(context.callback, "fit", mlflow_run))
        dataset = add_new_items(context, model.dataset)
        rules = build_list_rules(context, dataset)
        rule_tensors = rules.build_tensors(dataset.item_ids)
        model_uri = mlflow_run.log_model(model.checkpoint, dataset, context.settings.top_n, rule_tensors)
        version = context.registry.register_model(mlflow_run, model_uri, tags | {RULES_TAG: rules.compute_digest()})
    context.workspace.write_version_info(version, VersionInfo(model_name=config.name, date=context.run.date))
    return RefitResult(version=version)


def refit_on_secondary_rank(context: RunContext) -> None:
    """Take part in a distributed refit as a rank other than 0: compute the same steps, and store nothing."""
    if not context.is_training:
        return
    winner = context.require_result(GateResult).winner
    if winner is not None:
        _fit_on_all_events(context, _get_selected_config(context, winner), TrainingCallback())


def _fit_on_all_events(context: RunContext, config: ModelConfig, callback: TrainingCallback) -> FittedModel:
    """Train incrementally if the plan has a base version that still exists, and from scratch otherwise."""
    base_version = context.plan.base_version
    previous = None
    if base_version and context.registry.has_version(base_version):
        previous = context.registry.load_checkpoint(base_version)
    return create_experiment(context, {Cutoff.ALL: callback}).refit(config, previous)


def _get_selected_config(context: RunContext, winner: str) -> ModelConfig:
    """Return the plan's config if the run compares no models, and the winner's tuned config otherwise."""
    planned_config = context.plan.config
    if planned_config:
        return planned_config
    tuned_values = _require_train_result(context, winner).config_values
    assert tuned_values is not None
    return parse_model_config(winner, tuned_values)


def _require_train_result(context: RunContext, model_name: str) -> TrainResult:
    result = context.run.read_train_result(model_name)
    if result is None:
        raise UnfinishedStepError(get_result_name(TrainResult.step_name, model_name), context.run)
    return result
