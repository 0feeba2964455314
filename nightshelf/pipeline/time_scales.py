"""Selects the time scales with which a run builds its tables."""

from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode
from nightshelf.schemas.log_summary import TimeScales


def resolve_time_scales(context: RunContext) -> TimeScales:
    """Return the numbers in the settings, or else the log's estimates.

    Between comparisons the previous release's values are kept, because the champion was tuned with them.
    """
    settings = context.settings
    previous = context.plan.source_manifest
    if previous is None and context.mode is not RunMode.COMPARE and settings.compare_every_days != "never":
        previous = context.workspace.read_latest_manifest()
    scales = (
        TimeScales.model_validate(previous.settings["tables"]) if previous else context.profile.summary.time_scales
    )
    return (scales or TimeScales()).with_overrides(
        settings.tables.holdout_days, settings.tables.trend_half_life_days
    )
