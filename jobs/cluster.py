"""Prepares executors that run in other processes: ships code and files to them, and checks their environment."""

import shutil
import socket
import tempfile
import time
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from pyspark import SparkContext
from pyspark.sql import SparkSession

from nightshelf.models.model_registry import list_plugin_names
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location
from nightshelf.storage.source_code import write_code_archive

_EXECUTOR_LIBRARIES = (
    *("boto3", "chardet", "deltalake", "duckdb", "filelock", "numpy", "pandas"),
    *("pyarrow", "pydantic", "python_calamine", "safetensors", "scipy", "torch"),
)
_CODE_ARCHIVE_NAME = "nightshelf-code.zip"
_PROBES_PER_CORE = 4
_POLL_INTERVAL_SECONDS = 2


def distribute_code(context: SparkContext) -> None:
    """Send nightshelf's code to each executor, where it takes precedence over an installed version."""
    if any(file.endswith(_CODE_ARCHIVE_NAME) for file in context.listFiles):
        return
    archive_path = Path(_create_temporary_directory(context), _CODE_ARCHIVE_NAME)
    write_code_archive(archive_path)
    context.addPyFile(str(archive_path))


def wait_for_executors(spark: SparkSession) -> None:
    """Wait until the number of registered cores stops growing, because it determines the partition counts."""
    spark.range(0, 1, 1, 1).collect()  # blocks until the first executor registers
    previous_core_count = 0
    core_count = spark.sparkContext.defaultParallelism
    while core_count > previous_core_count:
        time.sleep(_POLL_INTERVAL_SECONDS)
        previous_core_count = core_count
        core_count = spark.sparkContext.defaultParallelism


def check_executors(context: SparkContext, paths: Sequence[str], model_names: Sequence[str] = ()) -> None:
    """Check the executors before a task fails on them, or writes to a disk that the driver can't read.

    Args:
        context: A context whose executors have registered.
        paths: Local paths or S3 URLs that must exist on every executor.
        model_names: The models that may score. Plugins are not shipped, so they must be installed there.

    Raises:
        InputError: If an executor lacks a library, a plugin or one of `paths`.
    """
    plugin_names = [name for name in list_plugin_names() if name in model_names]

    # A closure is pickled by value, so the executor imports nightshelf only after its libraries are found.
    def find_errors(_: int) -> list[str]:
        executor = f"The executor on {socket.gethostname()}"
        for library in _EXECUTOR_LIBRARIES:
            if not find_spec(library):
                return [f"{executor} has no Python package {library}."]
        if plugin_names:
            installed_plugins = import_module("nightshelf.models.model_registry").list_plugin_names()
            for name in plugin_names:
                if name not in installed_plugins:
                    return [f"{executor} has no model plugin {name}."]
        location_class = import_module("nightshelf.storage.location").Location
        for path in paths:
            if not location_class(path).exists():
                return [f"{executor} can't see {path}."]
        return []

    probe_count = _PROBES_PER_CORE * context.defaultParallelism
    errors = context.parallelize(range(probe_count), probe_count).flatMap(find_errors).collect()
    if errors:
        raise InputError(
            f"{min(errors)} Every executor needs nightshelf's libraries and plugins, and the log and the workspace "
            "at the same paths as the driver."
        )


def distribute_file(context: SparkContext, file: Location) -> None:
    """Send `file` to each executor once. Tasks find it by name with `SparkFiles`."""
    if any(shipped_file.endswith(file.name) for shipped_file in context.listFiles):
        return
    temporary_directory = _create_temporary_directory(context)
    path = file.fetch_to(temporary_directory)
    # An executor that joins later fetches every shipped file, and by then publishing may have deleted this one.
    if not file.on_s3 and str(context.master).partition("[")[0] != "local":
        path = shutil.copy(path, temporary_directory)
    context.addFile(path)


def _create_temporary_directory(context: SparkContext) -> str:
    return tempfile.mkdtemp(dir=str(context._temp_dir))  # Spark deletes it when the context stops
