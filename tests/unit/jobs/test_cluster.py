import ast
import sys
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

import pytest

from nightshelf.jobs import cluster
from nightshelf.schemas.errors import InputError

# The layers of the import contract from the Spark jobs down.
EXECUTOR_PACKAGES = ("jobs", "scoring", "readers", "storage", "models", "schemas")
DRIVER_ONLY_LIBRARIES = {"great_expectations", "tomlkit"}
IMPLIED_LIBRARIES = {"botocore", "nightshelf", "pyspark", *sys.stdlib_module_names}


def find_imported_libraries(module_path):
    modules = []
    for node in ast.walk(ast.parse(module_path.read_bytes())):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules.append(node.module)
    return {module.partition(".")[0] for module in modules}


class InProcessContext:
    """The part of SparkContext that `check_executors` uses. The executor is this process."""

    defaultParallelism = 1

    def parallelize(self, values, partition_count):
        def flat_map(function):
            return SimpleNamespace(collect=lambda: [error for value in values for error in function(value)])

        return SimpleNamespace(flatMap=flat_map)


@pytest.fixture
def driver_plugin(monkeypatch):
    """The name of a plugin that only the driver has."""
    monkeypatch.setattr(cluster, "list_plugin_names", lambda: ["driver_only"])
    return "driver_only"


def test_check_executors_names_a_missing_plugin(driver_plugin):
    with pytest.raises(InputError, match="has no model plugin driver_only"):
        cluster.check_executors(InProcessContext(), [], ["ease", driver_plugin])


@pytest.mark.usefixtures("driver_plugin")
def test_check_executors_ignores_a_missing_plugin_that_the_run_does_not_use(tmp_path):
    cluster.check_executors(InProcessContext(), [str(tmp_path)], ["ease"])


def test_check_executors_names_a_missing_library(monkeypatch):
    monkeypatch.setattr(cluster, "_EXECUTOR_LIBRARIES", ["no_such_library"])
    with pytest.raises(InputError, match="has no Python package no_such_library"):
        cluster.check_executors(InProcessContext(), [])


def test_check_executors_covers_every_library_that_executors_import():
    libraries = set()
    for package in EXECUTOR_PACKAGES:
        for module_path in Path(str(files(f"nightshelf.{package}"))).rglob("*.py"):
            libraries |= find_imported_libraries(module_path)
    assert libraries - DRIVER_ONLY_LIBRARIES - IMPLIED_LIBRARIES == set(cluster._EXECUTOR_LIBRARIES)
