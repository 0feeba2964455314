"""The step `gate`, which selects the model to refit and publish. It needs no JVM."""

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.holdout_results import load_holdout_result
from nightshelf.pipeline.trainers import create_experiment
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.step_results import GateResult, TrainResult


def select_model(context: RunContext) -> GateResult:
    """Compare the candidate models' hold-out results, unless the run's plan already names the model."""
    plan = context.plan
    if not context.is_training:
        return GateResult(skipped=True)
    if plan.model_name:
        return GateResult(skipped=True, winner=plan.model_name, reason=plan.reason)

    train_results = _read_train_results(context)
    holdout_results = {
        name: load_holdout_result(context.run, name, result.metrics)
        for name, result in train_results.items()
        if result.metrics
    }
    failed_names = [name for name in train_results if name not in holdout_results]
    failure = " ".join(f"{name} failed: {train_results[name].error}." for name in failed_names)
    champion_info = context.workspace.read_version_info(plan.pins.champion_version)
    champion = champion_info.model_name if champion_info else None
    # If the champion's model failed, nothing shows that another one is as good.
    is_inconclusive = not holdout_results or champion in failed_names
    if is_inconclusive and context.registry.get_champion_version() and not context.is_backfill():
        return GateResult(skipped=True, failure=failure)
    if not holdout_results:
        raise NightshelfError(failure)

    top_n = next(result.top_n for result in train_results.values() if result.top_n)
    outcome = create_experiment(context).select_winner(holdout_results, top_n, champion)
    reason = "a person had pinned that model" if plan.pins.pinned_model else outcome.decision.reason
    return GateResult(winner=outcome.decision.winner, reason=reason, popularity=outcome.popularity, top_n=top_n)


def _read_train_results(context: RunContext) -> dict[str, TrainResult]:
    """Return the stored results of the models that may win, in tie-break order."""
    results = {}
    for name in context.list_selectable_models():
        if result := context.run.read_train_result(name):
            results[name] = result
    if not results:
        raise InputError(f"No model has finished the step train for {context.run.date}. Run it first.")
    return results
