"""Converts a command's parsed flags to settings and a run date."""

import datetime as dt
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import DEFAULT_FILE, load_settings
from nightshelf.storage.workspace import Workspace

type Flags = dict[str, Any]  # by parameter name; None if the flag was not passed

# The argument of `step`, and `benchmark --gate`, only share their names with settings.
_NON_SETTING_PARAMETERS = ("name", "gate")


def load_settings_from_flags(flags: Flags, default_file: bool = True) -> Settings:
    """Load the settings file, and apply the flags that override a setting.

    Args:
        flags: The command's flags.
        default_file: Whether to read `nightshelf.toml`, if it exists, when `--config` is not passed.
    """
    config = find_config_file(flags) if default_file or flags["config"] else None
    return load_settings(config, **extract_setting_flags(flags))


def extract_setting_flags(flags: Flags) -> dict[str, Any]:
    """Return the settings that `flags` override, by key. The value of a flag that was not passed is None."""
    overrides: dict[str, Any] = {
        key: _split_list_flag(value) if _is_list_setting(key) else value
        for key, value in flags.items()
        if key in Settings.model_fields and key not in _NON_SETTING_PARAMETERS
    }
    if overrides.get("models"):
        overrides["models"] = [name.lower() for name in overrides["models"]]
    if flags.get("no_train"):
        overrides["train"] = False
    if flags.get("compare"):
        overrides["compare_every_days"] = 1
    return overrides


def _is_list_setting(key: str) -> bool:
    annotation = Settings.model_fields[key].annotation
    return any(get_origin(member) is tuple for member in (annotation, *get_args(annotation)))


def _split_list_flag(value: str | Sequence[str] | None) -> list[str] | None:
    """Split a comma-separated flag, or a repeatable flag whose values may each be comma-separated."""
    if isinstance(value, str):
        return [entry.strip() for entry in value.split(",") if entry.strip()]
    return _split_list_flag(",".join(value or ())) or None


def find_config_file(flags: Flags) -> Path | None:
    """Return the file that `--config` names, or else `nightshelf.toml` if it exists."""
    if flags["config"]:
        return Path(flags["config"])
    return DEFAULT_FILE if DEFAULT_FILE.exists() else None


def parse_date_flag(flags: Flags, settings: Settings) -> dt.date | None:
    """Return the date that `--date` names, or None if it was not passed."""
    return None if flags["date"] is None else settings.parse_date(flags["date"])


def parse_new_output_flag(flags: Flags) -> Path:
    """Return the file that `--output` names. Raise `InputError` if it exists, or its directory doesn't."""
    output_file = Path(flags["output"])
    if output_file.exists() or not output_file.parent.is_dir():
        raise InputError(f"Can't make a new file at {output_file}. Name another with --output.")
    return output_file


def open_local_workspace(settings: Settings, command: str) -> Workspace:
    """Open the workspace. Raise `InputError`, naming `command`, if it is not on a local disk."""
    if "://" in settings.workspace:
        raise InputError(f"{command} needs a workspace on a local disk.")
    return Workspace.open(settings.workspace)
