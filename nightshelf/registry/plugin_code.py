"""Packages a model's plugins with a logged MLflow model, so that it loads where they are not installed."""

from importlib import import_module
from importlib.metadata import Distribution, PackageNotFoundError, version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from nightshelf.models.discovery import ENTRY_POINT_GROUP
from nightshelf.models.model_registry import get_model_registration
from nightshelf.schemas.model_configs import ModelConfig


def list_plugin_code_paths(config: ModelConfig, scratch_directory: Path) -> list[str]:
    """Return the `code_paths` that the plugins of `config` need. The list is empty for built-in models.

    Args:
        config: The logged model's config. A blend's members are included.
        scratch_directory: Receives each plugin's entry points, as metadata. Keep it until the model is logged.
    """
    paths: list[Path] = []
    for distribution in _list_plugin_distributions(config):
        paths.append(_write_metadata(distribution, scratch_directory))
        entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
        paths.extend(_find_top_level_path(entry_point.module) for entry_point in entry_points)
    return [str(path) for path in dict.fromkeys(paths)]


def list_plugin_requirements(config: ModelConfig) -> list[str]:
    """Return the direct dependencies of the plugins of `config`, pinned to the installed versions."""
    requirements = set()
    for distribution in _list_plugin_distributions(config):
        for requirement in map(Requirement, distribution.requires or ()):
            is_active = requirement.marker is None or requirement.marker.evaluate({"extra": ""})
            if is_active and canonicalize_name(requirement.name) != "nightshelf":
                requirements.add(_pin_requirement(requirement))
    return sorted(requirements)


def _list_plugin_distributions(config: ModelConfig) -> list[Distribution]:
    distributions = {}
    for member in config.list_members():
        registration = get_model_registration(member.name)
        distribution = registration.entry_point.dist
        if registration.is_plugin and distribution:
            distributions[distribution.name] = distribution
    return list(distributions.values())


def _pin_requirement(requirement: Requirement) -> str:
    try:
        public_version = version(requirement.name).partition("+")[0]
    except PackageNotFoundError:
        return str(requirement)
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    return f"{canonicalize_name(requirement.name)}{extras}=={public_version}"


def _find_top_level_path(module_name: str) -> Path:
    """Return the directory of the top-level package of `module_name`, or the file of a top-level module."""
    module = import_module(module_name)
    depth = module_name.count(".")
    path = Path(str(module.__file__))
    if hasattr(module, "__path__"):
        path = path.parent
    return path.parents[depth - 1] if depth else path


def _write_metadata(distribution: Distribution, parent_directory: Path) -> Path:
    """Write the minimal `.dist-info` directory from which `importlib.metadata` reads the model entry points."""
    file_name = canonicalize_name(distribution.name).replace("-", "_")
    directory = parent_directory / f"{file_name}-{distribution.version}.dist-info"
    directory.mkdir(parents=True, exist_ok=True)
    metadata = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
    (directory / "METADATA").write_text(metadata, encoding="utf-8")
    entry_points = distribution.entry_points.select(group=ENTRY_POINT_GROUP)
    lines = [f"[{ENTRY_POINT_GROUP}]", *(f"{entry.name} = {entry.value}" for entry in entry_points)]
    (directory / "entry_points.txt").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return directory
