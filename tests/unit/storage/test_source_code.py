"""The copies of the package are complete, also in an editable install of a checkout without symlinks."""

import configparser
import shutil
import zipfile
from importlib.util import spec_from_file_location
from pathlib import Path

import pytest

from nightshelf.storage import source_code

MODULE_NAMES = ("__init__.py", "nested/__init__.py", "nested/module.py")


def read_package_directories():
    """Return the directory of each package that setup.cfg maps."""
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[3] / "setup.cfg")
    return dict(line.split(" = ") for line in config["options"]["package_dir"].strip().splitlines())


@pytest.fixture
def expected_modules(tmp_path, monkeypatch):
    """Install a checkout without symlinks, and return the paths that its modules have in a wheel."""
    specs = {}
    for package, directory in read_package_directories().items():
        (tmp_path / "checkout" / directory / "nested").mkdir(parents=True)
        for name in MODULE_NAMES:
            (tmp_path / "checkout" / directory / name).touch()
        specs[package] = spec_from_file_location(package, tmp_path / "checkout" / directory / "__init__.py")
    monkeypatch.setattr(source_code, "find_spec", specs.get)
    return {f"{package.replace('.', '/')}/{name}" for package in specs for name in MODULE_NAMES}


def test_write_code_archive_includes_every_module(expected_modules, tmp_path):
    source_code.write_code_archive(tmp_path / "code.zip")
    with zipfile.ZipFile(tmp_path / "code.zip") as archive:
        assert set(archive.namelist()) == expected_modules


def test_link_package_includes_every_module(expected_modules, tmp_path):
    shutil.copytree(source_code.link_package(tmp_path), tmp_path / "copy/nightshelf")  # as MLflow does
    copied_modules = {str(path.relative_to(tmp_path / "copy")) for path in (tmp_path / "copy").rglob("*.py")}
    assert copied_modules == expected_modules
