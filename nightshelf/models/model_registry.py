"""The model registry: the built-in models and the plugins, by name.

Names and traits are available without torch. A spec, a config or a scorer imports the model's module, and so torch.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from nightshelf.models.discovery import ModelRegistration, discover_models, load_spec
from nightshelf.models.spec import ModelSpec, ModelTraits
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.model_configs import ModelConfig
from nightshelf.schemas.suggestions import suggest_name

if TYPE_CHECKING:
    from nightshelf.models.scorer import Scorer


class UnknownModelError(InputError):
    """No built-in model and no installed plugin has the requested name."""


@cache
def _get_registrations() -> dict[str, ModelRegistration]:
    return discover_models()


def refresh_models() -> None:
    """Discover the models again at the next call, after `sys.path` or the installed packages have changed."""
    _get_registrations.cache_clear()


def list_model_names() -> list[str]:
    """Return the names of all models in tie-break order: the simplest first and the blend last."""
    return list(_get_registrations())


def list_baseline_names() -> list[str]:
    """Return the names that results label as baselines, including the reference row "popularity"."""
    return ["popularity", *(name for name in list_model_names() if get_model_traits(name).is_baseline)]


def list_plugin_names() -> list[str]:
    """Return the names of the models that other packages register, in tie-break order."""
    return [name for name, registration in _get_registrations().items() if registration.is_plugin]


def get_model_registration(name: str) -> ModelRegistration:
    """Return the traits and the entry point of the model `name`, or raise `UnknownModelError`."""
    if name not in _get_registrations():
        refresh_models()  # MLflow adds a logged model's code, with its plugins, to `sys.path` when it loads it
    registrations = _get_registrations()
    if name not in registrations:
        raise UnknownModelError(
            f"No model is named {name!r}{suggest_name(name, registrations)}. "
            "If it is a plugin, install its package."
        )
    return registrations[name]


def get_model_traits(name: str) -> ModelTraits:
    """Return the traits of the model `name` without importing it, or raise `UnknownModelError`."""
    return get_model_registration(name).traits


def get_model_spec(name: str) -> ModelSpec[Any]:
    """Import the model `name` and return its spec, or raise `UnknownModelError`."""
    return load_spec(get_model_registration(name).entry_point)


def build_model(config: ModelConfig, user_count: int, item_count: int) -> Scorer:
    """Create an untrained scorer for `config` and vocabularies of the given sizes."""
    return get_model_spec(config.name).builder(config, user_count, item_count)


def dump_model_config(config: ModelConfig) -> dict[str, Any]:
    """Return `config` in the layout of `checkpoint.json`, `run.json` and MLflow's params."""
    return config.to_dict()


def parse_model_config(name: str, values: Mapping[str, Any]) -> ModelConfig:
    """Validate `values`, in the layout of `dump_model_config`, and return the config of the model `name`.

    Raises:
        pydantic.ValidationError: A key is unknown or a value is invalid.
    """
    from pydantic import TypeAdapter  # a host that only trains has no pydantic

    config_class: type[ModelConfig] = get_model_spec(name).config_class
    return TypeAdapter(config_class).validate_python(config_class.to_field_values(values))
