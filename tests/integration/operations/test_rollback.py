import json

import pandas as pd
import pytest

from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.storage import pointers
from tests.support.sparkless_deployment import ITEM_IDS, USER_IDS, get_date


def write_catalogue(deployment, item_ids):
    (deployment.directory / "catalogue.csv").write_text("item_id\n" + "\n".join(item_ids))
    deployment.update_settings(catalogue="catalogue.csv")


def test_rollback_restores_the_corrected_run_of_the_earlier_date(deployment):
    deployment.run(1)
    corrected_run_id = deployment.run(0)
    deployment.run_command("rollback")
    deployment.run_command("prune", "--keep", 1)
    assert deployment.summary["run_id"] == corrected_run_id
    assert deployment.read_published_runs() == {str(get_date(0)): corrected_run_id}
    assert deployment.champion == deployment.summary["model"]["version"]


def test_rollback_skips_a_run_that_was_corrected_before_a_later_date(deployment):
    first_run_id = deployment.summary["run_id"]
    deployment.run(1)
    deployment.run(1)
    deployment.run(2)
    deployment.run_command("rollback")
    deployment.run_command("rollback")
    assert deployment.summary["run_id"] == first_run_id


def test_rollback_undoes_a_republish_without_touching_earlier_dates(deployment):
    deployment.run(1)
    expected_runs = deployment.read_published_runs()
    deployment.run_command("republish", "--top-n", 2)
    deployment.run_command("rollback")
    assert deployment.read_published_runs() == expected_runs
    assert "pinned" not in deployment.run_command("status")


def test_rollback_undoes_a_republish_in_a_workspace_without_an_undo_stack(deployment):
    run_id = deployment.summary["run_id"]
    deployment.run_command("republish", "--top-n", 2)
    (deployment.root / "undo.json").unlink()
    deployment.run_command("rollback")
    assert deployment.summary["run_id"] == run_id


def test_rollback_never_points_to_a_blocked_item_and_reads_no_input_file(deployment, monkeypatch):
    users_file = deployment.directory / "users.csv"
    users_file.write_text("user_id\nnewcomer\n")
    deployment.run(1, "--users", users_file)
    users_file.unlink()
    deployment.run(2)
    blocked_item = deployment.read_table("top_n").item_id[0]
    deployment.run_command("republish", "--block", blocked_item)
    (deployment.directory / "log.csv").unlink()

    live_items = set()
    set_latest_pointer = pointers.set_latest_pointer

    def record_live_items(workspace, release):
        set_latest_pointer(workspace, release)
        live_items.update(deployment.list_live_items())

    monkeypatch.setattr(pointers, "set_latest_pointer", record_live_items)
    deployment.run_command("rollback")
    assert deployment.summary["date"] == str(get_date(2))
    deployment.run_command("rollback")
    assert deployment.summary["date"] == str(get_date(1))
    assert deployment.read_table("top_n").groupby("user_id").size().to_dict() == dict.fromkeys(
        [*USER_IDS, "newcomer"], 4
    )
    assert live_items
    assert blocked_item not in live_items


def test_rollback_changes_nothing_if_rescoring_fails(deployment, monkeypatch):
    deployment.run_command("republish", "--block", ITEM_IDS[0])
    expected = deployment.summary
    monkeypatch.setattr("nightshelf.pipeline.steps.digest.compute_outcomes", None)
    with pytest.raises(NightshelfError):
        deployment.run_command("rollback")
    assert deployment.summary == expected
    assert "went well" in deployment.run_command("status", "--check", get_date(0))


def test_rollback_ignores_the_catalogue_of_the_withdrawn_release(deployment):
    write_catalogue(deployment, ITEM_IDS[1:])
    deployment.run(1)
    expected = deployment.read_table("top_n")
    write_catalogue(deployment, ITEM_IDS[:11])
    deployment.run(2, "--accept", "fallback")
    deployment.run_command("rollback")
    pd.testing.assert_frame_equal(deployment.read_table("top_n"), expected)


def test_rollback_keeps_the_restored_nights_catalogue_when_it_scores_again(deployment):
    write_catalogue(deployment, ITEM_IDS[1:])
    deployment.run(1)
    write_catalogue(deployment, ITEM_IDS[:11])
    deployment.run(2, "--accept", "fallback")
    deployment.run_command("republish", "--block", ITEM_IDS[5])
    deployment.run_command("forget", USER_IDS[0])  # it deletes the stored catalogue
    deployment.run_command("rollback")
    deployment.run_command("rollback")
    barred = deployment.read_table("items").set_index("item_id").barred.dropna()
    assert barred.to_dict() == {ITEM_IDS[0]: "not_in_catalogue", ITEM_IDS[5]: "blocked"}


def test_republish_stops_if_a_later_night_is_published_meanwhile(deployment, monkeypatch):
    first_run_id = deployment.summary["run_id"]

    def publish_another_run(_):
        monkeypatch.undo()
        deployment.run(1)

    monkeypatch.setattr("nightshelf.pipeline.steps.publish.write_report", publish_another_run)
    with pytest.raises(NightshelfError, match="Other lists were published"):
        deployment.run_command("republish", "--top-n", 2)
    assert deployment.read_published_runs()[str(get_date(0))] == first_run_id


def test_republish_uses_the_stored_content_of_archived_files(deployment):
    write_catalogue(deployment, ITEM_IDS[1:])
    (deployment.directory / "users.csv").write_text("user_id\nnewcomer\n")
    deployment.update_settings(users="users.csv")
    deployment.run(1)
    deployment.run_command("forget", USER_IDS[0])
    (deployment.directory / "catalogue.csv").unlink()
    (deployment.directory / "users.csv").unlink()
    deployment.run_command("republish", "--block", ITEM_IDS[5])
    barred = deployment.read_table("items").set_index("item_id").barred.dropna()
    assert barred.to_dict() == {ITEM_IDS[0]: "not_in_catalogue", ITEM_IDS[5]: "blocked"}
    assert "newcomer" in set(deployment.read_table("top_n").user_id)


def test_republish_blocks_a_catalogue_item_without_events(deployment):
    write_catalogue(deployment, [*ITEM_IDS, "unreleased"])
    deployment.run_command("republish", "--block", "unreleased")
    assert deployment.summary["lists"]["blocked"] == ["unreleased"]
    with pytest.raises(InputError):
        deployment.run_command("republish", "--block", "typo")


def test_publish_deletes_the_scoring_bundle_and_a_repeated_step_rebuilds_it(deployment):
    run_id = deployment.run(1)
    expected = deployment.read_table("top_n")
    assert not (deployment.root / "runs" / run_id / "packs").exists()
    for step in ("score", "similar_items", "digest", "check_output", "publish"):
        deployment.run_command("step", step, "--date", get_date(1))
    pd.testing.assert_frame_equal(deployment.read_table("top_n"), expected)


def test_republish_and_rollback_work_after_a_plugin_is_uninstalled(deployment):
    manifest = deployment.summary
    manifest["settings"] |= {"models": ["ease", "uninstalled"], "recipes": {"uninstalled": {"rank": 8}}}
    manifest["flags"].append("models")
    (deployment.root / "latest/run.json").resolve().write_text(json.dumps(manifest))
    deployment.run_command("republish", "--block", ITEM_IDS[0])
    deployment.run_command("rollback")
    assert deployment.summary["settings"]["models"] == ["ease"]
    assert ITEM_IDS[0] not in deployment.list_live_items()
