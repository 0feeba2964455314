"""The step `check_input`."""

from nightshelf.jobs import frames
from nightshelf.pipeline.anomalies.enforcement import enforce_anomaly_checks
from nightshelf.pipeline.anomalies.input_anomalies import find_changed_users, find_log_anomalies
from nightshelf.pipeline.anomalies.measurements import measure_user_overlap
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.table_validation import enforce_table_checks
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.step_results import CheckInputResult
from nightshelf.schemas.tables import EVENTS

_MICROSECONDS_PER_SECOND = 1_000_000


def check_input(context: RunContext) -> CheckInputResult:
    """Check the log for anomalies, and the table `events` against its rules."""
    if context.plan.source_manifest:  # its events were checked by the run that read them
        return CheckInputResult(skipped=True)
    warnings = enforce_log_checks(context)
    cutoff_time = context.settings.get_cutoff_time(context.run.date)
    checks_passed = enforce_table_checks(
        context,
        CheckInputResult.step_name,
        {EVENTS: frames.read_table(context.spark, context.run.get_table(EVENTS))},
        {
            "cutoff": int(cutoff_time.timestamp()) * _MICROSECONDS_PER_SECOND,
            "timed": context.profile.has_time_column,
        },
        error_type=InputError,
    )
    return CheckInputResult(warnings=warnings, checks_passed=checks_passed)


def enforce_log_checks(context: RunContext) -> tuple[str, ...]:
    """Stop the run at an anomaly in its log that isn't accepted, and return the warnings."""
    latest = context.workspace.read_latest_manifest()
    anomalies = list(find_log_anomalies(context.profile, latest, context.settings))
    if latest and not _has_new_user_column(context, latest):
        latest_events = context.workspace.get_run(latest.run_id).get_table(EVENTS)
        overlap = measure_user_overlap(context.run.get_table(EVENTS), latest_events)
        anomalies += find_changed_users(overlap, context.settings)
    return enforce_anomaly_checks(anomalies, latest is None, context.settings, InputError)


def _has_new_user_column(context: RunContext, latest: RunManifest) -> bool:
    """If an operator chose another column, its ids differ on purpose."""
    is_setting_changed = latest.settings["user_column"] != context.settings.user_column
    return is_setting_changed and latest.input.columns["user"] != context.profile.summary.columns["user"]
