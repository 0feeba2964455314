"""Prints a log's summary and a release's summary."""

from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table

from nightshelf.cli.formatting import (
    escape_control_characters,
    format_age,
    format_item,
    format_parquet_query,
    format_path,
)
from nightshelf.models.model_registry import list_baseline_names
from nightshelf.models.spec import BLEND_NAME
from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.manifest import Comparison, ListSummary, RunManifest
from nightshelf.schemas.messages import describe_holdout, format_count, list_log_messages
from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.step_results import IngestResult
from nightshelf.storage.layout import REPORT_FILE
from nightshelf.storage.releases import Release

RELEASE_PIN_ADVICE = "`nightshelf promote --release` ends the pin."
_MAX_PRINTED_ITEM_COUNT = 5


def create_console(file: TextIO | None = None) -> Console:
    """Return a console that prints ids and paths as they are, with no markup, emoji codes or added line breaks."""
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)


def create_table(*headings: str, right: tuple[str, ...] = ()) -> Table:
    """Return an empty table. `right` names the headings whose columns are right-aligned."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    return table


def print_log_summary(console: Console, summary: LogSummary, settings: Settings) -> None:
    console.print(
        f"{format_count(summary.rows_read, 'row')} read, {summary.rows_kept:,} kept: "
        f"{format_count(summary.users, 'user')} and {format_count(summary.items, 'item')}."
    )
    if summary.dropped:
        reasons = (f"{row_count:,} {reason.replace('_', ' ')}" for reason, row_count in summary.dropped.items())
        console.print(f"Dropped: {', '.join(reasons)}.")
    if summary.first_event and summary.last_event:
        last_day = summary.last_event.date()
        age = format_age(last_day, settings.get_today())
        console.print(f"Events run from {summary.first_event.date()} to {last_day} ({age}).")
    else:
        console.print("The log has no time column, so order and trends are not used. --time-column names one.")
    for message in list_log_messages(summary, settings):
        console.print(escape_control_characters(message))


def print_release_summary(console: Console, release: Release, is_latest: bool) -> None:
    """Print a release's problems, models and lists, and where to find them. A backfill is not `is_latest`."""
    manifest = release.manifest
    workspace = release.workspace
    # On S3 a pointer is only a list of files, which DuckDB can't query.
    directory = workspace.latest_pointer if is_latest and not workspace.root.on_s3 else release.directory
    lists_directory = directory / TOP_N.name
    if not is_latest and not workspace.root.on_s3:
        lists_directory = workspace.get_date_pointer(manifest.date)

    ingest = release.run.read_result(IngestResult)
    messages = [*(ingest.messages if ingest else ()), *(f"Warning: {warning}" for warning in manifest.warnings)]
    for message in filter(None, [*messages, manifest.training_failure]):
        console.print(escape_control_characters(message))
    _print_models(console, manifest)
    lists = manifest.lists
    console.print(
        f"Lists for {manifest.date}: {format_count(lists.user_count, 'user')}, "
        f"{format_count(lists.row_count, 'row')} ({lists.fallback_row_count:,} from the fallback), "
        f"in {escape_control_characters(format_path(lists_directory))}"
    )
    _print_items(console, lists)
    console.print(escape_control_characters(f"\nReport: {format_path(directory / REPORT_FILE)}"))
    console.print(
        f"Query the lists in DuckDB:\n  {escape_control_characters(format_parquet_query(lists_directory))}"
    )


def _print_models(console: Console, manifest: RunManifest) -> None:
    if comparison := manifest.comparison:
        holdout = describe_holdout(comparison.split["holdout"], manifest.settings)
        console.print(f"Hold-out: {holdout}, {format_count(comparison.popularity.users, 'user')}.\n")
        console.print(_build_comparison_table(comparison, manifest.model.name), soft_wrap=False)
        console.print()
    for name, result in manifest.models.items():
        if result.error and not manifest.training_failure:
            console.print(escape_control_characters(f"{name} failed: {result.error}."))
        elif result.limitation:
            console.print(escape_control_characters(f"{name} was {result.limitation}."))
    blend = manifest.models.get(BLEND_NAME)
    if blend and blend.config_values:
        weights = blend.config_values["weights"]
        members = sorted(weights, key=lambda name: -weights[name])
        console.print(f"The blend is {', '.join(f'{weights[name]:.0%} {name}' for name in members)}.")
    model = manifest.model
    console.print(f"Model: {model.name}, version {model.version}, because {model.reason}.")


def _print_items(console: Console, lists: ListSummary) -> None:
    if lists.most_listed:
        console.print("\nMost listed, by share of users. `nightshelf republish --block ITEM` excludes an item.")
    for item in lists.most_listed[:_MAX_PRINTED_ITEM_COUNT]:
        console.print(f"{item.list_count / lists.user_count:6.0%}  {format_item(item.item_id, item.title)}")
    if lists.unknown_blocked:
        item_ids = ", ".join(lists.unknown_blocked[:_MAX_PRINTED_ITEM_COUNT])
        console.print(escape_control_characters(f"Blocked, but not in the log: {item_ids}."))


def _build_comparison_table(comparison: Comparison, winner: str) -> Table:
    top_n = comparison.get_top_n()
    headings = (f"NDCG@{top_n}", f"HR@{top_n}", f"Recall@{top_n}", "Coverage", "Time")
    table = create_table("Model", *headings, "", right=headings)
    labels = dict.fromkeys(list_baseline_names(), "baseline") | {winner: "winner"}
    for name, metrics in comparison.rank_models():
        result = comparison.models.get(name)
        table.add_row(
            name,
            *(f"{value:.4f}" for value in (metrics.ndcg, metrics.hit_rate, metrics.recall, metrics.coverage)),
            f"{result.seconds:.0f} s" if result else "",
            labels.get(name, ""),
            style="bold" if name == winner else None,
        )
    return table
