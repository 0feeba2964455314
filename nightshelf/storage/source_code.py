"""Collects nightshelf's own source code, for Spark's executors and for logged models."""

import zipfile
from importlib.util import find_spec
from pathlib import Path

_PACKAGE = "nightshelf"
# setup.cfg maps these from the top of the repository, so in an editable install they lie outside the package.
_MAPPED_SUBPACKAGES = ("dags", "jobs", "schemas", "scoring", "training")


def link_package(parent_directory: Path) -> Path:
    """Create a directory of symlinks in `parent_directory` that has the installed layout, and return its path."""
    package_directory = parent_directory / _PACKAGE
    package_directory.mkdir()
    for name, path in _find_package_entries().items():
        (package_directory / name).symlink_to(path)
    return package_directory


def write_code_archive(archive_path: Path) -> None:
    """Write every Python module of the package to a zip file that can be put on `sys.path`."""
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        for name, path in _find_package_entries().items():
            if path.suffix == ".py":
                archive.write(path, Path(_PACKAGE, name))
            for module_path in path.rglob("*.py"):
                archive.write(module_path, Path(_PACKAGE, name, module_path.relative_to(path)))


def _find_package_entries() -> dict[str, Path]:
    """Return the path of each file and subpackage directly in the package, by name."""
    entries = {path.name: path for path in _find_directory(_PACKAGE).iterdir() if path.name != "__pycache__"}
    return entries | {name: _find_directory(f"{_PACKAGE}.{name}") for name in _MAPPED_SUBPACKAGES}


def _find_directory(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"The package {package} is not installed.", name=package)
    return Path(spec.origin).absolute().parent
