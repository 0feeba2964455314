"""Runs on a local disk that are killed or that fill the disk."""

import datetime as dt
import random
import signal
import subprocess
from dataclasses import dataclass
from typing import Any

import pytest

from tests.support.commands import DATE, wait_until
from tests.support.concurrent_reader import assert_atomic_reads
from tests.support.subprocess_deployment import SubprocessDeployment


@dataclass
class ResumedRun:
    """Observations of a run that was killed while it trained, and then resumed."""

    deployment: SubprocessDeployment
    run_id: str
    interactions_result: dict[str, Any]
    concurrent_run: subprocess.CompletedProcess
    status_after_kill: subprocess.CompletedProcess
    second_attempt: subprocess.CompletedProcess


@pytest.fixture(scope="module")
def resumed(tmp_path_factory):
    directory = tmp_path_factory.mktemp("killed")
    deployment = SubprocessDeployment(directory, directory / "shop")
    with deployment.start_run(DATE):
        deployment.wait_for_step(DATE, "train/conet")
        concurrent_run = deployment.run_command("run", "--date", DATE)
    run_id = deployment.find_run_id(DATE)
    interactions_result = deployment.read_step_result(DATE, "interactions")
    status_after_kill = deployment.run_command("status", "--check", DATE)
    return ResumedRun(
        deployment, run_id, interactions_result, concurrent_run, status_after_kill, deployment.run(DATE)
    )


@pytest.mark.long
def test_run_refuses_a_date_that_another_run_is_working_on(resumed):
    assert resumed.concurrent_run.returncode == 1
    assert "Another command is working" in resumed.concurrent_run.stderr


@pytest.mark.long
def test_status_check_fails_after_a_run_is_killed(resumed):
    assert resumed.status_after_kill.returncode == 1


@pytest.mark.long
def test_run_resumes_a_killed_run_without_repeating_its_finished_steps(resumed):
    assert [run.name for run in (resumed.deployment.root / "runs").list_children()] == [resumed.run_id]
    assert resumed.second_attempt.stderr.count("done before") >= 6
    assert resumed.deployment.read_step_result(DATE, "interactions") == resumed.interactions_result


@pytest.mark.long
def test_run_publishes_complete_lists_after_a_kill(resumed):
    resumed.deployment.assert_lists_are_complete()


@pytest.mark.long
def test_run_loses_nothing_when_killed_at_fifty_random_times(tmp_path):
    deployment = SubprocessDeployment(tmp_path, tmp_path / "shop")
    generator = random.Random(0)
    kill_count = 0
    deployment.run(DATE - dt.timedelta(30))
    with assert_atomic_reads(deployment.root):
        while kill_count < 50:
            next_date = dt.date.fromisoformat(deployment.read_manifest()["date"]) + dt.timedelta(1)
            # The delay is counted in steps and then in seconds, so that every step is killed on any hardware.
            step_count = deployment.count_finished_steps() + generator.randrange(4)
            with deployment.start_run(next_date) as process:
                wait_until(
                    lambda n=step_count: process.poll() is not None or deployment.count_finished_steps() >= n, 300
                )
                try:
                    assert process.wait(generator.expovariate(0.7)) == 0, deployment.output_path.read_text()
                except subprocess.TimeoutExpired:
                    kill_count += 1
        deployment.run(DATE)
    assert len(deployment.list_published_dates()) > 2
    deployment.assert_lists_are_complete()


@pytest.fixture
def small_disk(tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", mount_point]).returncode:
        pytest.skip("this user can't mount a tmpfs")
    yield mount_point
    subprocess.run(["umount", "--lazy", mount_point])


@pytest.mark.long
@pytest.mark.parametrize("step", ["check_input", "gate", "shortlist"])
def test_run_on_a_full_disk_keeps_the_previous_lists_and_resumes(tmp_path, small_disk, step):
    deployment = SubprocessDeployment(tmp_path, small_disk / "shop")
    previous_date = DATE - dt.timedelta(1)
    deployment.run(previous_date)
    with assert_atomic_reads(deployment.root):
        with deployment.start_run(DATE) as process:
            deployment.wait_for_step(DATE, step)
            process.send_signal(signal.SIGSTOP)
            subprocess.run(["dd", "if=/dev/zero", f"of={small_disk}/filler", "bs=4k"])
            process.send_signal(signal.SIGCONT)
            assert process.wait() == 1
        output = deployment.output_path.read_text()
        assert "No space left" in output
        assert "Traceback" not in output
        assert deployment.read_manifest()["date"] == str(previous_date)
        (small_disk / "filler").unlink()
        deployment.run(DATE)
    deployment.assert_lists_are_complete()
