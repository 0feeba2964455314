"""Renders the commented settings file that `nightshelf init` writes."""

import os
from pathlib import Path
from typing import Any

import tomlkit

from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.messages import list_log_messages
from nightshelf.schemas.settings import (
    Settings,
    SettingScope,
    get_setting_metadata,
    list_setting_fields,
    list_setting_keys,
    make_absolute,
)

_HEADER = (
    "# nightshelf's settings. Paths are relative to this file.",
    "# A commented-out key is an example: remove the # to set it.",
)


def render_settings_template(settings: Settings, log_summary: LogSummary, output_directory: Path) -> str:
    """Return the text of a settings file, with every setting that is set or that declares an example.

    Args:
        settings: The values to write. Those that equal the default are written as commented-out examples.
        log_summary: The log's statistics. Its fees become the setting `blocked`.
        output_directory: The file's directory, to which relative paths are rebased.
    """
    values = settings.model_dump(mode="json", exclude_defaults=True)
    for key in list_setting_keys(SettingScope.PATH):
        if key in values:
            values[key] = _rebase_path(values[key], output_directory)
    messages = list_log_messages(log_summary.model_copy(update={"fees": {}}), settings)
    lines = [*_HEADER, *(_format_comment(f"- {message}") for message in messages)]
    for key, field in list_setting_fields(Settings).items():
        metadata = get_setting_metadata(field)
        example = metadata.example
        if key == "event_types" and log_summary.event_types:
            roles = log_summary.type_roles
            omitted_types = [*roles.return_types, *roles.dropped_types] if roles else []
            example = {name: 1 for name in log_summary.event_types if name not in omitted_types}
        if example is None and key not in values:
            continue
        lines += ["", _format_comment(metadata.description.replace("`", ""))]
        if key == "blocked" and log_summary.fees:
            lines += _format_fees(log_summary.fees)
        elif key in values:
            lines.append(f"{key} = {format_toml_value(values[key])}")
        else:
            lines.append(f"# {key} = {format_toml_value(example)}")
    return "\n".join([*lines, ""])


def format_toml_value(value: Any) -> str:
    """Format a JSON-compatible `value` as TOML on one line."""
    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update(value)
        return table.as_string()
    return str(tomlkit.item(value).as_string())


def _rebase_path(path: str, directory: Path) -> str:
    if "://" in path:
        return path
    absolute_path = make_absolute(path)
    return absolute_path if Path(path).is_absolute() else os.path.relpath(absolute_path, directory)


def _format_fees(fees: dict[str, str | None]) -> list[str]:
    entries = [
        f"    {format_toml_value(item_id)},  {_format_comment(title or 'no title')}"
        for item_id, title in fees.items()
    ]
    return ["blocked = [  # These look like fees or adjustments. Delete the line of any product.", *entries, "]"]


def _format_comment(text: str) -> str:
    return f"# {''.join(filter(str.isprintable, text))}"
