"""What `prune` deletes, and what later runs read after `forget`."""

import pytest

from tests.support.file_search import find_files_containing
from tests.support.sparkless_deployment import ITEM_IDS, USER_IDS, get_date

FORGOTTEN_USER = "departed-customer"


class TestPrune:
    @pytest.fixture
    def first_run_directory(self, deployment):
        return deployment.root / "runs" / deployment.summary["run_id"]

    @pytest.fixture(autouse=True)
    def _run_the_next_date_twice(self, deployment, first_run_directory):
        deployment.run(1)
        deployment.run(1)

    def test_prune_keeps_everything_within_the_default_retention(self, deployment):
        assert "would remove 0 published dates and 0 runs" in deployment.run_command("prune", "--dry-run")

    def test_prune_deletes_an_expired_run_and_its_model_but_not_the_rollback_target(self, deployment):
        assert "Removed 1 published date and 1 run, with 1 version" in deployment.run_command("prune", "--keep", 1)
        assert len(list(deployment.root.glob("mlartifacts/**/weights.safetensors"))) == 2
        deployment.run_command("rollback")
        assert deployment.champion == "2"
        assert set(deployment.read_table("top_n").user_id) == set(USER_IDS)

    def test_prune_keeps_files_that_no_run_wrote(self, deployment, first_run_directory):
        foreign_file = first_run_directory / "tables/my notes.parquet"
        foreign_file.touch()
        (deployment.root / "runs/mine").mkdir()
        deployment.run_command("prune", "--keep", 1)
        assert [path for path in first_run_directory.rglob("*") if path.is_file()] == [foreign_file]
        assert (deployment.root / "runs/mine").exists()


def test_run_after_forget_stores_none_of_that_users_rows(deployment):
    valid_row = f"{FORGOTTEN_USER},{ITEM_IDS[1]},{get_date(-1)}\n"
    deployment.write_log(extra_rows=valid_row)
    deployment.run(1)
    assert "models:/nightshelf/2" in deployment.run_command("forget", FORGOTTEN_USER)
    invalid_rows = (
        f"{FORGOTTEN_USER},{ITEM_IDS[1]},soon\n{FORGOTTEN_USER},{ITEM_IDS[1]},{get_date(-1)},extra cell\n"
    )
    deployment.write_log(extra_rows=valid_row + invalid_rows)

    deployment.run(2)

    assert set(deployment.read_table("top_n").user_id) == set(USER_IDS)
    assert find_files_containing(deployment.root / "runs", FORGOTTEN_USER) == []
    assert FORGOTTEN_USER not in (deployment.root / "forgotten.json").read_text()
    assert "models:/nightshelf/3" not in deployment.run_command("forget", FORGOTTEN_USER)
