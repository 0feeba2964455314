"""Runs whose event log, workspace and models are on S3."""

import datetime as dt
import socket
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest

from nightshelf.storage.location import Location
from tests.support.commands import DATE
from tests.support.concurrent_reader import ListCounts, assert_atomic_reads, count_latest_lists
from tests.support.services import SECRET
from tests.support.subprocess_deployment import ROW_COUNT, SubprocessDeployment


class TestPublishedRun:
    """One run, and then commands on a host without Java. A test that changes the run follows those that read it."""

    @pytest.fixture(scope="class")
    @staticmethod
    def deployment(s3, tmp_path_factory):
        return SubprocessDeployment(tmp_path_factory.mktemp("s3-run"), "s3://shop/published", "published")

    @pytest.fixture(scope="class")
    @staticmethod
    def tracking_uri(tracking_url):
        return tracking_url.replace("//", f"//shop:{SECRET}@")

    @pytest.fixture(scope="class", autouse=True)
    @staticmethod
    def run_result(deployment, tracking_uri):
        return deployment.run(DATE, MLFLOW_TRACKING_URI=tracking_uri)

    @pytest.fixture
    def call_without_java(self, deployment, tracking_uri):
        def call(*arguments):
            result = deployment.run_command(*arguments, PATH="", JAVA_HOME="", MLFLOW_TRACKING_URI=tracking_uri)
            assert result.returncode == 0, result.stderr
            return result.stdout

        return call

    def test_run_publishes_complete_lists(self, deployment):
        expected = ListCounts(deployment.read_manifest()["run_id"], 1, ROW_COUNT, ROW_COUNT)
        assert count_latest_lists(deployment.root) == expected

    def test_run_prints_no_credentials(self, run_result):
        assert SECRET not in run_result.stdout + run_result.stderr

    def test_status_path_prints_the_url_of_the_release(self, deployment, call_without_java):
        expected = deployment.root / "runs/{run_id}/releases/{release}".format(**deployment.read_manifest())
        assert call_without_java("status", "--path") == f"{expected}\n"

    def test_step_train_reproduces_the_metrics_without_java(self, deployment, call_without_java):
        first_result = deployment.read_manifest()["models"]["conet"]
        call_without_java("step", "train", "--model", "conet", "--date", DATE)
        second_result = deployment.read_step_result(DATE, "train/conet")
        assert second_result["mlflow_run_id"] != first_result["mlflow_run_id"]
        assert second_result["metrics"] == first_result["metrics"]

    def test_forget_erases_a_user_from_the_lists_and_the_model(self, deployment, call_without_java):
        assert "models:/published/1" in call_without_java("forget", "c0001")
        assert count_latest_lists(deployment.root).row_count == ROW_COUNT - 10

    def test_commands_write_no_local_files(self, deployment):
        assert sorted(path.name for path in deployment.directory.iterdir()) == ["log.csv", "nightshelf.toml"]

    def test_commands_store_no_credentials(self):
        files = [file for file in Location("s3://shop").list_files() if not file.name.endswith((".py", ".pyc"))]
        assert {"weights.safetensors", "MLmodel"} <= {file.name for file in files}
        assert [file for file in files if SECRET.encode() in file.read_bytes()] == []


@contextmanager
def run_tcp_proxy(upstream_url):
    """Yield the URL of a proxy for a loopback server, and a function that closes all of its connections."""
    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]

    def copy_stream(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    def accept_connections():
        with suppress(OSError):
            while True:
                client, _ = listener.accept()
                server = socket.create_connection(("127.0.0.1", urlsplit(upstream_url).port))
                sockets.extend([client, server])
                threading.Thread(target=copy_stream, args=[client, server], daemon=True).start()
                threading.Thread(target=copy_stream, args=[server, client], daemon=True).start()

    def close_connections():
        for connection in sockets:
            with suppress(OSError), connection:
                connection.shutdown(socket.SHUT_RDWR)

    threading.Thread(target=accept_connections, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", close_connections
    finally:
        close_connections()


@pytest.mark.long
def test_run_that_loses_its_connection_keeps_the_previous_lists_and_resumes(
    s3, tracking_url, tmp_path, monkeypatch
):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking_url)
    deployment = SubprocessDeployment(tmp_path, "s3://shop/disconnected", "disconnected")
    previous_date = DATE - dt.timedelta(1)
    deployment.run(previous_date)
    with assert_atomic_reads(deployment.root):
        for step in ("check_input", "shortlist"):
            with (
                run_tcp_proxy(s3["AWS_ENDPOINT_URL"]) as (proxy_url, close_connections),
                deployment.start_run(DATE, AWS_ENDPOINT_URL=proxy_url, AWS_MAX_ATTEMPTS="1") as process,
            ):
                deployment.wait_for_step(DATE, step)
                close_connections()
                assert process.wait() == 1
            assert deployment.read_manifest()["date"] == str(previous_date)
        run_id = deployment.find_run_id(DATE)
        assert "done before" in deployment.run(DATE).stderr
    assert "Traceback" not in deployment.output_path.read_text()
    assert count_latest_lists(deployment.root) == ListCounts(run_id, 1, ROW_COUNT, ROW_COUNT)

    # The resumed run can be withdrawn and pruned like any other.
    assert deployment.run_command("rollback").returncode == 0
    assert deployment.list_published_dates() == [str(previous_date)]
    deployment.run(DATE)
    assert "and 1 run, with 1 version" in deployment.run_command("prune", "--keep", 1).stdout
    assert (deployment.root / "runs" / run_id).list_files() == []
