"""`status --check`, the column `healthy` and the report's banner."""

import pytest

from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.storage.workspace import Workspace
from tests.support.sparkless_deployment import USER_IDS, SparklessDeployment, get_date

HEALTHY = {"status": True, "history": True, "report": True}
UNHEALTHY = dict.fromkeys(HEALTHY, False)


def read_health_results(deployment, day):
    date = get_date(day)
    try:
        deployment.run_command("status", "--check", date)
        status_passes = True
    except NightshelfError:
        status_passes = False
    row = deployment.read_history().query("as_of_date == @date").iloc[-1]
    deployment.run_command("report", "--date", date, "--output", deployment.directory / "report.html")
    report = (deployment.directory / "report.html").read_text()
    return {"status": status_passes, "history": row.healthy, "report": "The run is healthy" in report}


def test_health_fails_on_a_withdrawn_date_only(deployment):
    deployment.run(1)
    assert read_health_results(deployment, 1) == HEALTHY
    deployment.run_command("rollback")
    assert read_health_results(deployment, 1) == UNHEALTHY
    assert read_health_results(deployment, 0) == HEALTHY


def test_health_fails_on_a_date_whose_rollback_was_interrupted(deployment, monkeypatch):
    def fail_to_move_latest(*_):
        raise OSError

    deployment.run(1)
    with monkeypatch.context() as patch:
        patch.setattr("nightshelf.storage.pointers.set_latest_pointer", fail_to_move_latest)
        with pytest.raises(OSError):  # noqa: PT011
            deployment.run_command("rollback")
    assert read_health_results(deployment, 1) == UNHEALTHY


def test_health_passes_on_a_date_whose_rerun_was_rolled_back(deployment):
    deployment.run(0)
    deployment.run_command("rollback")
    assert read_health_results(deployment, 0) == HEALTHY


def test_health_fails_once_a_pin_is_past_its_age(deployment):
    deployment.run_command("promote", 1)
    deployment.run(14)
    assert read_health_results(deployment, 14) == HEALTHY
    deployment.run(15)
    assert read_health_results(deployment, 15) == UNHEALTHY
    assert deployment.summary["date"] == str(get_date(15))


def test_health_fails_on_stale_events(deployment):
    deployment.write_log(last_day=10)
    with pytest.raises(InputError, match="freshness"):
        deployment.run(18)
    assert read_health_results(deployment, 18) == UNHEALTHY
    deployment.run(18, "--accept", "freshness")
    assert read_health_results(deployment, 18) == UNHEALTHY
    assert "went well" in deployment.run_command("status", "--check", get_date(18), "--accept", "freshness")


def test_run_stops_when_user_ids_change(deployment):
    deployment.write_log(user_format="customer-{}")
    with pytest.raises(InputError, match="user_overlap"):
        deployment.run(1)
    assert deployment.summary["date"] == str(get_date(0))


@pytest.mark.usefixtures("deployment")
def test_first_run_stops_on_many_unreadable_rows_until_accepted(tmp_path):
    deployment = SparklessDeployment(tmp_path)
    deployment.write_log(last_day=0, extra_rows=f"{USER_IDS[0]},item-01,soon\n" * 65)
    for _ in range(2):
        with pytest.raises(InputError, match="--accept unreadable"):
            deployment.run(0)
    assert Workspace.open(deployment.root).read_latest_manifest() is None
    deployment.run(0, "--accept", "unreadable")
    assert read_health_results(deployment, 0) == UNHEALTHY
