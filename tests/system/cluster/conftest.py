"""A standalone Spark master with two workers, on loopback."""

import json
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pyspark
import pytest

from nightshelf.jobs.session import find_java
from tests.support.commands import wait_until
from tests.support.services import find_free_ports, run_daemon

WORKER_COUNT = 2


@dataclass
class Cluster:
    url: str
    workers: list[subprocess.Popen]
    directory: Path  # holds the work directories worker-0 and worker-1


def write_properties(directory):
    """Declare a GPU with the address 3 on each worker. A task gets it only if the settings request one."""
    resources = [{"id": {"componentName": "spark.worker", "resourceName": "gpu"}, "addresses": ["3"]}]
    (directory / "gpus.json").write_text(json.dumps(resources))
    properties = {
        "spark.master.rest.enabled": "false",
        "spark.worker.resource.gpu.amount": 1,
        "spark.worker.resourcesFile": directory / "gpus.json",
    }
    path = directory / "spark.conf"
    path.write_text("".join(f"{key} {value}\n" for key, value in properties.items()))
    return path


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Each worker has one core."""
    directory = tmp_path_factory.mktemp("cluster")
    log_path = directory / "cluster.log"
    spark_home = Path(pyspark.__file__).parent
    (port,) = find_free_ports(1)
    url = f"spark://127.0.0.1:{port}"
    common_options = ["--host", "127.0.0.1", "--webui-port", "0", "--properties-file", write_properties(directory)]
    environment = {
        "JAVA_HOME": str(find_java()),
        "SPARK_HOME": str(spark_home),
        "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1",
    }

    with ExitStack() as stack:

        def start_daemon(class_name, *arguments):
            command = [spark_home / "bin/spark-class", f"org.apache.spark.deploy.{class_name}"]
            return stack.enter_context(run_daemon([*command, *common_options, *arguments], log_path, **environment))

        start_daemon("master.Master", "--port", str(port))
        wait_until(lambda: "ALIVE" in log_path.read_text())
        workers = [
            start_daemon("worker.Worker", "--cores", "1", "--work-dir", directory / f"worker-{index}", url)
            for index in range(WORKER_COUNT)
        ]
        wait_until(lambda: log_path.read_text().count("Successfully registered with master") == WORKER_COUNT)
        yield Cluster(url, workers, directory)
