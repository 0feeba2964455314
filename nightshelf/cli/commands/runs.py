"""The commands that run steps: `demo`, `run`, `step` and `republish`."""

import os
from collections.abc import Sequence

import pyarrow.csv

from nightshelf.cli.flags import (
    Flags,
    extract_setting_flags,
    find_config_file,
    load_settings_from_flags,
    open_local_workspace,
    parse_date_flag,
)
from nightshelf.cli.formatting import escape_control_characters, format_command, format_path
from nightshelf.cli.monitoring import monitor_steps
from nightshelf.cli.summaries import create_console, print_log_summary, print_release_summary
from nightshelf.datasets.shop import generate_shop
from nightshelf.models.model_registry import get_model_traits
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.run_setup import begin_run, resume_run
from nightshelf.pipeline.runner import run_pipeline, run_step
from nightshelf.pipeline.step_specs import INGEST, REFIT, TRAIN, get_step
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.step_results import StepResult
from nightshelf.storage.releases import Release

_DEMO_LOG = "demo-events.csv"
_TORCHRUN_USAGE = (
    "Under torchrun, run `step train --model NETWORK` or `step refit`, and the other steps without it."
)


def handle_demo(flags: Flags) -> None:
    settings = load_settings_from_flags(flags, default_file=False)
    workspace = open_local_workspace(settings, "demo")
    log_file = workspace.root / _DEMO_LOG
    if workspace.find_last_started_run() and not log_file.exists():
        raise InputError(
            f"{settings.workspace} holds releases of another log. Give the demo a directory of its own."
        )
    workspace.create()
    date = settings.get_today()
    events = generate_shop(date)
    with log_file.create() as file:
        pyarrow.csv.write_csv(events, file)
    demo_settings = settings.with_generated_log(log_file.path).model_copy(update={"compare_every_days": 1})
    run_with_progress(begin_run(demo_settings, date, tracking_uri=None))
    example = format_command("show", events["user_id"][-1].as_py(), "--workspace", settings.workspace)
    create_console().print(f"\nSee one customer:\n  {escape_control_characters(example)}")


def handle_run(flags: Flags) -> None:
    if _is_distributed():
        raise InputError(_TORCHRUN_USAGE)
    settings = load_settings_from_flags(flags)
    run_with_progress(begin_run(settings, parse_date_flag(flags, settings), get_tracking_uri()))


def handle_step(flags: Flags) -> None:
    spec = get_step(flags["name"])
    model_name = flags["model"]
    settings = load_settings_from_flags(flags)
    date = parse_date_flag(flags, settings)
    assert date is not None
    if model_name and spec is not TRAIN:
        raise InputError("--model is valid only with the step train.")
    if _is_distributed():
        if spec is not REFIT and not (model_name and get_model_traits(model_name).is_network):
            raise InputError(_TORCHRUN_USAGE)
        _run_distributed_step(resume_run(settings, date, get_tracking_uri()), spec.name, model_name)
        return
    if spec is INGEST:
        context = begin_run(settings, date, get_tracking_uri())
        print_log_summary(create_console(), context.profile.summary, settings)
    else:
        context = resume_run(settings, date, get_tracking_uri())
    for result in _run_monitored_step(context, spec.name, model_name):
        if isinstance(result, PublishResult):
            _print_publication(context, result)


def handle_republish(flags: Flags) -> None:
    from nightshelf.operations.republish import republish_latest  # it imports MLflow and torch

    overrides = extract_setting_flags(flags)
    block = flags["block"] or ()
    unblock = flags["unblock"] or ()
    republish_latest(find_config_file(flags), overrides, block, unblock, run_with_progress)


def run_with_progress(context: RunContext) -> PublishResult:
    """Run all steps, and print their progress and the release. A run whose training failed raises at the end."""
    console = create_console()
    is_new_log = context.plan.source_manifest is None
    if is_new_log:
        print_log_summary(console, context.profile.summary, context.settings)
    log_location = context.workspace.get_log_location(context.run.id)
    console.print(
        escape_control_characters(f"Making the lists for {context.run.date}. Log: {format_path(log_location)}\n")
    )
    with monitor_steps(log_location) as callback:
        result = run_pipeline(context.with_callback(callback))
    console.print()
    _print_publication(context, result)
    if result.manifest.training_failure and is_new_log:
        raise NightshelfError("Training failed, so the champion made tonight's lists.")
    return result


def _is_distributed() -> bool:
    """Return whether `torchrun` started several copies of this command."""
    return "TORCHELASTIC_RUN_ID" in os.environ and int(os.environ["WORLD_SIZE"]) > 1


def _run_monitored_step(context: RunContext, step_name: str, model_name: str | None) -> Sequence[StepResult]:
    with monitor_steps(context.workspace.get_log_location(context.run.id)) as callback:
        return run_step(context.with_callback(callback), step_name, model_name)


def _run_distributed_step(context: RunContext, step_name: str, model_name: str | None) -> None:
    from nightshelf.pipeline.steps.train import train_on_secondary_rank
    from nightshelf.training import distributed

    with distributed.join_process_group() as is_main_process:
        if is_main_process:
            _run_monitored_step(context, step_name, model_name)
        else:
            train_on_secondary_rank(context, model_name)


def _print_publication(context: RunContext, result: PublishResult) -> None:
    console = create_console()
    print_release_summary(console, Release(context.workspace, result.manifest), result.is_latest)
    if not result.is_latest:
        console.print("\nA later date is already published, so latest and the champion stay as they were.")
