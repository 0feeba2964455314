"""Which unfinished run a command resumes."""

import json

import pytest

from nightshelf.schemas.errors import InputError
from tests.support.sparkless_deployment import USER_IDS, get_date


def read_last_run_id(deployment, day):
    return json.loads((deployment.root / f"open/{get_date(day)}.json").read_text())["run_id"]


def begin_run(deployment, day, *flags):
    deployment.run_command("step", "ingest", "--date", get_date(day), *flags)
    return read_last_run_id(deployment, day)


def test_ingest_begins_a_new_run_for_a_published_date(deployment):
    assert begin_run(deployment, 0) != deployment.summary["run_id"]


def test_ingest_resumes_a_run_if_only_the_accepted_checks_changed(deployment):
    assert begin_run(deployment, 1) == begin_run(deployment, 1, "--accept", "volume")


def test_ingest_begins_a_new_run_if_a_setting_changed(deployment):
    first_run_id = begin_run(deployment, 1)
    deployment.update_settings(seed=1)
    assert begin_run(deployment, 1) != first_run_id


def test_ingest_begins_a_new_run_if_the_log_changed_without_changing_its_size(deployment):
    first_run_id = begin_run(deployment, 1)
    log_path = deployment.directory / "log.csv"
    log_path.write_text(log_path.read_text().replace(USER_IDS[0], "9" * len(USER_IDS[0])))
    assert begin_run(deployment, 1) != first_run_id


class TestTruncatedLog:
    @pytest.fixture
    def previous_manifest(self, deployment):
        return deployment.summary

    @pytest.fixture(autouse=True)
    def _run_on_a_truncated_log(self, deployment, previous_manifest):
        log_path = deployment.directory / "log.csv"
        lines = log_path.read_text().splitlines(keepends=True)
        log_path.write_text("".join(lines[: len(lines) // 4]))
        with pytest.raises(InputError, match="--accept log_size"):
            deployment.run(1)

    def test_run_stops_and_keeps_the_previous_release(self, deployment, previous_manifest):
        assert deployment.summary == previous_manifest
        assert "stopped at check_input" in deployment.run_command("status")

    def test_run_resumes_with_a_warning_once_the_checks_are_accepted(self, deployment):
        stopped_run_id = read_last_run_id(deployment, 1)
        deployment.update_settings(accept=["log_size", "volume", "eligible", "fallback", "turnover", "collapse"])
        assert deployment.run(1) == stopped_run_id
        assert deployment.summary["run_id"] == stopped_run_id
        assert "Warning: The log has" in deployment.run_command("status")
