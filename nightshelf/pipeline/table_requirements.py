"""Determines which sampled tables a run's model configs read. A table that none of them reads is not built."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode
from nightshelf.pipeline.step_specs import COOCCURRENCE, INTERACTIONS, NEGATIVES, StepSpec
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.step_results import (
    CooccurrenceResult,
    IngestResult,
    InteractionsResult,
    NegativesResult,
    SamplingPlan,
    StoredTripleSampling,
)
from nightshelf.schemas.tables import EVENT_HISTORY

_MODEL_SETTING_KEYS = {"models", "recipes", "repeats", "train"}  # they determine which configs a run trains


def get_required_negative_count(configs: Sequence[ModelConfig]) -> int:
    """Return the largest number of negatives per interaction that any of `configs` reads."""
    return max((config.get_table_requirements().negative_count for config in configs), default=0)


def get_required_triples(configs: Sequence[ModelConfig]) -> StoredTripleSampling | None:
    """Return how the table `y_uij` must be sampled, or None if none of `configs` reads it.

    Raises:
        InputError: Two configs require different sampling. A run has only one such table.
    """
    samplings = {}
    for config in configs:
        if sampling := config.get_table_requirements().triple_sampling:
            samplings[config.name] = sampling
    if not samplings:
        return None
    required, *conflicting = set(samplings.values())
    if conflicting:
        raise InputError(
            f"The models {', '.join(samplings)} share one table of triples, so they need the same partners, "
            "partner_draw and training.negatives. Change those under [recipes], or omit a model."
        )
    return StoredTripleSampling.model_validate(asdict(required))


def get_sampling_plan(context: RunContext) -> SamplingPlan:
    """Return what the run must sample.

    Loading the model configs imports torch, which takes seconds. So this reuses the plan that the step `ingest`
    stored, unless the settings have changed since.
    """
    model_settings = context.settings.model_dump_json(include=_MODEL_SETTING_KEYS)
    settings_hash = hashlib.sha256(model_settings.encode()).hexdigest()
    ingest = context.run.read_result(IngestResult)
    if ingest and ingest.sampling_plan and ingest.sampling_plan.settings_hash == settings_hash:
        return ingest.sampling_plan
    configs = context.list_trained_configs()
    return SamplingPlan(
        settings_hash=settings_hash,
        triples=get_required_triples(configs),
        negative_count=get_required_negative_count(configs),
        # A run that trains nothing learns only later which model scores.
        reads_event_history=not context.is_training or _reads_event_history(configs),
    )


def find_outdated_step(context: RunContext, configs: Sequence[ModelConfig]) -> StepSpec[Any] | None:
    """Return the first step whose stored tables lack something that `configs` read, or None."""
    if context.mode is RunMode.COMPARE and not context.require_result(InteractionsResult).split:
        return INTERACTIONS
    if (
        _reads_event_history(configs)
        and EVENT_HISTORY.name not in context.require_result(InteractionsResult).row_counts
    ):
        return INTERACTIONS
    if get_required_triples(configs) not in (None, context.require_result(CooccurrenceResult).triples):
        return COOCCURRENCE
    if get_required_negative_count(configs) > context.require_result(NegativesResult).negative_count:
        return NEGATIVES
    return None


def _reads_event_history(configs: Sequence[ModelConfig]) -> bool:
    return any(config.get_table_requirements().reads_event_history for config in configs)
