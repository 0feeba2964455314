"""Runs on a standalone Spark cluster, whose executors are separate processes."""

import json
import subprocess
import sys
from pathlib import Path

import psutil
import pyarrow.parquet as pq
import pytest

from nightshelf import api
from tests.support.commands import (
    DATE,
    PROGRAM,
    assert_every_user_has_new_items,
    run_program,
    wait_until,
    write_generated_log,
)

SECRET = "open-sesame"
CLUSTER_SETTINGS = """
[spark]
master = "{url}"
cores.max = {core_count}
scheduler.minRegisteredResourcesRatio = 1.0
executor.extraJavaOptions = "-XX:TieredStopAtLevel=1"
"spark.executorEnv.SHOP_KEY" = "{secret}"
"""


def write_settings(directory, model_settings, cluster, core_count):
    cluster_settings = CLUSTER_SETTINGS.format(url=cluster.url, core_count=core_count, secret=SECRET)
    (directory / "nightshelf.toml").write_text(f'events = "log.csv"\n{model_settings}{cluster_settings}')


def find_executor(worker):
    """Return the worker's running JVM. Its other children may include a launcher shell or an exited executor."""
    children = psutil.Process(worker.pid).children()
    (executor,) = [child for child in children if child.name() == "java" and child.status() != "zombie"]
    return executor


def read_sorted_rows(workspace):
    table = pq.read_table(workspace / "latest/top_n", columns=["user_id", "rank", "item_id", "score"])
    return table.sort_by([("user_id", "ascending"), ("rank", "ascending")])


@pytest.fixture(scope="module")
def published_directory(cluster, tmp_path_factory):
    """The log and the workspace of a small run on one executor."""
    directory = tmp_path_factory.mktemp("cluster-run")
    write_generated_log(directory / "log.csv")
    write_settings(directory, 'models = ["ease"]', cluster, core_count=1)
    result = run_program("run", "--date", DATE, cwd=directory)
    assert result.returncode == 0, result.stderr
    return directory


def test_run_on_a_cluster_gives_every_user_unseen_items(published_directory):
    assert_every_user_has_new_items(published_directory / "workspace/latest/top_n", published_directory / "log.csv")


@pytest.mark.usefixtures("published_directory")
def test_run_on_a_cluster_ships_the_code_and_the_model_to_an_executor(cluster):
    assert list(cluster.directory.glob("worker-*/*/*/nightshelf-code.zip"))
    assert list(cluster.directory.glob("worker-*/*/*/*.safetensors"))


def test_run_on_a_cluster_stores_no_secret_of_the_spark_options(published_directory):
    files = [path for path in (published_directory / "workspace").rglob("*") if path.is_file()]
    assert [path for path in files if SECRET.encode() in path.read_bytes()] == []


@pytest.mark.long
@pytest.mark.usefixtures("spark")
def test_run_on_a_cluster_equals_a_local_run_even_if_an_executor_is_killed(cluster, tmp_path):
    model_settings = 'models = ["conet"]\nrecipes.conet.warm_start.epochs = 2'
    log_path = write_generated_log(tmp_path / "log.csv", 1100)  # enough users for a task on each executor
    (tmp_path / "local.toml").write_text(model_settings)
    api.run(log_path, date=DATE, config=tmp_path / "local.toml", workspace=tmp_path / "local")
    write_settings(tmp_path, model_settings, cluster, core_count=2)

    # An executor fetches the model when its first scoring task begins.
    earlier_models = set(cluster.directory.glob("worker-0/*/*/*.safetensors"))

    def is_scoring():
        return set(cluster.directory.glob("worker-0/*/*/*.safetensors")) - earlier_models

    with subprocess.Popen([PROGRAM, "run", "--date", str(DATE)], cwd=tmp_path) as process:
        wait_until(lambda: process.poll() is not None or is_scoring(), 600)
        assert process.returncode is None
        executor = find_executor(cluster.workers[0])
        assert executor.environ()["SHOP_KEY"] == SECRET
        executor.kill()
    assert process.returncode == 0

    workspace = tmp_path / "workspace"
    assert read_sorted_rows(workspace).equals(read_sorted_rows(tmp_path / "local"))
    (run_log_path,) = workspace.glob("logs/*.log")
    assert "ExecutorLostFailure" in run_log_path.read_text()
    assert SECRET not in run_log_path.read_text()
    assert list(workspace.rglob("*.partial")) == []


PROBE_SCRIPT = """
import json, sys
from nightshelf.jobs.cluster import check_executors
from nightshelf.jobs.session import start_spark
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import SparkSettings

def describe_executor(_):
    from nightshelf.scoring import udf
    return {"module_path": udf.__file__, "gpu_address": udf.get_task_gpu_address()}

options = {"executor.resource.gpu.amount": 1, "task.resource.gpu.amount": 1, "cores.max": 1}
context = start_spark(SparkSettings(master=sys.argv[1], **options), "probe", 0).sparkContext
try:
    check_executors(context, ["/no/such/workspace"])
except InputError as error:
    print(json.dumps(context.parallelize([0], 1).map(describe_executor).first() | {"error": str(error)}))
"""


@pytest.fixture(scope="module")
def executor_probe(cluster):
    command = [sys.executable, "-c", PROBE_SCRIPT, cluster.url]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.long
def test_check_executors_names_a_missing_path(executor_probe):
    assert "can't see /no/such/workspace" in executor_probe["error"]


@pytest.mark.long
def test_executor_imports_the_shipped_code(executor_probe):
    assert "nightshelf-code.zip" in Path(executor_probe["module_path"]).parts


@pytest.mark.long
def test_executor_uses_the_gpu_that_spark_assigns(executor_probe):
    assert executor_probe["gpu_address"] == "3"
