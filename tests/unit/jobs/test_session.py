"""The environment variables that a Spark session inherits."""

import os
from pathlib import Path
from unittest.mock import patch

import pyspark
import pytest

from nightshelf.jobs import session
from nightshelf.schemas.settings import SparkSettings

BUNDLED_SPARK_HOME = str(Path(pyspark.__file__).parent)
CLUSTER_SETTINGS = SparkSettings(master="spark://127.0.0.1:7077")


@pytest.fixture
def environment():
    with patch.dict(os.environ):
        yield os.environ


def create_spark_home(directory, version):
    (directory / "jars").mkdir()
    (directory / f"jars/spark-core_2.13-{version}.jar").touch()
    return str(directory)


def test_isolate_environment_ignores_another_installation_for_a_local_master(environment, tmp_path):
    environment["SPARK_HOME"] = create_spark_home(tmp_path, pyspark.__version__)
    environment["HADOOP_CONF_DIR"] = str(tmp_path)

    session.isolate_environment(SparkSettings())

    assert environment["SPARK_HOME"] == BUNDLED_SPARK_HOME
    assert "HADOOP_CONF_DIR" not in environment


def test_isolate_environment_keeps_a_matching_installation_for_a_cluster(environment, tmp_path):
    environment["SPARK_HOME"] = create_spark_home(tmp_path, pyspark.__version__)
    environment["HADOOP_CONF_DIR"] = str(tmp_path)

    session.isolate_environment(CLUSTER_SETTINGS)

    assert environment["SPARK_HOME"] == str(tmp_path)
    assert environment["HADOOP_CONF_DIR"] == str(tmp_path)


def test_isolate_environment_ignores_another_spark_version_for_a_cluster(environment, tmp_path):
    environment["SPARK_HOME"] = create_spark_home(tmp_path, "3.5.1")
    session.isolate_environment(CLUSTER_SETTINGS)
    assert environment["SPARK_HOME"] == BUNDLED_SPARK_HOME


@pytest.mark.parametrize("settings", [SparkSettings(), CLUSTER_SETTINGS], ids=["local", "cluster"])
def test_isolate_environment_turns_spark_connect_off(environment, settings):
    environment["SPARK_REMOTE"] = "sc://127.0.0.1:1"
    session.isolate_environment(settings)
    assert "SPARK_REMOTE" not in environment
