"""SIGTERM, which Airflow sends on a timeout or when a task is cleared."""

import signal
import sys
import uuid

import mlflow
import psutil
import pytest

from nightshelf.storage.location import Location
from nightshelf.storage.workspace import Workspace
from tests.support.commands import DATE, PROGRAM, run_program, wait_until, write_generated_log
from tests.support.services import run_daemon

SIGTERM_STATUS = 128 + signal.SIGTERM

SCRIPT_TEMPLATE = """
import hashlib, signal, sys, time
from pathlib import Path
from nightshelf.cli.output_redirection import redirect_output
from nightshelf.storage.location import Location

{setup}
with redirect_output(Location.from_path(sys.argv[1])):
    print("a line of the log", flush=True)
    try:
        Path("started").touch()
        {work}
    except BaseException:
        {cleanup}
"""


@pytest.fixture
def log(s3):
    return Location.from_path(f"s3://shop/logs-{uuid.uuid4().hex}")


def send_signal_to_script(
    directory, log, signal_number=signal.SIGTERM, setup="", work="time.sleep(60)", cleanup="raise"
):
    """Signal a process that runs the statement `work` with its output in `log`, and return its exit status."""
    script = SCRIPT_TEMPLATE.format(setup=setup, work=work, cleanup=cleanup)
    with run_daemon([sys.executable, "-c", script, log.path], directory / "terminal") as process:
        wait_until(lambda: process.poll() or (directory / "started").exists())
        process.send_signal(signal_number)
        return process.wait(45)


def read_log(log):
    return "".join(file.read_bytes().decode() for file in log.list_files())


def test_sigterm_saves_the_log_on_s3(tmp_path, log):
    assert send_signal_to_script(tmp_path, log) == SIGTERM_STATUS
    assert "a line of the log" in read_log(log)


def test_sigterm_sets_the_exit_status_even_if_a_library_replaces_the_exception(tmp_path):
    log = Location.from_path(tmp_path / "log")
    assert send_signal_to_script(tmp_path, log, cleanup="raise RuntimeError('Query interrupted')") == SIGTERM_STATUS


def test_sigterm_saves_the_log_and_exits_during_a_long_native_call(tmp_path, log):
    setup = "from nightshelf.pipeline import termination; termination._GRACE_SECONDS = 0.2"
    work = "hashlib.pbkdf2_hmac('sha512', b'', b'', 2**31 - 1)"
    assert send_signal_to_script(tmp_path, log, setup=setup, work=work) == SIGTERM_STATUS
    assert "a line of the log" in read_log(log)


def test_sighup_stays_ignored_under_nohup(tmp_path):
    setup = "signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    log = Location.from_path(tmp_path / "log")
    assert send_signal_to_script(tmp_path, log, signal.SIGHUP, setup, work="time.sleep(0.5)") == 0


SETTINGS = """
name = "terminated"
events = "log.csv"
workspace = "{workspace}"
models = ["conet"]
spark.master = "local[1]"
recipes.conet.warm_start = {{epochs = {epochs}, patience = {epochs}}}
"""


@pytest.mark.long
def test_run_on_a_versioned_bucket_closes_everything_on_sigterm_and_can_be_repeated(
    versioned_bucket, tracking_url, tmp_path
):
    workspace = Workspace(versioned_bucket / "workspace")
    write_generated_log(tmp_path / "log.csv")
    (tmp_path / "nightshelf.toml").write_text(SETTINGS.format(workspace=workspace.root, epochs=100_000))
    client = mlflow.MlflowClient(tracking_url)

    def list_run_statuses():
        experiment = client.get_experiment_by_name("terminated")
        return [run.info.status for run in client.search_runs([experiment.experiment_id])] if experiment else []

    command = [PROGRAM, "run", "--date", str(DATE)]
    with run_daemon(command, tmp_path / "terminal", MLFLOW_TRACKING_URI=tracking_url) as process:
        wait_until(lambda: process.poll() or list_run_statuses() == ["RUNNING"], 600, 0.5)
        assert process.poll() is None, (tmp_path / "terminal").read_text()
        (jvm,) = [child for child in psutil.Process(process.pid).children() if child.name() == "java"]
        process.terminate()
        assert process.wait(60) == SIGTERM_STATUS
        assert not jvm.is_running()

    assert list_run_statuses() == ["FAILED"]
    assert "SIGTERM" in read_log(workspace.root / "logs" / workspace.find_run_for_date(DATE).id)
    assert (workspace.root / f".locks/{DATE}.run").read_bytes().startswith(b"free")

    (tmp_path / "nightshelf.toml").write_text(SETTINGS.format(workspace=workspace.root, epochs=2))
    second_run = run_program("run", "--date", DATE, cwd=tmp_path, MLFLOW_TRACKING_URI=tracking_url)
    assert second_run.returncode == 0, second_run.stderr
    assert (workspace.root / "latest/run.json").read_json()["lists"]["rows"] == 1200
