import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pytest

_SCRIPT_TEMPLATE = """
import datetime as dt
import json
from nightly import dag
{script}
with open({result_path!r}, "w") as file:
    json.dump(result, file)
"""
_TEST_RUN_SCRIPT = """
import time
time.sleep = lambda seconds, sleep=time.sleep: sleep(min(seconds, 0.05))  # dag.test waits 1 s per skipped task
for task in dag.tasks:
    task.retries = 0
run = dag.test(logical_date={logical_date})
result = {{"state": run.state, "task_states": {{task.task_id: task.state for task in run.get_task_instances()}}}}
"""


@dataclass
class DagRun:
    state: str
    task_states: dict[str, str]


@dataclass
class Airflow:
    """A real Airflow with a copy of the DAG file. Each call runs in a new process."""

    home: Path

    def run_python(self, *arguments, **environment):
        environment |= {"AIRFLOW_HOME": str(self.home), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}
        command = [sys.executable, *arguments]
        subprocess.run(command, cwd=self.home / "dags", env=os.environ | environment, check=True)

    def run_script(self, script, deployment_directory, settings="", **environment):
        """Import `dag` with these `settings`, run `script`, and return the value that it assigns to `result`."""
        config_path = deployment_directory / "nightshelf.toml"
        config_path.write_text(settings)
        result_path = self.home / "result.json"
        source = _SCRIPT_TEMPLATE.format(script=script, result_path=str(result_path))
        self.run_python("-c", source, NIGHTSHELF_CONFIG=str(config_path), **environment)
        return json.loads(result_path.read_text())

    def run_dag(self, deployment_directory, settings, logical_date, **environment):
        """Run the nightly DAG without retries. `logical_date` is an ISO 8601 time or None."""
        expression = f"dt.datetime.fromisoformat({logical_date!r})" if logical_date else "None"
        script = _TEST_RUN_SCRIPT.format(logical_date=expression)
        return DagRun(**self.run_script(script, deployment_directory, settings, **environment))


@pytest.fixture(scope="session")
def airflow(tmp_path_factory):
    airflow = Airflow(tmp_path_factory.mktemp("airflow"))
    (airflow.home / "dags").mkdir()
    shutil.copy(files("nightshelf.dags") / "nightly.py", airflow.home / "dags")
    airflow.run_python("-m", "airflow", "db", "migrate")
    return airflow


@pytest.fixture
def deployment_directory(tmp_path):
    """A directory whose name has characters that are special to Jinja and to the shell."""
    directory = tmp_path / "a shop's {{ directory }} $(id)"
    directory.mkdir()
    return directory
