"""`make up`, with the real scheduler."""

import datetime as dt
import json
import os
import sqlite3
import subprocess
import sys
import urllib.request
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
import pyarrow.csv
import pytest

from nightshelf.datasets.shop import generate_shop
from tests.support.commands import read_lists, wait_until
from tests.support.services import find_free_ports, run_daemon

pytestmark = pytest.mark.long
ROOT = Path(__file__).parents[3]
EXPECTED_RUN_TYPES = {"scheduled": 1, "manual": 2, "backfill": 3}  # one manual run is of the upkeep DAG


@dataclass
class Services:
    directory: Path
    process: subprocess.Popen
    urls: list[str]
    environment: dict[str, str]

    def call_airflow(self, *arguments):
        environment = os.environ | self.environment
        environment["NIGHTSHELF_CONFIG"] = str(self.directory / "nightshelf.toml")
        environment["AIRFLOW__CORE__DAGS_FOLDER"] = str(ROOT / "dags")
        subprocess.run([sys.executable, "-m", "airflow", *arguments], env=environment, check=True)

    def query_column(self, sql):
        with closing(sqlite3.connect(self.directory / "airflow/airflow.db", timeout=60)) as database:
            return [value for (value,) in database.execute(sql)]

    def list_descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def run_services(directory):
    airflow_port, mlflow_port = find_free_ports(2)
    environment = {
        "AIRFLOW_HOME": str(directory / "airflow"),
        "AIRFLOW_PORT": str(airflow_port),
        "MLFLOW_PORT": str(mlflow_port),
    }
    log_path = directory / "up.log"
    with run_daemon([sys.executable, ROOT / "infra/up.py"], log_path, **environment) as process:
        try:
            wait_until(lambda: process.poll() or "Ctrl-C" in log_path.read_text(), 300)
            assert process.poll() is None, log_path.read_text()
            urls = [f"http://127.0.0.1:{port}" for port in (airflow_port, mlflow_port)]
            yield Services(directory, process, urls, environment)
        finally:
            process.terminate()  # after SIGKILL it could not stop its services
            process.wait(60)


@pytest.fixture(scope="module")
def scheduled_time():
    """A time that is still in the future when the DAG is unpaused, also on a busy host."""
    return dt.datetime.now(dt.UTC) + dt.timedelta(minutes=6)


@pytest.fixture(scope="module")
def dates(scheduled_time):
    """The date of the scheduled run, and the five dates before it."""
    return [scheduled_time.date() - dt.timedelta(age) for age in range(6)]


@pytest.fixture(scope="module")
def services(tmp_path_factory, scheduled_time, dates):
    """The running services, after all of `EXPECTED_RUN_TYPES` have succeeded."""
    directory = tmp_path_factory.mktemp("services")
    pyarrow.csv.write_csv(generate_shop(dates[0], 120, 60), directory / "log.csv")
    settings = f"""
        events = "log.csv"
        models = ["ease"]
        schedule = "{scheduled_time:%M %H} * * *"
        accept = ["volume"]
    """
    (directory / "nightshelf.toml").write_text(settings)

    def have_all_runs_succeeded():
        failed_tasks = "SELECT task_id FROM task_instance WHERE state IN ('failed', 'up_for_retry')"
        assert services.query_column(failed_tasks) == []
        states = services.query_column("SELECT state FROM dag_run")
        return len(states) >= sum(EXPECTED_RUN_TYPES.values()) and set(states) == {"success"}

    with run_services(directory) as services:
        wait_until(lambda: len(services.query_column("SELECT dag_id FROM dag")) == 2)
        services.call_airflow("dags", "unpause", "nightshelf_nightly")
        services.call_airflow(
            "dags", "trigger", "nightshelf_nightly", "--conf", json.dumps({"date": str(dates[1])})
        )
        options = ["--from-date", str(dates[5]), "--to-date", f"{dates[3]}T23:59:59", "--max-active-runs", "1"]
        services.call_airflow("backfill", "create", "--dag-id", "nightshelf_nightly", *options)
        services.call_airflow("dags", "unpause", "nightshelf_upkeep")
        services.call_airflow("dags", "trigger", "nightshelf_upkeep")
        wait_until(have_all_runs_succeeded, 3600, 2)
        yield services


def test_up_serves_the_urls_that_it_prints(services):
    for url in services.urls:
        assert url in (services.directory / "up.log").read_text()
        assert b"<html" in urllib.request.urlopen(url).read()


def test_up_listens_only_on_loopback(services):
    process_ids = {process.pid for process in services.list_descendants()}
    listeners = [
        entry for entry in psutil.net_connections() if entry.status == "LISTEN" and entry.pid in process_ids
    ]
    assert {listener.laddr.ip.removeprefix("::ffff:") for listener in listeners} == {"127.0.0.1"}


def test_scheduler_runs_each_type_of_run(services):
    assert Counter(services.query_column("SELECT run_type FROM dag_run")) == EXPECTED_RUN_TYPES


def test_scheduler_runs_only_the_training_tasks_in_the_gpu_pool(services):
    task_ids = services.query_column("SELECT task_id FROM task_instance WHERE pool = 'gpu'")
    assert set(task_ids) == {"refit", "train_ease"}


def test_scheduler_records_an_asset_event_for_each_release(services):
    assert services.query_column("SELECT count(*) FROM asset_event") == [5]


def test_runs_each_publish_their_own_date(services, dates):
    pointer_names = {path.name for path in (services.directory / "workspace/top_n").iterdir()}
    assert pointer_names == {f"date={dates[age]}" for age in (0, 1, 3, 4, 5)}


def test_backfill_leaves_the_newest_date_as_latest(services, dates):
    workspace = services.directory / "workspace"
    assert read_lists(workspace / "latest/top_n") == read_lists(workspace / f"top_n/date={dates[0]}")


def test_up_stops_every_process_on_sigterm(services):
    """This stops the shared services, so it is the last test."""
    descendants = services.list_descendants()
    services.process.terminate()
    assert services.process.wait(60) == 0
    assert [process for process in descendants if process.is_running() and process.status() != "zombie"] == []
