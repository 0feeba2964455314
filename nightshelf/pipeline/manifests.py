"""Builds a run's `run.json` from the results of its steps."""

import datetime as dt
from importlib.metadata import version
from typing import Any

from nightshelf.models.model_registry import list_model_names
from nightshelf.pipeline.anomalies.input_anomalies import INPUT_CHECKS
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode, apply_pins
from nightshelf.pipeline.step_specs import INGEST, PUBLISH, STEPS, TRAIN
from nightshelf.pipeline.time_scales import resolve_time_scales
from nightshelf.schemas.manifest import FORMAT_VERSION, ListSummary, ModelSelection, PublishedModel, RunManifest
from nightshelf.schemas.step_results import (
    CheckOutputResult,
    DigestResult,
    GateResult,
    IngestResult,
    InteractionsResult,
    ListCounts,
    RefitResult,
    ScoreResult,
    ShortlistResult,
    StepResult,
    TrainResult,
)
from nightshelf.storage.health import get_check_name


def build_manifest(context: RunContext) -> RunManifest:
    """Describe a run whose steps before `publish` have all finished."""
    results: dict[str, StepResult] = {
        step.name: context.require_result(step.result_type) for step in STEPS if step not in (TRAIN, PUBLISH)
    }
    train_results = {name: result for name in list_model_names() if (result := context.run.read_train_result(name))}
    ingest = context.require_result(IngestResult)
    interactions = context.require_result(InteractionsResult)
    gate = context.require_result(GateResult)
    refit = context.require_result(RefitResult)
    shortlist = context.require_result(ShortlistResult)
    predecessor = context.plan.source_manifest or context.workspace.read_latest_manifest()
    inherits_comparison = predecessor is not None and gate.popularity is None

    manifest = RunManifest(
        format_version=FORMAT_VERSION,
        program_version=version("nightshelf"),
        name=context.settings.name,
        run_id=context.run.id,
        release=context.require_result(ScoreResult).release,
        date=context.run.date,
        published_at=dt.datetime.now(dt.UTC).isoformat(timespec="seconds"),
        model=PublishedModel(
            name=shortlist.model_name,
            version=shortlist.version,
            reason=_explain_model(context, gate, refit, shortlist),
            config_values=shortlist.config_values,
        ),
        selection=_get_selection(context, gate, refit, shortlist),
        training_failure=f"The refit failed: {refit.error}." if refit.error else gate.failure,
        warnings=tuple(warning for result in results.values() for warning in result.warnings),
        lists=_summarize_lists(context, shortlist),
        input=context.profile.summary,
        split=interactions.split,
        models=train_results,
        popularity=gate.popularity,
        checks_passed=sum(result.checks_passed for result in results.values()),
        step_seconds=_collect_seconds(context, results, train_results),
        settings=_collect_settings(context, ingest, interactions),
        flags=tuple(sorted({*context.settings.overridden_keys, *ingest.flags})),
        last_comparison=predecessor.latest_comparison if predecessor and inherits_comparison else None,
        republishes=None,
    )
    if context.plan.source_manifest:
        return _inherit_from_source(manifest, context.plan.source_manifest, context.mode)
    return manifest


def _explain_model(context: RunContext, gate: GateResult, refit: RefitResult, shortlist: ShortlistResult) -> str:
    if shortlist.is_pinned:
        return "a person pinned it"
    if refit.version and gate.reason:
        return gate.reason
    return f"it is the champion, and {'training failed' if context.is_training else 'this run trained nothing'}"


def _get_selection(
    context: RunContext, gate: GateResult, refit: RefitResult, shortlist: ShortlistResult
) -> ModelSelection | None:
    """Return the comparison whose winner later runs may train incrementally."""
    if shortlist.is_pinned:
        return None
    if refit.version is None:
        latest = context.workspace.read_latest_manifest()
        return latest.selection if latest else None
    if context.plan.model_name:
        return context.plan.selection
    return context.plan.selection.model_copy(update={"reason": gate.reason})


def _summarize_lists(context: RunContext, shortlist: ShortlistResult) -> ListSummary:
    counts = context.require_result(CheckOutputResult).model_dump(include=set(ListCounts.model_fields))
    return ListSummary(
        **counts,
        top_n=shortlist.top_n,
        candidates=shortlist.candidates,
        blocked=shortlist.blocked,
        unknown_blocked=shortlist.unknown_blocked,
        most_listed=context.require_result(DigestResult).most_listed,
    )


def _collect_seconds(
    context: RunContext, results: dict[str, StepResult], train_results: dict[str, TrainResult]
) -> dict[str, float]:
    seconds = {name: result.seconds for name, result in results.items()}
    seconds[INGEST.name] += context.profile_seconds
    seconds[TRAIN.name] = sum(result.seconds for result in train_results.values())
    seconds[PUBLISH.name] = 0
    return {step.name: round(seconds[step.name], 2) for step in STEPS}


def _collect_settings(
    context: RunContext, ingest: IngestResult, interactions: InteractionsResult
) -> dict[str, Any]:
    """Return the settings that took effect. Each step may have been a command with other flags."""
    settings = apply_pins(context.settings, context.plan.pins).dump_for_manifest()
    settings["tables"] |= (interactions.time_scales or resolve_time_scales(context)).model_dump()
    return settings | ingest.settings | {"repeats": interactions.repeats}


def _inherit_from_source(manifest: RunManifest, source: RunManifest, mode: RunMode) -> RunManifest:
    """Retain what `source` recorded about its log and, if the version is the same, about its model."""
    is_same_version = source.model.version == manifest.model.version
    warnings = [
        warning for warning in source.warnings if is_same_version or get_check_name(warning) in INPUT_CHECKS
    ]
    changes: dict[str, object] = {
        "warnings": tuple(dict.fromkeys([*warnings, *manifest.warnings])),
        "settings": manifest.settings | {"train": source.settings["train"]},
        "republishes": source.republishes if mode is RunMode.ROLLBACK else source.reference,
    }
    if is_same_version:
        changes |= {
            "selection": source.selection,
            "training_failure": source.training_failure,
            "model": source.model,
        }
    return manifest.model_copy(update=changes)
