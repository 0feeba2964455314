"""A local Spark session starts in a shell that is configured for another Spark installation."""

import os
import subprocess
import sys

import pytest

COUNT_ROWS_SCRIPT = """
from nightshelf.jobs.session import start_spark
from nightshelf.schemas.settings import SparkSettings

print(start_spark(SparkSettings(master="local[1]"), "inherited", 0).sparkContext.parallelize(range(3)).count())
"""


@pytest.mark.long
def test_start_spark_ignores_the_variables_of_another_installation(tmp_path):
    (tmp_path / "spark-env.sh").write_text("exit 1\n")
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/spark-core_2.13-3.5.1.jar").touch()
    inherited = {
        "SPARK_HOME": str(tmp_path),
        "SPARK_CONF_DIR": str(tmp_path),
        "SPARK_REMOTE": "sc://127.0.0.1:1",
        "SPARK_CONNECT_MODE": "1",
        "SPARK_CONNECT_MODE_ENABLED": "1",
        "SPARK_API_MODE": "connect",
        "PYSPARK_SUBMIT_ARGS": "--no-such-option",
        "PYSPARK_DRIVER_PYTHON": "jupyter",
        "PYSPARK_PYTHON": "python2",
    }
    result = subprocess.run(
        [sys.executable, "-c", COUNT_ROWS_SCRIPT],
        env=os.environ | inherited,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.stdout == "3\n", result.stderr
