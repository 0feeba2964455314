"""The step `shortlist`, which writes the scoring bundle and chooses the candidate count. It needs no JVM."""

import datetime as dt
import uuid

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.model_registry import dump_model_config
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.item_eligibility import add_new_items, build_list_rules
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.published import ITEM_ELIGIBILITY
from nightshelf.schemas.step_results import CandidateRecall, RefitResult, ShortlistResult
from nightshelf.schemas.tables import USER_TABLE, Cutoff
from nightshelf.scoring.candidates import choose_candidate_count
from nightshelf.scoring.list_rules import ListRules, build_policy
from nightshelf.scoring.similarity import compute_item_vectors
from nightshelf.storage.datasets import load_dataset
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import ScoringBundle, save_bundle
from nightshelf.training.devices import select_training_device


def prepare_scoring(context: RunContext) -> ShortlistResult:
    """Prepare to score with the pinned version, or else the version of this run's refit, or else the champion."""
    settings = context.settings
    pinned_version = context.find_pinned_version()
    refit = context.require_result(RefitResult)
    if refit.error is not None and not context.registry.get_champion_version():
        raise NightshelfError(f"The refit failed: {refit.error}.")
    version = pinned_version or refit.version or context.require_champion()
    checkpoint = context.registry.load_checkpoint(version)
    _reject_future_events(context, checkpoint)

    dataset = add_new_items(context, load_dataset(context.run, Cutoff.ALL))
    rules = build_list_rules(context, dataset)
    context.run.get_table(ITEM_ELIGIBILITY).save(rules.items)
    bundle_name = f"{uuid.uuid4().hex}.safetensors"  # Spark rejects a second file with the same name
    bundle = _write_bundle(context, bundle_name, checkpoint, dataset, rules)

    dataset = bundle.dataset
    policy = build_policy(settings.top_n, bundle.rule_tensors)
    scorer = checkpoint.create_scorer(dataset)
    sizing = choose_candidate_count(scorer, dataset, policy, settings.seed)
    candidates = None
    status_text = "none: every pair is scored"
    if sizing:
        candidates = CandidateRecall(size=sizing.size, recall=sizing.recall, user_count=sizing.user_count)
        status_text = f"{sizing.size:,} items, recall {sizing.recall:.3f}"
    elif generator := scorer.get_candidate_generator():
        status_text = f"the ranker's {generator.size:,} items"
    return ShortlistResult(
        model_name=checkpoint.config.name,
        config_values=dump_model_config(checkpoint.config),
        version=version,
        is_pinned=pinned_version is not None,
        bundle_name=bundle_name,
        top_n=settings.top_n,
        constraint_limits=dict(rules.limits),
        blocked=tuple(rules.blocked),
        unknown_blocked=tuple(sorted(set(rules.blocked) - set(dataset.item_ids))),
        user_count=len(dataset.user_ids),
        item_count=len(dataset.item_ids),
        candidates=candidates,
        status_text=status_text,
    )


def ensure_bundle(context: RunContext) -> Location:
    """Return the run's scoring bundle. Publishing deletes it, so it is rebuilt for a step that runs again."""
    shortlist = context.require_result(ShortlistResult)
    file = context.run.bundles_directory / shortlist.bundle_name
    if not file.exists():
        items = context.run.get_table(ITEM_ELIGIBILITY).read()
        rules = ListRules(items, shortlist.constraint_limits, shortlist.blocked)
        checkpoint = context.registry.load_checkpoint(shortlist.version)
        _write_bundle(
            context,
            shortlist.bundle_name,
            checkpoint,
            add_new_items(context, load_dataset(context.run, Cutoff.ALL)),
            rules,
        )
    return file


def _reject_future_events(context: RunContext, checkpoint: Checkpoint) -> None:
    """Raise `InputError` if `checkpoint` was trained on events from the run's date or later."""
    if not checkpoint.trained_through:
        return
    date = context.run.date
    last_event_time = dt.datetime.fromtimestamp(checkpoint.trained_through / 1e6, context.settings.time_zone)
    if last_event_time >= context.settings.get_cutoff_time(date):
        raise InputError(
            f"The champion was trained on events up to {last_event_time.date()}, so its lists for {date} would "
            "use events after that date. That date needs a model of its own: train one, with no --no-train or pin."
        )


def _write_bundle(
    context: RunContext, name: str, checkpoint: Checkpoint, dataset: InteractionDataset, rules: ListRules
) -> ScoringBundle:
    """Replace the run's bundle, and return it. Its dataset also has the users of the user table."""
    user_ids = map(str, context.run.get_table(USER_TABLE).read()["user_id"].to_pylist())
    dataset = dataset.with_users(user_ids).to(select_training_device())
    bundle = ScoringBundle(
        checkpoint, dataset, compute_item_vectors(dataset), rules.build_tensors(dataset.item_ids)
    )
    context.run.bundles_directory.delete()
    save_bundle(bundle, context.run.bundles_directory / name)
    return bundle
