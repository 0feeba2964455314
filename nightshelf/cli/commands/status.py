"""The command `status`."""

from rich.console import Console

from nightshelf.cli.flags import Flags, extract_setting_flags, load_settings_from_flags
from nightshelf.cli.formatting import escape_control_characters, format_age, format_path
from nightshelf.cli.summaries import RELEASE_PIN_ADVICE, create_console, print_release_summary
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.run_setup import open_workspace_for_reading
from nightshelf.registry.aliases import read_champion
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.manifest import PublishResult, RunManifest
from nightshelf.schemas.messages import format_count
from nightshelf.schemas.settings import Settings
from nightshelf.storage.blocked_items import read_blocked_items
from nightshelf.storage.health import diagnose_date
from nightshelf.storage.pin_state import PinState
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace


def handle_status(flags: Flags) -> None:
    settings = load_settings_from_flags(flags)
    workspace = open_workspace_for_reading(settings)
    if flags["path"]:
        print(Release.open(workspace).directory)
    elif flags["check"]:
        date = settings.parse_date(flags["check"])
        if problem := diagnose_date(workspace, date, extract_setting_flags(flags)["accept"] or ()):
            raise NightshelfError(f"The run for {date} {problem}")
        create_console().print(f"The run for {date} went well.")
    else:
        _print_overview(create_console(), workspace, settings)


def _print_overview(console: Console, workspace: Workspace, settings: Settings) -> None:
    _print_unfinished_run(console, workspace)
    latest = workspace.read_latest_manifest()
    if latest is None:
        console.print("No release is published yet.")
        return
    age = format_age(latest.date, settings.get_today())
    date_count = format_count(len(list_published_releases(workspace)), "date")
    console.print(
        f"The latest lists are for {latest.date} ({age}), from run {latest.run_id}. {date_count} published."
    )
    _print_pin(console, workspace, latest)
    if blocked := read_blocked_items(workspace):
        message = f"Blocked by command: {', '.join(blocked)}. `nightshelf republish --unblock` ends that."
        console.print(escape_control_characters(message))
    print_release_summary(console, Release(workspace, latest), is_latest=True)


def _print_unfinished_run(console: Console, workspace: Workspace) -> None:
    run = workspace.find_last_started_run()
    if run is None or run.has_result(PublishResult.step_name):
        return
    failure = run.read_failure()
    state = f"stopped at {failure.step}: {failure.error}" if failure else "is running, or was interrupted."
    log_path = format_path(workspace.get_log_location(run.id))
    console.print(escape_control_characters(f"The newest run, for {run.date}, {state}\nLog: {log_path}\n"))


def _print_pin(console: Console, workspace: Workspace, latest: RunManifest) -> None:
    pins = PinState.load(workspace)
    try:
        pins = pins.with_alias(read_champion(workspace, latest.name, get_tracking_uri()))
    except OSError:
        console.print("MLflow is unreachable, so an alias that was moved there since the last run isn't shown.")
    if pins.pinned_version:
        details = ""
        if info := workspace.read_version_info(pins.pinned_version):
            age = format_count((latest.date - info.date).days, "day")
            details = f" It is {info.model_name}, trained for {info.date}: {age} before the latest lists."
        console.print(f"Version {pins.pinned_version} is pinned.{details} {RELEASE_PIN_ADVICE}")
    elif pins.pinned_model:
        console.print(f"The model {pins.pinned_model} is pinned. {RELEASE_PIN_ADVICE}")
