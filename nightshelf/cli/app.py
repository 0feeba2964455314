"""Declares the commands and their flags. Each command imports its implementation lazily, so `--help` stays fast."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Exit, Option, Typer

from nightshelf.cli.options import (
    ACCEPT_OPTIONS,
    BUSINESS_RULE_OPTIONS,
    CONFIG_OPTIONS,
    EVENT_LOG_OPTIONS,
    MODEL_OPTIONS,
    REPEATS_OPTIONS,
    RUN_OPTIONS,
    TOP_N_OPTIONS,
    WORKSPACE_OPTIONS,
    add_option_groups,
    create_option,
)
from nightshelf.models.allocator import retain_freed_memory
from nightshelf.pipeline.environment import disable_telemetry
from nightshelf.schemas.errors import NightshelfError

app = Typer(
    help="A batch recommender system: turn an event log into a validated top-N list for every user.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

RunDateOption = Annotated[
    str | None, create_option("The run date. Only earlier events are used.", "YYYY-MM-DD|today")
]
PublishedDateOption = Annotated[
    str | None, create_option("The date of a published run (default the latest).", "YYYY-MM-DD")
]
UserIdArgument = Annotated[str, Argument(help="The user's id.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"nightshelf {version('nightshelf')}")
        raise Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, Option("--version", help="Print the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    pass


@app.command()
@add_option_groups(MODEL_OPTIONS, TOP_N_OPTIONS)
def demo(
    context: Context,
    workspace: Annotated[str, Option(help="The demo's workspace directory.", metavar="DIR")] = "nightshelf-demo",
    config: Annotated[
        Path | None, create_option("A settings file. Its input paths and workspace are ignored.", "FILE")
    ] = None,
) -> None:
    """Run the pipeline on a synthetic shop. It needs no server or account."""
    from nightshelf.cli.commands import runs

    runs.handle_demo(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, BUSINESS_RULE_OPTIONS)
def init(
    context: Context,
    output: Annotated[Path, Option(help="The file to write.", metavar="FILE")] = Path("nightshelf.toml"),
) -> None:
    """Detect an event log's columns, and write a commented settings file."""
    from nightshelf.cli.commands import inputs

    inputs.handle_init(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, BUSINESS_RULE_OPTIONS, WORKSPACE_OPTIONS)
def check(
    context: Context,
    date: RunDateOption = None,
    json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Parse and summarize the input files, without writing anything."""
    from nightshelf.cli.commands import inputs

    inputs.handle_check(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, RUN_OPTIONS, BUSINESS_RULE_OPTIONS, WORKSPACE_OPTIONS)
def run(context: Context, date: RunDateOption = None) -> None:
    """Run the whole pipeline, from the event log to published lists."""
    from nightshelf.cli.commands import runs

    runs.handle_run(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, RUN_OPTIONS, BUSINESS_RULE_OPTIONS, WORKSPACE_OPTIONS)
def step(
    context: Context,
    name: Annotated[str, Argument(help="The step's name, from ingest to publish.")],
    date: RunDateOption,
    model: Annotated[str | None, create_option("For the step train: the only model to train.", "NAME")] = None,
) -> None:
    """Run one step of the pipeline, as a scheduler does."""
    from nightshelf.cli.commands import runs

    runs.handle_step(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def show(context: Context, user: UserIdArgument, date: PublishedDateOption = None) -> None:
    """Show a user's history and recommendations."""
    from nightshelf.cli.commands import results

    results.handle_show(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def status(
    context: Context,
    accept: Annotated[
        list[str] | None, create_option("With --check: ignore this anomaly check's warning.", "CHECK")
    ] = None,
    path: Annotated[bool, Option("--path", help="Print only the directory of the latest release.")] = False,
    check: Annotated[
        str | None, create_option("Health check: exit with 1 unless this date's run is healthy.", "DATE")
    ] = None,
) -> None:
    """Show the latest release, its model, and why that model was selected."""
    from nightshelf.cli.commands import status as status_command

    status_command.handle_status(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def report(
    context: Context,
    date: PublishedDateOption = None,
    output: Annotated[str | None, create_option("Copy the report to this file.", "FILE")] = None,
) -> None:
    """Print the path of a run's HTML report."""
    from nightshelf.cli.commands import results

    results.handle_report(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def export(
    context: Context,
    output: Annotated[str | None, create_option("The file to write (default standard output).", "FILE")] = None,
    format: Annotated[
        Literal["csv", "jsonl", "parquet"] | None,
        Option(help="The output format (default from the file's suffix, or CSV)."),
    ] = None,
    per: Annotated[
        Literal["row", "user"], Option(help="Write one record for each recommendation (row), or for each user.")
    ] = "row",
    verbatim: Annotated[
        bool, Option("--verbatim", help="In CSV, don't escape text that looks like a formula.")
    ] = False,
    date: PublishedDateOption = None,
) -> None:
    """Write a run's lists as CSV, JSON Lines or Parquet."""
    from nightshelf.cli.commands import results

    results.handle_export(context.params)


@app.command()
@add_option_groups(BUSINESS_RULE_OPTIONS, TOP_N_OPTIONS, ACCEPT_OPTIONS, WORKSPACE_OPTIONS)
def republish(
    context: Context,
    block: Annotated[
        list[str] | None, create_option("Exclude this item from all current and future lists.", "ITEM")
    ] = None,
    unblock: Annotated[list[str] | None, create_option("Remove this item's block.", "ITEM")] = None,
) -> None:
    """Regenerate the latest lists with changed business rules, without training."""
    from nightshelf.cli.commands import runs

    runs.handle_republish(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def promote(
    context: Context,
    version: Annotated[
        int | None, Argument(help="The model version that all later runs score with.", min=1)
    ] = None,
    model: Annotated[
        str | None, create_option("Pin a model instead of a version. Its training continues.", "NAME")
    ] = None,
    release: Annotated[
        bool, Option("--release", help="Remove the pin, so that the gate selects the model.")
    ] = False,
) -> None:
    """Override the gate: pin a model version or a model."""
    from nightshelf.cli.commands import operations

    operations.handle_promote(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def rollback(context: Context) -> None:
    """Undo the latest release: restore the previous lists and their model."""
    from nightshelf.cli.commands import operations

    operations.handle_rollback(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def prune(
    context: Context,
    keep_nights: Annotated[
        int | None, Option("--keep", help="The number of run dates to retain (default 30).", metavar="N")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would be deleted.")] = False,
) -> None:
    """Delete the lists, tables and models of old runs."""
    from nightshelf.cli.commands import operations

    operations.handle_prune(context.params)


@app.command()
@add_option_groups(WORKSPACE_OPTIONS)
def forget(context: Context, user: UserIdArgument) -> None:
    """Erase a user from the stored tables and lists, and from all later runs."""
    from nightshelf.cli.commands import operations

    operations.handle_forget(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, TOP_N_OPTIONS, REPEATS_OPTIONS, WORKSPACE_OPTIONS)
def tune(
    context: Context,
    model: Annotated[str, Argument(help="The model to tune.")],
    minutes: Annotated[float, Option(help="The time budget.", min=0)] = 30,
    trials: Annotated[int | None, Option(help="Stop after this many trials.", min=1, show_default=False)] = None,
    output: Annotated[Path, Option(help="The settings file to write.", metavar="FILE")] = Path("tuned.toml"),
    date: RunDateOption = None,
) -> None:
    """Tune a model's hyperparameters on validation data, and write the best as a settings file."""
    from nightshelf.cli.commands import experiments

    experiments.handle_tune(context.params)


@app.command()
@add_option_groups(EVENT_LOG_OPTIONS, MODEL_OPTIONS, REPEATS_OPTIONS, CONFIG_OPTIONS)
def benchmark(
    context: Context,
    sets: Annotated[list[str] | None, Argument(help="Public datasets, such as ml-1m-ncf.")] = None,
    data: Annotated[Path, Option(help="The parent directory of the datasets.", metavar="DIR")] = Path("data"),
    download: Annotated[bool, Option("--download", help="Download a missing dataset from its publisher.")] = False,
    dates: Annotated[
        str | None, create_option("Evaluate the lists for each of these dates on the days that follow.", "D,D")
    ] = None,
    days: Annotated[
        int | None,
        Option(help="The number of those days (default 14, or fewer for news).", metavar="N", min=1, max=365),
    ] = None,
    catalogue: Annotated[
        str | None, create_option("The item catalogue, whose columns are features.", "PATH")
    ] = None,
    preset: Annotated[
        str | None, create_option("The neural networks' hyperparameter preset.", "default|paper")
    ] = None,
    gate: Annotated[bool, Option("--gate", help="Also report the model that the gate would select.")] = False,
    json: Annotated[bool, Option("--json", help="Print the metrics as JSON.")] = False,
    workspace: Annotated[
        str, Option(help="The working directory, from which a rerun resumes.", metavar="DIR")
    ] = "nightshelf-benchmark",
) -> None:
    """Evaluate the models on public datasets, or backtest them on your own event log."""
    from nightshelf.cli.commands import experiments

    experiments.handle_benchmark(context.params)


def main() -> None:
    """Run the command line. Report an expected error as one message, and exit with its status."""
    disable_telemetry()
    retain_freed_memory()
    try:
        app()
    except (NightshelfError, OSError) as error:
        from nightshelf.cli.formatting import escape_control_characters

        print(escape_control_characters(str(error)), file=sys.stderr)
        sys.exit(error.exit_status if isinstance(error, NightshelfError) else 1)
