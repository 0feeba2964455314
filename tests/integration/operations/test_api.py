"""The operations of `nightshelf.api`."""

import logging

import pytest

from nightshelf import api
from tests.support.sparkless_deployment import ITEM_IDS, USER_IDS, get_date


def test_promote_pins_and_releases_a_version(deployment):
    deployment.run(1)
    assert api.promote(1, workspace=deployment.root) == api.PromoteResult(pinned_version="1", pinned_model=None)
    assert deployment.champion == "1"
    assert api.promote(release=True, config=deployment.config) == api.PromoteResult(None, None)


@pytest.mark.parametrize("arguments", [{}, {"version": 1, "release": True}, {"version": 9}, {"model": "eese"}])
def test_promote_refuses_invalid_arguments(deployment, arguments):
    with pytest.raises(api.InputError):
        api.promote(**arguments, workspace=deployment.root)
    assert "pinned" not in deployment.run_command("status")


def test_rollback_returns_the_withdrawn_and_restored_runs(deployment):
    first_run_id = deployment.summary["run_id"]
    second_run_id = deployment.run(1)
    result = api.rollback(workspace=deployment.root)
    assert result.withdrawn_run_id == second_run_id
    assert result.restored_run_id == first_run_id
    assert result.is_pinned
    assert api.read(deployment.root).date == get_date(0)


def test_republish_takes_one_id_as_a_string_and_settings_by_key(deployment):
    release = api.republish(block=ITEM_IDS[0], workspace=deployment.root, top_n=2)
    assert release.summary["lists"]["blocked"] == [ITEM_IDS[0]]
    assert len(release.list_for(USER_IDS[0])) == 2
    assert ITEM_IDS[0] not in deployment.list_live_items()


def test_prune_deletes_what_its_dry_run_reports(deployment):
    first_run_id = deployment.summary["run_id"]
    deployment.run(1)
    deployment.run(2)
    planned = api.prune(keep=1, dry_run=True, workspace=deployment.root)
    assert planned == api.PruneResult(dates=(get_date(0),), run_ids=(first_run_id,), versions=())
    assert (deployment.root / "runs" / first_run_id).exists()
    assert api.prune(keep=1, workspace=deployment.root) == api.PruneResult(planned.dates, planned.run_ids, ("1",))
    assert not (deployment.root / "runs" / first_run_id).exists()


def test_forget_erases_a_user_given_as_an_integer(deployment):
    result = api.forget(int(USER_IDS[0]), workspace=deployment.root)
    assert result.user_id == USER_IDS[0]
    assert result.row_count > 0
    assert result.model_uris == ("models:/nightshelf/1",)
    assert USER_IDS[0] not in set(deployment.read_table("top_n").user_id)


def test_operations_refuse_a_missing_workspace(tmp_path):
    for operation in (api.rollback, api.prune, api.republish):
        with pytest.raises(api.InputError):
            operation(workspace=tmp_path / "typo")
    assert list(tmp_path.iterdir()) == []


def test_run_logs_its_plan_and_row_counts(deployment, caplog):
    with caplog.at_level(logging.INFO, logger="nightshelf"):
        release = api.run(config=deployment.config, date=get_date(1))
    assert f"events={release.summary['input']['rows_kept']}" in caplog.text
    assert f'"rows":{release.summary["lists"]["rows"]}' in caplog.text


def test_run_logs_no_user_id(deployment, caplog):
    (deployment.directory / "users.csv").write_text("user_id\nnewcomer\n" + "\n".join(USER_IDS[1:]))
    with caplog.at_level(logging.INFO, logger="nightshelf"):
        api.run(config=deployment.config, date=get_date(1), users=deployment.directory / "users.csv")
    assert "Step ingest" in caplog.text
    assert "newcomer" not in caplog.text
    assert f"'{USER_IDS[0]}'" not in caplog.text
