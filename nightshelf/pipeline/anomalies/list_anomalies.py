"""Anomaly checks on a run's lists and on the model that made them."""

import datetime as dt
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from nightshelf.models.model_registry import get_model_traits
from nightshelf.pipeline.anomalies.enforcement import Anomaly, enforce_anomaly_checks
from nightshelf.pipeline.anomalies.measurements import ListProfile, measure_event_concentration, profile_lists
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.settings import Settings, SettingScope, list_setting_keys
from nightshelf.schemas.step_results import (
    CheckOutputResult,
    InteractionsResult,
    ListCounts,
    RefitResult,
    ScoreResult,
    ShortlistResult,
)
from nightshelf.schemas.tables import EVENTS

_MAX_TURNOVER_AGE_DAYS = 7  # older lists are expected to differ
# With no earlier lists to compare with: a sparse log leaves a model without evidence for most rows.
_MAX_FIRST_FALLBACK_FRACTION = 0.9
# Lists count as identical when twice a list's length in items fills 90% of the rows, if there is room for more.
_MAX_DOMINANT_ITEMS_PER_RANK = 2
_MIN_ELIGIBLE_ITEMS_PER_RANK = 10
_MIN_COLLAPSE_USER_COUNT = 100
_MIN_EVENT_CONCENTRATION = 0.5


@dataclass(frozen=True)
class NewLists:
    """The lists that a run is about to publish."""

    date: dt.date
    counts: ListCounts
    model_name: str
    is_newly_trained: bool
    blocked: tuple[str, ...]
    trend_half_life_days: float = TimeScales().trend_half_life_days


def enforce_list_checks(context: RunContext, counts: ListCounts) -> CheckOutputResult:
    """Stop the run at an anomaly that isn't accepted. Otherwise return `counts`, completed, with the warnings.

    Args:
        context: The run, after its step `digest`.
        counts: What the step `check_output` counted in the lists.
    """
    settings = context.settings
    source = context.plan.source_manifest
    shortlist = context.require_result(ShortlistResult)
    profile = profile_lists(context.run.get_release_table(context.require_result(ScoreResult).release))
    result = CheckOutputResult(**counts.model_dump()).model_copy(update={"listed_item_count": profile.item_count})
    if source and context.mode is RunMode.ROLLBACK:  # restored lists retain the warnings that they had
        return result.model_copy(update={"turnover": source.lists.turnover})

    latest = context.workspace.read_latest_manifest()
    is_newly_trained = context.require_result(RefitResult).version == shortlist.version
    time_scales = context.require_result(InteractionsResult).time_scales or TimeScales()
    lists = NewLists(
        context.run.date,
        counts,
        shortlist.model_name,
        is_newly_trained,
        shortlist.blocked,
        time_scales.trend_half_life_days,
    )
    anomalies = list(find_list_anomalies(lists, latest, settings))
    if get_model_traits(shortlist.model_name).is_personalized:
        measure_concentration = partial(measure_event_concentration, context.run.get_table(EVENTS))
        anomalies += find_collapse(profile, counts.eligible_item_count, settings, measure_concentration)
    # A newly blocked item must leave the lists, whatever the state of the model that is live already.
    is_live_model = source is not None and source.model.version == shortlist.version
    tolerated = [anomaly for anomaly in anomalies if is_live_model and anomaly.check in ("collapse", "fallback")]
    enforced = [anomaly for anomaly in anomalies if anomaly not in tolerated]
    # An old model only warns: its lists from new events are still better than old lists.
    if info := context.workspace.read_version_info(shortlist.version):
        age_days = (context.run.date - info.date).days
        tolerated += find_stale_model(shortlist.version, age_days, shortlist.is_pinned, settings)
    warnings = enforce_anomaly_checks(enforced, latest is None, settings, NightshelfError)
    return result.model_copy(update={"warnings": (*warnings, *map(str, tolerated))})


def find_list_anomalies(lists: NewLists, latest: RunManifest | None, settings: Settings) -> Iterator[Anomaly]:
    """Run the checks that compare new `lists` with those of the `latest` release."""
    yield from _find_excess_fallback(lists, latest, settings)
    if latest is None:
        return
    # A file's name may carry the date, so only whether there is one counts as a change of rules.
    has_new_catalogue = bool(latest.settings["catalogue"]) != bool(settings.catalogue)
    if not has_new_catalogue and not _has_changed_settings(latest, settings, SettingScope.ITEM_FILTER):
        yield from _find_eligible_count_drop(lists, latest, settings)
        yield from _find_excess_turnover(lists, latest, settings)


def _find_excess_fallback(lists: NewLists, latest: RunManifest | None, settings: Settings) -> Iterator[Anomaly]:
    max_fraction = settings.checks.most_new_fallback
    # Another model has evidence for other rows, and a release with no `listed_item_count` required none.
    is_comparable = False
    if latest:
        max_fraction += _compute_fallback_fraction(latest.lists)
        is_comparable = latest.model.name == lists.model_name and latest.lists.listed_item_count is not None
    if lists.is_newly_trained and not is_comparable:
        max_fraction = max(max_fraction, _MAX_FIRST_FALLBACK_FRACTION)
    fraction = _compute_fallback_fraction(lists.counts)
    if fraction > max_fraction:
        yield Anomaly(
            "fallback",
            f"{fraction:.0%} of the rows come from the fallback",
            f"at most {max_fraction:.0%} were expected",
            "The model doesn't know these users: see whether the ids changed, or release an old pin",
        )


def _find_eligible_count_drop(lists: NewLists, latest: RunManifest, settings: Settings) -> Iterator[Anomaly]:
    item_count = lists.counts.eligible_item_count
    previous_count = latest.lists.eligible_item_count
    min_fraction = settings.checks.least_eligible_share
    if latest.date <= lists.date and item_count < min_fraction * previous_count:
        yield Anomaly(
            "eligible",
            f"{item_count:,} items may be listed",
            f"at least {min_fraction:.0%} of the previous run's {previous_count:,} were expected",
            "See whether the catalogue's export is complete",
        )


def _find_excess_turnover(lists: NewLists, latest: RunManifest, settings: Settings) -> Iterator[Anomaly]:
    has_new_blocks = lists.blocked != latest.lists.blocked
    has_new_rules = has_new_blocks or _has_changed_settings(latest, settings, SettingScope.LIST_SHAPE)
    # Where trends decay within a day, as on a news site, every list is expected to change completely.
    is_recent = (lists.date - latest.date).days <= _MAX_TURNOVER_AGE_DAYS and lists.trend_half_life_days > 1
    turnover = lists.counts.turnover
    if has_new_rules or latest.model.name != lists.model_name or not is_recent or turnover is None:
        return
    if turnover > settings.checks.most_turnover:
        yield Anomaly(
            "turnover",
            f"{turnover:.0%} of the listed items were not on their user's last list",
            f"at most {settings.checks.most_turnover:.0%} were expected",
            "See whether the item ids changed",
        )


def find_collapse(
    profile: ListProfile, eligible_count: int, settings: Settings, measure_concentration: Callable[[int], float]
) -> Iterator[Anomaly]:
    """Detect a personalized model that lists the same few items for everyone, though demand is spread wider.

    Args:
        profile: Of the model's rows.
        eligible_count: The number of items that may be listed.
        settings: With `top_n` and `gate.least_coverage`.
        measure_concentration: Given a count, returns the fraction of the newest events that so many items take.
    """
    min_item_count = math.ceil(settings.gate.least_coverage * min(eligible_count, profile.row_count))
    max_dominant_count = _MAX_DOMINANT_ITEMS_PER_RANK * settings.top_n
    if not min_item_count or profile.user_count < _MIN_COLLAPSE_USER_COUNT:
        return
    # On a news site, nearly everyone does read the same few articles.
    is_narrow = (
        profile.item_count < min_item_count and measure_concentration(min_item_count) < _MIN_EVENT_CONCENTRATION
    )
    is_identical = (
        eligible_count >= _MIN_ELIGIBLE_ITEMS_PER_RANK * settings.top_n
        and profile.dominant_item_count <= max_dominant_count
        and measure_concentration(max_dominant_count) < _MIN_EVENT_CONCENTRATION
    )
    if not is_narrow and not is_identical:
        return
    top_item_fraction = profile.top_item_list_count / profile.user_count
    if is_narrow:
        observed = (
            f"The model lists only {profile.item_count:,} items, one of them for {top_item_fraction:.0%} of users"
        )
        expected = f"at least {min_item_count:,} of the {eligible_count:,} were expected"
    else:
        observed = f"{profile.dominant_item_count:,} items fill 90% of the model's lists"
        expected = f"more than {max_dominant_count:,} were expected"
    yield Anomaly("collapse", observed, expected, "Rerun with --compare, or with other --models")


def find_stale_model(version: str, age_days: int, is_pinned: bool, settings: Settings) -> Iterator[Anomaly]:
    """Detect a version that was trained for a date more than `checks.max_pin_age_days` before the run's."""
    max_age_days = settings.checks.max_pin_age_days
    if age_days > max_age_days:
        yield Anomaly(
            "pin_age",
            f"{'The pinned version' if is_pinned else 'Version'} {version} was trained {age_days:,} days ago",
            f"at most {max_age_days:,} were expected",
            "Run `nightshelf promote --release`, and train",
        )


def _has_changed_settings(latest: RunManifest, settings: Settings, scope: SettingScope) -> bool:
    """A setting that `latest` lacks, because an older version wrote it, had its default."""
    previous_values = Settings().dump_for_manifest() | latest.settings
    values = settings.dump_for_manifest()
    return any(previous_values[key] != values[key] for key in list_setting_keys(scope))


def _compute_fallback_fraction(counts: ListCounts) -> float:
    """Count only the users with events, because no model could score the others."""
    row_count = counts.row_count - counts.cold_start_row_count
    return (counts.fallback_row_count - counts.cold_start_row_count) / max(1, row_count)
