"""Labels for benchmark results. They include non-default settings, so that different setups never collide."""

from typing import Any

from nightshelf.models.model_registry import get_model_spec, get_model_traits, list_plugin_names
from nightshelf.schemas.settings import Settings, flatten_keys

CHAMPION_LABEL = "champion"
BEST_SIMPLE_LABEL = "best simple model"
_DATA_SETTING_KEYS = {
    "seed",
    "tables",
    "repeats",
    "weights",
    "event_types",
    "consumed_types",
    "target_types",
    "return_types",
}


def format_data_label(name: str, settings: Settings) -> str:
    """Return the dataset's `name`, followed by the non-default settings that affect its tables."""
    return _append_overrides(name, settings.model_dump(include=_DATA_SETTING_KEYS, exclude_defaults=True))


def format_model_label(name: str, settings: Settings) -> str:
    """Return the model's `name` with its overrides. The blend and the champion list non-default candidates."""
    if name != CHAMPION_LABEL and not get_model_traits(name).is_ensemble:
        return _append_overrides(name, settings.recipes.get(name, {}))
    if _has_default_candidates(settings):
        return name
    members = (member for member in settings.list_compared_models() if not get_model_traits(member).is_ensemble)
    return f"{name} of {', '.join(format_model_label(member, settings) for member in members)}"


def _has_default_candidates(settings: Settings) -> bool:
    """Return whether the candidates are exactly the built-in models, with their default configs."""
    default_names = Settings(repeats=settings.repeats).list_compared_models()
    default_configs = [
        get_model_spec(name).default_config for name in default_names if name not in list_plugin_names()
    ]
    return settings.list_compared_configs() == default_configs


def _append_overrides(name: str, overrides: dict[str, Any]) -> str:
    return " ".join([name, *(f"{key}={value}" for key, value in flatten_keys(overrides).items())])
