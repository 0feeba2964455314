"""The commands that change a workspace: `promote`, `rollback`, `prune` and `forget`."""

from nightshelf.cli.commands.runs import run_with_progress
from nightshelf.cli.flags import Flags, find_config_file, load_settings_from_flags
from nightshelf.cli.formatting import escape_control_characters
from nightshelf.cli.summaries import RELEASE_PIN_ADVICE, create_console
from nightshelf.operations.forget import forget_user
from nightshelf.operations.promote import promote_model
from nightshelf.operations.prune import prune_workspace
from nightshelf.operations.rollback import roll_back_latest
from nightshelf.pipeline.context import RunContext
from nightshelf.schemas.manifest import PublishResult
from nightshelf.schemas.messages import format_count


def handle_promote(flags: Flags) -> None:
    result = promote_model(load_settings_from_flags(flags), flags["version"], flags["model"], flags["release"])
    console = create_console()
    if result.pinned_version:
        console.print(
            f"Version {result.pinned_version} is pinned: runs score with it, and train nothing. "
            f"{RELEASE_PIN_ADVICE}"
        )
    elif result.pinned_model:
        console.print(f"Later runs will train and publish {result.pinned_model}. {RELEASE_PIN_ADVICE}")
    else:
        console.print("The gate chooses again.")


def handle_rollback(flags: Flags) -> None:
    console = create_console()

    def rescore_with_progress(context: RunContext) -> PublishResult:
        console.print("The lists to restore could hold a newly blocked item, so they are scored again first.")
        publish_result = run_with_progress(context)
        console.print()
        return publish_result

    result = roll_back_latest(load_settings_from_flags(flags), find_config_file(flags), rescore_with_progress)
    console.print(
        f"The lists of run {result.withdrawn_run_id} are withdrawn. The latest are now for {result.restored_date}, "
        f"by {result.model_name}, version {result.model_version}."
    )
    if result.is_pinned:
        console.print(f"That version is pinned, so later runs keep it. {RELEASE_PIN_ADVICE}")
    else:
        console.print("Only a republish was undone, so nothing was pinned. Another rollback goes further back.")


def handle_prune(flags: Flags) -> None:
    result = prune_workspace(load_settings_from_flags(flags), flags["dry_run"])
    counts = f"{format_count(len(result.dates), 'published date')} and {format_count(len(result.run_ids), 'run')}"
    if flags["dry_run"]:
        create_console().print(f"It would remove {counts}.")
    else:
        create_console().print(f"Removed {counts}, with {format_count(len(result.versions), 'version')}.")


def handle_forget(flags: Flags) -> None:
    result = forget_user(load_settings_from_flags(flags), flags["user"])
    if result.row_count:
        outcome = f"Removed {format_count(result.row_count, 'row')} of user {result.user_id}."
    else:
        outcome = f"No stored table has a user {result.user_id}."
    console = create_console()
    console.print(escape_control_characters(f"{outcome} Later runs will exclude their events."))
    if result.model_uris:
        console.print("Erased them from these models. Reload any server that has one loaded:")
        console.print("\n".join(f"  {uri}" for uri in result.model_uris))
    else:
        console.print("No model holds them.")
