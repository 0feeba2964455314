import shutil

import pytest

from nightshelf.registry.store import Registry
from nightshelf.storage.workspace import Workspace
from tests.support.rules_deployment import build_rules_deployment
from tests.support.shared_directories import copy_shared_directory


@pytest.fixture(scope="session")
def rules_directory(spark, tmp_path_factory):
    directory = copy_shared_directory(tmp_path_factory, "rules", build_rules_deployment)
    Registry(Workspace.open(directory / "workspace"), "nightshelf", None)  # it moves MLflow's URIs to this copy
    return directory


@pytest.fixture
def rules_deployment(rules_directory, monkeypatch):
    """Make the deployment the current directory. The test must not change it."""
    monkeypatch.chdir(rules_directory)


@pytest.fixture
def rules_deployment_copy(rules_directory, tmp_path, monkeypatch):
    """Make a copy of the deployment the current directory."""
    monkeypatch.chdir(shutil.copytree(rules_directory, tmp_path / "copy", symlinks=True))
