import shutil

import pytest

from tests.support.sparkless_deployment import SparklessDeployment, patch_spark_steps


@pytest.fixture(scope="session")
def published_deployment_directory(tmp_path_factory):
    """Day 0 is published with version 1. Creating MLflow's schema takes seconds, so tests copy this directory."""
    deployment = SparklessDeployment(tmp_path_factory.mktemp("first-run"))
    with patch_spark_steps():
        deployment.run(0)
    return deployment.directory


@pytest.fixture
def deployment(published_deployment_directory, tmp_path):
    deployment = SparklessDeployment(
        shutil.copytree(published_deployment_directory, tmp_path / "shop", symlinks=True)
    )
    deployment.run_command("promote", "--release")  # opening the registry moves MLflow's paths to the copy
    with patch_spark_steps():
        yield deployment
