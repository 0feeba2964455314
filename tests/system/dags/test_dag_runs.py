"""Runs of the nightly DAG whose tasks call the real command."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from nightshelf.pipeline.step_specs import STEPS
from tests.support.commands import DATE, assert_every_user_has_new_items, write_generated_log

TASKS_WITHOUT_MODEL = ["trained", "refitted", "verdict", *(step.name for step in STEPS if step.name != "train")]


def test_dag_publishes_the_local_date_of_its_run(airflow, deployment_directory):
    log_path = write_generated_log(deployment_directory / "log.csv")
    settings = """
        events = "log.csv"
        time_zone = "Asia/Tokyo"
        models = ["trending"]
        spark.master = "local[1]"
    """
    run = airflow.run_dag(deployment_directory, settings, "2011-05-31T17:00Z")
    assert run.task_states == dict.fromkeys([*TASKS_WITHOUT_MODEL, "train_trending"], "success")
    assert run.state == "success"
    assert_every_user_has_new_items(deployment_directory / f"workspace/top_n/date={DATE}", log_path)


@pytest.mark.long
def test_dag_publishes_even_if_one_model_fails(airflow, deployment_directory):
    log_path = write_generated_log(deployment_directory / "log.csv")
    settings = """
        events = "log.csv"
        models = ["ease", "comet", "blend"]
        recipes.comet.warm_start.learning_rate = 1e30
    """
    run = airflow.run_dag(deployment_directory, settings, "2011-06-01T03:00Z")
    successful_tasks = [*TASKS_WITHOUT_MODEL, "train_ease", "train_blend"]
    assert run.task_states == dict.fromkeys(successful_tasks, "success") | {"train_comet": "failed"}
    assert run.state == "success"
    assert_every_user_has_new_items(deployment_directory / f"workspace/top_n/date={DATE}", log_path)
    manifest = json.loads((deployment_directory / "workspace/latest/run.json").read_text())
    assert manifest["models"]["blend"]["recipe"]["weights"] == {"ease": 1}


@pytest.mark.long
def test_dag_fails_if_a_spark_job_fails(airflow, deployment_directory):
    write_generated_log(deployment_directory / "log.csv")
    settings = """
        events = "log.csv"
        models = ["trending"]
        spark.master = "local[1]"
        spark.python.daemon.module = "no_such_module"
    """
    run = airflow.run_dag(deployment_directory, settings, "2011-06-01T02:00Z")
    assert run.task_states["ingest"] == "failed"
    assert run.state == "failed"
    (log_path,) = deployment_directory.glob("workspace/logs/*.log")
    assert "Job aborted due to stage failure" in log_path.read_text()


@contextmanager
def run_webhook_server():
    """Yield a URL, and the list of the JSON payloads that are posted to it."""
    payloads = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            payloads.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", payloads
        finally:
            server.shutdown()


class TestMissingLog:
    @pytest.fixture(scope="class")
    @staticmethod
    def directory(tmp_path_factory):
        return tmp_path_factory.mktemp("missing-log")

    @pytest.fixture(scope="class")
    @staticmethod
    def webhook():
        with run_webhook_server() as (url, payloads):
            yield {"url": url, "payloads": payloads}

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def run(airflow, directory, webhook):
        return airflow.run_dag(directory, 'events = "missing.csv"', None, NIGHTSHELF_WEBHOOK=webhook["url"])

    def test_dag_fails_at_ingest(self, run):
        assert run.state == "failed"
        assert run.task_states["ingest"] == "failed"
        assert run.task_states["publish"] == "upstream_failed"

    def test_dag_calls_the_webhook_once(self, webhook):
        (payload,) = webhook["payloads"]
        assert payload["dag"] == "nightshelf_nightly"
        assert payload["task"] == "ingest"

    def test_dag_creates_no_workspace(self, directory):
        assert not (directory / "workspace").exists()
