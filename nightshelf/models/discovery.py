"""Finds the built-in models and the installed plugins without importing them.

A model's module imports torch, which takes seconds. Commands such as `status` need only names and flags, so this
module reads those from the literal arguments of `SPEC = ModelSpec(...)` in the source.
"""

import ast
import re
from dataclasses import dataclass, fields
from importlib.metadata import EntryPoint, entry_points
from importlib.resources import files
from importlib.util import find_spec
from typing import Any

from nightshelf.models.spec import ModelSpec, ModelTraits
from nightshelf.schemas.errors import InputError

ENTRY_POINT_GROUP = "nightshelf.models"
_BUILT_IN_PACKAGE = "nightshelf.models"
_SPEC_ATTRIBUTE = "SPEC"
# A name is a directory, an Airflow task id and a part of tensor keys.
_NAME_PATTERN = re.compile(r"[a-z][a-z0-9_]{0,63}")
# Rows of the result tables, and a key of the blend's stored config.
_RESERVED_NAMES = ("champion", "popularity", "weights")


@dataclass(frozen=True)
class ModelRegistration:
    """A model's traits, and the entry point that loads its spec."""

    traits: ModelTraits
    entry_point: EntryPoint

    @property
    def is_plugin(self) -> bool:
        return not _is_built_in(self.entry_point)


def discover_models() -> dict[str, ModelRegistration]:
    """Return every model's registration by name, in tie-break order.

    Raises:
        InputError: A plugin's name is invalid, or two models have the same name.
    """
    registrations: dict[str, ModelRegistration] = {}
    for registration in (*_discover_built_ins(), *_discover_plugins()):
        name = registration.entry_point.name
        if name in registrations:
            raise InputError(
                f"The model name {name!r} is registered twice: by {registrations[name].entry_point.value} "
                f"and by {registration.entry_point.value}. Rename or uninstall the plugin."
            )
        registrations[name] = registration

    def get_sort_key(name: str) -> tuple[bool, int, str]:
        traits = registrations[name].traits
        return traits.is_ensemble, traits.tie_break_rank, name

    return {name: registrations[name] for name in sorted(registrations, key=get_sort_key)}


def load_spec(entry_point: EntryPoint) -> ModelSpec[Any]:
    """Import the spec that `entry_point` refers to.

    Raises:
        InputError: The import fails, or its result is not a `ModelSpec` with the entry point's name.
    """
    subject = f"The model {entry_point.name!r} ({entry_point.value})"
    try:
        spec = entry_point.load()
    except Exception as error:
        if _is_built_in(entry_point):
            raise
        raise InputError(
            f"{subject} failed to load: {type(error).__name__}: {error}. "
            "Repair or uninstall its package, or omit it from the setting models."
        ) from error
    if not isinstance(spec, ModelSpec):
        raise InputError(f"{subject} must be a ModelSpec, got {type(spec).__name__}.")
    if spec.name != entry_point.name:
        raise InputError(f"{subject} must have the name of its entry point, got {spec.name!r}.")
    return spec


def _is_built_in(entry_point: EntryPoint) -> bool:
    return entry_point.value.startswith(f"{_BUILT_IN_PACKAGE}.")


def _discover_built_ins() -> list[ModelRegistration]:
    """Scan the package's files: a checkout, a logged model's code and an executor's archive have no metadata."""
    registrations = []
    for file in files(_BUILT_IN_PACKAGE).iterdir():
        if not file.name.endswith(".py") or file.name.startswith((".", "_")):
            continue
        source = file.read_text(encoding="utf-8")
        if _find_assignment(source, _SPEC_ATTRIBUTE):
            name = file.name.removesuffix(".py")
            entry_point = EntryPoint(name, f"{_BUILT_IN_PACKAGE}.{name}:{_SPEC_ATTRIBUTE}", ENTRY_POINT_GROUP)
            traits = _parse_traits(source, entry_point) or load_spec(entry_point)
            registrations.append(ModelRegistration(traits, entry_point))
    return registrations


def _discover_plugins() -> list[ModelRegistration]:
    registrations = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        if _is_built_in(entry_point):
            continue  # the installed metadata may describe another version than the running code
        if not _NAME_PATTERN.fullmatch(entry_point.name) or entry_point.name in _RESERVED_NAMES:
            raise InputError(
                f"The model name {entry_point.name!r} ({entry_point.value}) must match {_NAME_PATTERN.pattern} "
                f"and be none of {', '.join(_RESERVED_NAMES)}. Rename or uninstall the plugin."
            )
        registrations.append(ModelRegistration(_read_plugin_traits(entry_point), entry_point))
    return registrations


def _read_plugin_traits(entry_point: EntryPoint) -> ModelTraits:
    try:
        module_spec = find_spec(entry_point.module)
        get_source = getattr(module_spec and module_spec.loader, "get_source", None)
        source = get_source(entry_point.module) if get_source else None
        return _parse_traits(source or "", entry_point) or load_spec(entry_point)
    except Exception:  # noqa: BLE001 - `load_spec` reports the error to the commands that use this model
        return ModelTraits(name=entry_point.name)


def _find_assignment(source: str, attribute: str) -> re.Match[str] | None:
    return re.search(rf"^{re.escape(attribute)}(:.*)? = ", source, re.MULTILINE)


def _parse_traits(source: str, entry_point: EntryPoint) -> ModelTraits | None:
    """Return the traits in a module's `source`, or None unless its `ModelSpec(...)` call gives them as literals."""
    assignment = entry_point.attr and _find_assignment(source, entry_point.attr)
    if not assignment:
        return None
    trait_names = {trait.name for trait in fields(ModelTraits)}
    try:
        match ast.parse(source[assignment.start() :]).body[0]:
            case ast.Assign(value=ast.Call(func=ast.Name(id="ModelSpec"), keywords=keywords)):
                arguments = {keyword.arg or "**": keyword.value for keyword in keywords}
            case _:
                return None
        traits = {name: ast.literal_eval(node) for name, node in arguments.items() if name in trait_names}
    except (SyntaxError, ValueError):
        return None
    if "**" in arguments or traits.get("name") != entry_point.name:
        return None
    return ModelTraits(**traits)
