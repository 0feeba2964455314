import shutil

import pytest

from nightshelf.pipeline.runner import run_pipeline
from nightshelf.registry.store import Registry
from nightshelf.storage.workspace import Workspace
from tests.support.commands import write_generated_log
from tests.support.shared_directories import copy_shared_directory
from tests.support.spark_deployment import SparkDeployment


def _run_all_models(directory):
    deployment = SparkDeployment(directory)
    write_generated_log(deployment.log)
    run_pipeline(deployment.begin_run())


def _list_file_sizes(directory):
    paths = (path for path in directory.rglob("*") if path.is_file() and not path.name.startswith("."))
    return {path: path.stat().st_size for path in paths}


@pytest.fixture(scope="session")
def deployment(spark, tmp_path_factory):
    """A deployment after one run that compared every model. Tests must not change it."""
    deployment = SparkDeployment(copy_shared_directory(tmp_path_factory, "all-models", _run_all_models))
    Registry(Workspace.open(deployment.root), "nightshelf", None)  # it moves MLflow's artifact URIs to this copy
    return deployment


@pytest.fixture
def deployment_copy(deployment, tmp_path):
    """A copy of `deployment` that a test may change. Commands on it must not write to the original."""
    expected_sizes = _list_file_sizes(deployment.root)
    yield SparkDeployment(shutil.copytree(deployment.log.parent, tmp_path / "copy", symlinks=True))
    assert _list_file_sizes(deployment.root) == expected_sizes
