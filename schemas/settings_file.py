"""Reads and writes `nightshelf.toml`, applies flags over it, and formats validation errors."""

import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tomlkit
from pydantic import ValidationError

from nightshelf.models.model_registry import dump_model_config, get_model_spec, list_model_names
from nightshelf.schemas.conventions import Conventions
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.model_configs import TrainingConfig
from nightshelf.schemas.settings import Settings, SettingScope, list_setting_keys, make_absolute
from nightshelf.schemas.suggestions import suggest_name

DEFAULT_FILE = Path("nightshelf.toml")
# These flags apply to one command only, so a republication does not inherit them.
_TRANSIENT_FLAGS = ("accept", "workspace")
# The names that pydantic adds to an error's location for the members of a union, and for a dict's key.
_TYPE_LOCATIONS = (
    "[key]",
    "str",
    "int",
    "float",
    "constrained-int",
    "constrained-float",
    "literal['auto']",
    "literal['never']",
)


def load_settings(config: Path | None = None, **flags: Any) -> Settings:
    """Load and validate the settings.

    Args:
        config: The settings file. Without one, the defaults apply, and `block_fees` is true.
        **flags: Values that override the file's. A value of None is ignored.

    Raises:
        InputError: The file is unreadable, or a value is invalid.
    """
    flags = {key: value for key, value in flags.items() if value is not None}
    file_values = _read_settings_file(config) if config else {"block_fees": True}
    return parse_settings(file_values | flags | {"overridden_keys": tuple(flags)})


def restore_settings(manifest: RunManifest, config: Path | None, **flags: Any) -> Settings:
    """Return the settings for republishing a run.

    Args:
        manifest: The run's `run.json`. The flags that it records override the file.
        config: The settings file. Without one, the run's recorded settings apply.
        **flags: Values that override both. A value of None is ignored.
    """
    recorded = remove_uninstalled_models(manifest.settings)
    if fees := manifest.input.fees:  # `block_fees` added them, so its current value decides again
        recorded = recorded | {"blocked": [item_id for item_id in recorded["blocked"] if item_id not in fees]}
    overrides = {key: recorded[key] for key in manifest.flags if key not in _TRANSIENT_FLAGS}
    overrides |= {key: value for key, value in flags.items() if value is not None}
    base_values = _read_settings_file(config) if config else recorded
    settings = parse_settings(base_values | overrides | {"overridden_keys": tuple(overrides)})
    return resolve_blocked(settings, manifest.input)


def remove_uninstalled_models(recorded: dict[str, Any]) -> dict[str, Any]:
    """Return a manifest's settings without the plugins that are no longer installed, so that they validate."""
    installed_names = list_model_names()
    models = [name for name in recorded["models"] if name in installed_names]
    recipes = {name: table for name, table in recorded["recipes"].items() if name in installed_names}
    return recorded | {"models": models or installed_names, "recipes": recipes}


def resolve_blocked(settings: Settings, log_summary: LogSummary) -> Settings:
    """Return `settings` with the ids in `blocked` normalized as in the log, and with the log's fees added."""
    spelling = (log_summary.conventions or Conventions()).item
    blocked = [spelling.normalize_id(item) for item in settings.blocked]
    if settings.block_fees:
        blocked += log_summary.fees
    return settings.model_copy(update={"blocked": tuple(dict.fromkeys(blocked))})


def parse_settings(values: dict[str, Any]) -> Settings:
    """Validate `values` as settings. Raise `InputError` with a message that names the first invalid key."""
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise InputError(_describe_validation_error(error, (), Settings().model_dump())) from None


def validate_model_configs(settings: Settings) -> Settings:
    """Raise `InputError` if a table under `[recipes]` is invalid, and otherwise return `settings`.

    Loading the settings omits this, because it imports the configured models and so torch. `check` and every
    command that trains call it before any work.
    """
    for name in settings.recipes:
        try:
            settings.get_model_config(name)
        except ValidationError as error:
            valid_keys = dump_model_config(get_model_spec(name).default_config) | {"preset": None}
            valid_keys |= {"warm_start": asdict(TrainingConfig())} if "warm_start" in valid_keys else {}
            raise InputError(_describe_validation_error(error, ("recipes", name), valid_keys)) from None
        except ValueError as error:
            raise InputError(f"Setting recipes.{name}.preset: {error}.") from None
    return settings


def save_settings(settings: Settings, config: Path) -> None:
    """Write the values that differ from the defaults to the file `config`, with absolute paths."""
    values = settings.model_dump(mode="json", exclude_defaults=True)
    values |= {
        key: make_absolute(path) for key in list_setting_keys(SettingScope.PATH) if (path := getattr(settings, key))
    }
    config.write_text(tomlkit.dumps(values), encoding="utf-8")


def _read_settings_file(config: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(config.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Can't read the settings file {config}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The settings file {config} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"The settings file {config} is not valid TOML: {error}.") from None
    # A scheduler has another working directory, so paths are relative to the file.
    values.setdefault("workspace", Settings().workspace)
    for key in list_setting_keys(SettingScope.PATH):
        path = values.get(key)
        if isinstance(path, str) and path and "://" not in path:
            values[key] = str(config.parent / Path(path).expanduser())
    return values


def _describe_validation_error(error: ValidationError, prefix: tuple[str, ...], valid_keys: dict[str, Any]) -> str:
    """Describe the first error. `valid_keys` is a nested dict of the table at `prefix`, used for suggestions."""
    first_error = error.errors()[0]
    key_path = _get_key_path(first_error["loc"])
    key = ".".join([*prefix, *key_path])
    if first_error["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
        *table_names, name = key_path
        if name in Settings.model_fields:
            return f"There is no setting {key}: put {name} above the first [section]."
        for table_name in table_names:
            valid_keys = valid_keys[table_name]
        return f"There is no setting {key}{suggest_name(name, valid_keys)}."
    subject = f"Setting {key}" if key else "Settings"
    if first_error["type"] == "value_error":
        return f"{subject}: {first_error['msg'].removeprefix('Value error, ')}."
    expected = " or ".join(other["msg"] for other in error.errors() if _get_key_path(other["loc"]) == key_path)
    return f"{subject}: {expected.replace(' or Input should be', ' or')} (got {first_error['input']!r})."


def _get_key_path(location: tuple[int | str, ...]) -> list[str]:
    return [part for part in location if isinstance(part, str) and part not in _TYPE_LOCATIONS]
