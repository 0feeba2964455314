"""Opens a run: a new one, or the unfinished one that the same events and settings began."""

import datetime as dt
import hashlib
import json
import os
import time
from contextlib import suppress
from importlib.metadata import version

from nightshelf.pipeline.context import RunContext, read_plan, save_run_inputs
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.planning import RunPlan, plan_run
from nightshelf.pipeline.publishing_hooks import WorkspaceHooks
from nightshelf.pipeline.step_specs import PUBLISH, SHORTLIST, get_step
from nightshelf.readers.file_loading import list_data_files
from nightshelf.readers.log_profile import LogProfile, profile_log
from nightshelf.registry.aliases import read_champion
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings, SettingScope, list_setting_keys
from nightshelf.schemas.settings_file import resolve_blocked, validate_model_configs
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.history import record_unpublished_run
from nightshelf.storage.location import Location
from nightshelf.storage.pin_state import PinState
from nightshelf.storage.publishing import complete_publishing
from nightshelf.storage.runs import RunDirectory
from nightshelf.storage.workspace import Workspace


def open_workspace(settings: Settings, tracking_uri: str | None) -> Workspace:
    """Open a workspace to change it, and complete any interrupted publication. It need not exist yet."""
    workspace = Workspace.open(settings.workspace)
    if workspace.root.on_s3 and not tracking_uri:
        raise InputError("A workspace on S3 can't hold MLflow's database. Set MLFLOW_TRACKING_URI to a server.")
    complete_publishing(workspace, WorkspaceHooks(workspace, tracking_uri))
    return workspace


def open_existing_workspace(settings: Settings) -> Workspace:
    """Open a workspace to change it, or raise `InputError` if there is none."""
    return _require_existing(open_workspace(settings, get_tracking_uri()), settings)


def open_workspace_for_reading(settings: Settings) -> Workspace:
    """Open an existing workspace. An interrupted publication is completed only if MLflow answers at once."""
    os.environ.update(MLFLOW_HTTP_REQUEST_MAX_RETRIES="0", MLFLOW_HTTP_REQUEST_TIMEOUT="3")
    workspace = Workspace.open(settings.workspace)
    with suppress(OSError, InputError):
        complete_publishing(workspace, WorkspaceHooks(workspace, get_tracking_uri()))
    return _require_existing(workspace, settings)


def begin_run(settings: Settings, date: dt.date | None, tracking_uri: str | None) -> RunContext:
    """Profile the log, and open a run. Bad input raises `InputError` here, before anything is written.

    Args:
        settings: The run's settings.
        date: The date that the lists are for. None derives it from the log.
        tracking_uri: MLflow's tracking URI, or None for the workspace's own store.
    """
    start_time = time.perf_counter()
    validate_model_configs(settings)
    workspace = open_workspace(settings, tracking_uri)
    profile = profile_log(settings, date, read_forgotten_users(workspace))
    workspace.create()
    with workspace.lock_run(profile.date):
        forgotten = read_forgotten_users(workspace)
        if profile.forgotten != forgotten:  # a user was forgotten while the log was being read
            profile = profile_log(settings, profile.date, forgotten)
        with workspace.lock():
            pins = PinState.load(workspace).with_alias(read_champion(workspace, settings.name, tracking_uri))
            plan = plan_run(
                settings,
                profile.date,
                profile.summary.rows_kept,
                workspace.read_latest_manifest(),
                pins,
                profile.summary.has_event_roles,
            )
        plan = plan.model_copy(update={"fingerprint": _compute_fingerprint(settings, profile, plan)})
        run = _find_resumable_run(workspace, profile.date, plan)
        if run is None:
            run = workspace.create_run(profile.date)
            save_run_inputs(run, profile, plan, time.perf_counter() - start_time)
        elif (failure := run.read_failure()) and get_step(failure.step).depends_on(SHORTLIST):
            run.delete_result(SHORTLIST.name)  # the lists may be the cause, so they are made again
        record_unpublished_run(workspace, run)
    return RunContext(resolve_blocked(settings, profile.summary), workspace, run, tracking_uri)


def resume_run(settings: Settings, date: dt.date, tracking_uri: str | None) -> RunContext:
    """Open the run that the step `ingest` began for `date`, to run another step of it."""
    workspace = open_workspace(settings, tracking_uri)
    run = workspace.find_run_for_date(date)
    if run is None:
        raise InputError(f"No run for {date} has begun in {workspace.root}. Start with the step ingest.")
    log_summary = RunContext(settings, workspace, run).profile.summary
    if log_summary.fees:  # the step `ingest` decided on them, whatever this step's flags
        settings = settings.model_copy(update={"block_fees": True})
    return RunContext(resolve_blocked(settings, log_summary), workspace, run, tracking_uri)


def _require_existing(workspace: Workspace, settings: Settings) -> Workspace:
    if not workspace.exists():
        raise InputError(f"There is no workspace at {settings.workspace}. Name one with --workspace.")
    return workspace


def _find_resumable_run(workspace: Workspace, date: dt.date, plan: RunPlan) -> RunDirectory | None:
    run = workspace.find_run_for_date(date)
    if run is None or run.has_result(PUBLISH.name):
        return None
    stored_plan = read_plan(run)
    return run if stored_plan and stored_plan.fingerprint == plan.fingerprint else None


def _compute_fingerprint(settings: Settings, profile: LogProfile, plan: RunPlan) -> str:
    """Hash all that a finished step's output depends on."""
    sources = list(map(Location, profile.files))  # a Delta table is a directory
    for path in filter(None, (settings.catalogue, settings.users)):
        sources += list_data_files(path)
    file_infos = (file.get_info() for source in sources for file in source.list_files())
    content = [
        version("nightshelf"),
        [(info.size, info.mtime_ns) for info in file_infos],
        settings.model_dump_json(exclude=set(list_setting_keys(SettingScope.RESUME_SAFE))),
        profile.model_dump_json(),
        plan.model_dump_json(),
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()
