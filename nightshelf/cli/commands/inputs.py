"""The commands that inspect a log: `check` and `init`."""

import datetime as dt
import json
from functools import partial

from nightshelf.cli.flags import (
    Flags,
    extract_setting_flags,
    load_settings_from_flags,
    parse_date_flag,
    parse_new_output_flag,
)
from nightshelf.cli.formatting import escape_control_characters, format_command
from nightshelf.cli.summaries import create_console, print_log_summary
from nightshelf.readers.column_detection import detect_columns
from nightshelf.readers.id_checks import PlaceholderIdError
from nightshelf.readers.log_profile import LogProfile, get_log_ids, open_log_profile
from nightshelf.readers.metadata_tables import MetadataTables, read_metadata_tables
from nightshelf.schemas.messages import describe_fees, format_count
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import DEFAULT_FILE, load_settings, validate_model_configs
from nightshelf.schemas.settings_template import render_settings_template
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.workspace import Workspace


def handle_check(flags: Flags) -> None:
    settings = validate_model_configs(load_settings_from_flags(flags))
    if flags["json"]:  # the JSON output has no fees, so they aren't searched for
        settings = settings.model_copy(update={"block_fees": False})
    profile, metadata_tables = _read_inputs(settings, parse_date_flag(flags, settings))
    if flags["json"]:
        result = profile.summary.model_dump(mode="json", exclude={"conventions", "fees"})
        result |= {f"{key}_match": match.model_dump() for key, match in metadata_tables.matches.items()}
        print(json.dumps(result, separators=(",", ":")))
        return
    messages = _describe_metadata_tables(metadata_tables, settings)
    if profile.has_time_column and (scales := profile.summary.time_scales):
        messages.append(
            f"Time scales, in days: {scales.holdout_days} for the hold-out, "
            f"and {scales.trend_half_life_days:g} for the trend's half-life."
        )
    messages.append(f"A run would make the lists for {profile.date}.")
    _print_profile(profile, settings, messages)


def handle_init(flags: Flags) -> None:
    output_file = parse_new_output_flag(flags)
    overrides = extract_setting_flags(flags)
    detected_columns = detect_columns(validate_model_configs(load_settings(None, **overrides)))
    overrides |= {f"{role}_column": name for role, name in detected_columns.items()}
    settings = load_settings(None, **overrides)

    messages = []
    try:
        profile, metadata_tables = _read_inputs(settings)
    except PlaceholderIdError as error:
        settings = settings.model_copy(update={"missing_ids": error.ids})
        profile, metadata_tables = _read_inputs(settings)
        messages.append(f"The setting missing_ids drops the rows whose id is {' or '.join(map(repr, error.ids))}.")
    settings = settings.model_copy(update={"block_fees": False})  # the file lists them instead
    if profile.summary.fees:
        messages.append(f"{describe_fees(profile.summary.fees)} They are in the setting blocked.")
    messages += _describe_metadata_tables(metadata_tables, settings)

    template = render_settings_template(settings, profile.summary, output_file.parent)
    output_file.write_text(template, encoding="utf-8")
    config_arguments = [] if output_file == DEFAULT_FILE else ["--config", str(output_file)]
    run_command = format_command("run", *config_arguments)
    messages.append(f"\nWrote {output_file}. See that its columns are right, then run:\n  {run_command}")
    _print_profile(profile, settings, messages)


def _read_inputs(settings: Settings, date: dt.date | None = None) -> tuple[LogProfile, MetadataTables]:
    forgotten = read_forgotten_users(Workspace.open(settings.workspace))
    with open_log_profile(settings, date, forgotten) as (profile, db):
        read_log_ids = partial(get_log_ids, db, profile.summary.conventions)
        return profile, read_metadata_tables(settings, forgotten, read_log_ids)


def _describe_metadata_tables(metadata_tables: MetadataTables, settings: Settings) -> list[str]:
    lines = []
    if settings.catalogue:
        items = metadata_tables.catalogue
        title_count = len(items) - items["title"].null_count
        category_count = len(items) - items["category"].null_count
        if items["available"].null_count < len(items):
            availability = f"{len(items.filter(items['available'])):,} available"
        else:
            availability = "no column of availability"
        lines.append(
            f"The catalogue has {format_count(len(items), 'item')}: "
            f"{title_count:,} with a title, {category_count:,} with a category, and {availability}."
        )
    if settings.users:
        lines.append(f"The user table has {format_count(len(metadata_tables.users), 'user')}.")
    return lines + metadata_tables.messages


def _print_profile(profile: LogProfile, settings: Settings, messages: list[str]) -> None:
    console = create_console()
    columns = ", ".join(f"{role} from {column!r}" for role, column in profile.summary.columns.items())
    console.print(f"{format_count(len(profile.files), 'file')}, with the {columns}.")
    print_log_summary(console, profile.summary, settings)
    console.print(escape_control_characters("\n".join(messages)))
