"""Starts and stops the Spark session."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from nightshelf.jobs.cluster import distribute_code, wait_for_executors
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import SparkSettings

PROJECT_JAVA = Path(sys.prefix, "java", "lib", "jvm")  # `make` installs Java here if the host has none
_MIN_JAVA_VERSION = 17
_SHUFFLE_PARTITIONS_OPTION = "spark.sql.shuffle.partitions"
_ROWS_PER_PARTITION = 500_000
_SMALL_LOG_ROW_COUNT = 1_000_000
# On a small log, the optimizing JIT compiler, adaptive execution and cache compression cost more than they save.
_SMALL_LOG_OPTIONS = {
    "spark.driver.extraJavaOptions": "-XX:+UseParallelGC -XX:TieredStopAtLevel=1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.inMemoryColumnarStorage.compressed": "false",
}
# Each makes PySpark a Spark Connect client, which has no SparkContext.
_CONNECT_VARIABLES = (
    "SPARK_API_MODE",
    "SPARK_CONNECT_MODE",
    "SPARK_CONNECT_MODE_ENABLED",
    "SPARK_LOCAL_REMOTE",
    "SPARK_REMOTE",
)
# They describe another installation or its cluster, of which a local session uses nothing.
_INSTALLATION_VARIABLES = (
    "HADOOP_CONF_DIR",
    "PYSPARK_GATEWAY_PORT",
    "PYSPARK_GATEWAY_SECRET",
    "PYSPARK_SUBMIT_ARGS",
    "SPARK_CONF_DIR",
    "SPARK_DIST_CLASSPATH",
    "SPARK_HOME",
    "SPARK_LOCAL_HOSTNAME",
    "YARN_CONF_DIR",
)
_JVM_EXIT_TIMEOUT_SECONDS = 5


def find_java() -> Path:
    """Return the home directory of the first Java that can run Spark: `PROJECT_JAVA`, `JAVA_HOME`, or on PATH.

    Raises:
        InputError: If there is none.
    """
    homes = [PROJECT_JAVA]
    if java_home := os.environ.get("JAVA_HOME"):
        homes.append(Path(java_home))
    for java in (*(shutil.which(home / "bin" / "java") for home in homes), shutil.which("java")):
        if java is None:
            continue
        result = subprocess.run([java, "-XshowSettings:properties", "-version"], capture_output=True, text=True)
        java_properties = dict(re.findall(r"java\.(home|specification\.version) = (.+)", result.stderr))
        if float(java_properties.get("specification.version", 0)) >= _MIN_JAVA_VERSION:
            return Path(java_properties["home"])
    raise InputError(
        f"Spark needs Java {_MIN_JAVA_VERSION} or later, and none is on PATH or at JAVA_HOME. Install one with "
        "`sudo apt install default-jre-headless` or `brew install --cask temurin`."
    )


def isolate_environment(settings: SparkSettings) -> None:
    """Remove the inherited variables that would send PySpark to another Spark than `settings.master`.

    For a cluster, the machine's configuration stays, and so does a `SPARK_HOME` of PySpark's minor version.
    """
    is_local = settings.master.startswith("local")
    for name in _CONNECT_VARIABLES + (_INSTALLATION_VARIABLES if is_local else ()):
        os.environ.pop(name, None)
    minor_version = ".".join(pyspark.__version__.split(".")[:2])
    spark_home = os.environ.get("SPARK_HOME")
    if not spark_home or not any(Path(spark_home).glob(f"jars/spark-core_*-{minor_version}.*.jar")):
        os.environ["SPARK_HOME"] = str(Path(pyspark.__file__).parent)
    if is_local:
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"


def stop_jvm() -> None:
    """Terminate the JVM that this process started, with its jobs. Spark can't be used afterwards."""
    process = getattr(pyspark.SparkContext._gateway, "proc", None)
    if not process:
        return
    process.terminate()  # its shutdown hooks release the executors and delete the shuffle files
    with suppress(subprocess.TimeoutExpired):
        process.wait(_JVM_EXIT_TIMEOUT_SECONDS)
    process.kill()


def start_spark(settings: SparkSettings, app_name: str, row_count: int) -> SparkSession:
    """Start a session, or reconfigure the running one. On a cluster, also ship the code and wait for executors.

    Args:
        settings: The table `spark` of the settings. Its options override the defaults.
        app_name: The name that the cluster's UI shows.
        row_count: The number of events in the log, which determines the number of shuffle partitions.
    """
    os.environ["JAVA_HOME"] = str(find_java())
    user_options = settings.get_spark_options()
    options = {
        "spark.app.name": app_name,
        "spark.master": settings.master,
        "spark.driver.memory": settings.memory,
        "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.requireAllClusterKeysForCoPartition": "false",  # a shuffle by user serves a join on pairs
        "spark.sql.join.preferSortMergeJoin": "false",
    }
    if row_count < _SMALL_LOG_ROW_COUNT:
        options |= _SMALL_LOG_OPTIONS
    isolate_environment(settings)
    # PySpark reads the workers' Python from the environment alone.
    cluster_python = user_options.get("spark.pyspark.python", os.environ.get("PYSPARK_PYTHON")) or sys.executable
    os.environ["PYSPARK_PYTHON"] = sys.executable if settings.in_process else cluster_python
    spark = SparkSession.builder.config(map={**options, **user_options}).getOrCreate()
    if not settings.in_process:
        distribute_code(spark.sparkContext)
        wait_for_executors(spark)
    partition_count = max(spark.sparkContext.defaultParallelism, row_count // _ROWS_PER_PARTITION)
    spark.conf.set(_SHUFFLE_PARTITIONS_OPTION, user_options.get(_SHUFFLE_PARTITIONS_OPTION, partition_count))
    return spark
