"""The commands that only read a release: `show`, `report` and `export`."""

import shutil
import sys
import tempfile
from contextlib import nullcontext
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from nightshelf.cli.flags import Flags, load_settings_from_flags, parse_date_flag
from nightshelf.cli.formatting import escape_control_characters, format_item, format_path
from nightshelf.cli.summaries import create_console, create_table
from nightshelf.operations.export import write_export
from nightshelf.operations.export_formats import choose_export_format
from nightshelf.pipeline.run_setup import open_workspace_for_reading
from nightshelf.readers.id_lookup import resolve_id
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.messages import format_count
from nightshelf.schemas.published import FALLBACK
from nightshelf.schemas.settings import Settings
from nightshelf.storage.health import find_report
from nightshelf.storage.location import Location
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace

_MIN_HISTORY_ROW_COUNT = 15


def handle_show(flags: Flags) -> None:
    release = _open_release(flags, load_settings_from_flags(flags))
    manifest = release.manifest
    user_id = resolve_id(release, "user", flags["user"])
    history = release.read_histories([user_id])
    list_rows = release.read_list(user_id).to_pylist()
    if not len(history) and not list_rows:
        raise InputError(f"No user {user_id!r} has events before {manifest.date}.")
    history_rows = history[: max(_MIN_HISTORY_ROW_COUNT, len(list_rows))].to_pylist()
    titles = release.read_titles(row["item_id"] for row in (*history_rows, *list_rows))

    history_cells = [
        (
            format_item(row["item_id"], titles.get(row["item_id"])),
            f"{row['time'].astimezone(release.time_zone):%Y-%m-%d}" if row["time"] else "",
        )
        for row in history_rows
    ]
    list_cells = [
        (
            str(row["rank"]),
            format_item(row["item_id"], titles.get(row["item_id"])),
            f"{row['score']:.3f}",
            _describe_reason(row["item_id"], row["is_repeat"], row["source"], row["because_item_id"]),
        )
        for row in list_rows
    ]
    table = create_table("History", "Last event", "Rank", "List", "Score", "Because", right=("Rank", "Score"))
    for left_cells, right_cells in zip_longest(history_cells, list_cells):
        table.add_row(*(left_cells or ("", "")), *(right_cells or ()))
    console = create_console()
    console.print(
        f"User {escape_control_characters(user_id)} has {format_count(len(history), 'item')}. "
        f"Their list for {manifest.date} is by {manifest.model.name}, version {manifest.model.version}.\n"
    )
    console.print(table, soft_wrap=False)
    if len(history) > len(history_rows):
        console.print(f"and {len(history) - len(history_rows):,} older")


def handle_report(flags: Flags) -> None:
    settings = load_settings_from_flags(flags)
    report_file = find_report(open_workspace_for_reading(settings), parse_date_flag(flags, settings))
    if flags["output"]:
        output_file = _validate_output(flags["output"], settings)
        output_file.write_bytes(report_file.read_bytes())
        report_file = output_file
    print(escape_control_characters(format_path(report_file)))


def handle_export(flags: Flags) -> None:
    settings = load_settings_from_flags(flags)
    release = _open_release(flags, settings)
    output_file = _validate_output(flags["output"], settings) if flags["output"] else None
    export_format = choose_export_format(flags["output"] or "", flags["format"])
    with (
        tempfile.TemporaryDirectory() as scratch_directory,
        output_file.stage_file() if output_file else nullcontext(f"{scratch_directory}/lists") as path,
    ):
        escaped_row_count = write_export(release, path, export_format, flags["per"] == "user", flags["verbatim"])
        if output_file is None:
            with Path(path).open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
    if escaped_row_count:
        print(
            f"In {format_count(escaped_row_count, 'row')}, an id that a spreadsheet would run got a ' before it. "
            "For a tool that is no spreadsheet, pass --verbatim or --format jsonl.",
            file=sys.stderr,
        )


def _describe_reason(item_id: str, is_repeat: bool, source: str, because_item_id: str | None) -> str:
    if is_repeat:
        return "again"
    if source == FALLBACK:
        return FALLBACK
    if because_item_id == item_id:
        return "viewed"
    return format_item(because_item_id or "", None)


def _open_release(flags: Flags, settings: Settings) -> Release:
    return Release.open(open_workspace_for_reading(settings), parse_date_flag(flags, settings))


def _validate_output(path: str, settings: Settings) -> Location:
    """Return the output file, which may replace an earlier output, but no input and nothing that is published."""
    output_file = Location.from_path(path)
    workspace = Workspace(Location.from_path(settings.workspace))
    input_paths = [settings.events, settings.catalogue, settings.users]
    if latest := workspace.read_latest_manifest():
        input_paths += [latest.settings[key] for key in ("events", "catalogue", "users")]
    protected_locations = [
        *map(Location.from_path, filter(None, input_paths)),
        workspace.runs_directory,
        workspace.history_directory,
        workspace.date_pointers_directory,
        workspace.latest_pointer,
    ]
    patterns = (f"{location}{suffix}" for location in protected_locations for suffix in ("", "/**"))
    if any(map(PurePosixPath(output_file.path).full_match, patterns)):
        raise InputError(f"{path} is among the files that runs read or publish. Name another --output.")
    return output_file
