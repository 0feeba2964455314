"""The current code runs the pipeline in a workspace of format 1, with that version's settings files and flags."""

import contextlib
import json
import re
import shutil
from pathlib import Path

import duckdb
import mlflow
import pandas as pd
import pytest

from nightshelf import api
from tests.compatibility.fixtures import get_tracking_uri, load_champion, select_known_keys
from tests.compatibility.observations import (
    BLOCKED_ITEM,
    FIRST_DATE,
    FORGOTTEN_USER,
    NEXT_DATE,
    SECOND_DATE,
    USERS,
    read_schemas,
    run_command,
)

pytestmark = pytest.mark.usefixtures("spark")

STEPS = (
    "ingest check_input interactions cooccurrence negatives train gate refit shortlist score similar_items digest "
    "check_output publish"
)
LOG_FLAGS = (
    "--events events.csv --user-column user_id --item-column item_id --time-column timestamp "
    "--weight-column weight --type-column event_type --title-column description --weights filter "
    "--event-types view=1,purchase=5 --encoding utf-8 --date-order day_first --repeats"
)
RULE_FLAGS = "--catalogue catalogue.csv --users users.csv"


def read_lists(date=None, workspace="workspace"):
    """Return each user's item ids, in rank order."""
    rows = api.read(workspace, date).table("top_n").to_pandas().sort_values("rank")
    return rows.groupby("user_id")["item_id"].agg(list).to_dict()


def list_key_paths(record, prefix=""):
    """Return the dotted path of every key of `record`, at any depth."""
    paths = set()
    for key, value in record.items():
        paths.add(prefix + key)
        if isinstance(value, dict):
            paths |= list_key_paths(value, f"{prefix}{key}.")
    return paths


@pytest.fixture(scope="module")
def upgraded_deployment(spark, released_deployment, tmp_path_factory):
    """The stored deployment after its first run with the current code."""
    directory = shutil.copytree(released_deployment, tmp_path_factory.mktemp("upgraded") / "shop", symlinks=True)
    with contextlib.chdir(directory):
        run_command("run", "--date", NEXT_DATE)
    return directory


class TestRunAfterUpgrade:
    @pytest.fixture(autouse=True)
    def _enter_deployment(self, upgraded_deployment, monkeypatch):
        monkeypatch.chdir(upgraded_deployment)

    def test_run_keeps_the_stored_model_config_without_a_comparison(self, expected):
        manifest = api.read().summary
        config = expected["nights"][SECOND_DATE]["summary"]["model"]["recipe"]
        assert manifest["chosen"]["date"] == FIRST_DATE
        assert select_known_keys(manifest["model"]["recipe"], config) == config

    def test_run_trains_incrementally_from_the_stored_weights(self):
        client = mlflow.MlflowClient(get_tracking_uri())

        def count_epochs(version):
            run = client.get_run(client.get_model_version("nightshelf", version).run_id)
            return {key: len(client.get_metric_history(run.info.run_id, key)) for key in run.data.metrics}

        # The release fitted version 1 from scratch, and trained version 2 incrementally.
        assert count_epochs("2") != count_epochs("1")
        assert select_known_keys(count_epochs("3"), count_epochs("2")) == count_epochs("2")

    def test_run_is_healthy(self):
        assert api.read().summary["warnings"] == []
        assert NEXT_DATE in run_command("status", "--check", NEXT_DATE)

    def test_run_keeps_the_user_ids_and_the_forgotten_user_out(self):
        assert read_lists().keys() == read_lists(SECOND_DATE).keys()
        assert FORGOTTEN_USER not in read_lists()

    def test_run_keeps_the_stored_block(self):
        assert BLOCKED_ITEM not in api.read().table("top_n")["item_id"].to_pylist()

    def test_run_measures_the_outcomes_of_the_stored_releases(self):
        assert sorted(map(str, api.read().table("outcomes")["as_of_date"])) == [FIRST_DATE, SECOND_DATE]

    def test_run_writes_every_column_with_its_type(self, expected):
        assert select_known_keys(read_schemas("workspace"), expected["schemas"]) == expected["schemas"]

    def test_run_writes_every_key_of_run_json(self, expected):
        stored = expected["nights"][SECOND_DATE]["summary"]
        written = json.loads(Path("workspace/latest/run.json").read_text())
        unused_reasons = {"input.dropped.on_or_after_the_date"}  # the log has no row that new
        assert list_key_paths(stored) - list_key_paths(written) == unused_reasons

    def test_new_champion_predicts_the_published_lists(self):
        rows = load_champion().predict(pd.DataFrame({"user_id": USERS}))
        assert list(rows) == ["user_id", "item_id", "rank", "score", "source", "is_repeat"]
        published = read_lists()
        assert rows.groupby("user_id")["item_id"].agg(list).to_dict() == {user: published[user] for user in USERS}

    def test_released_doc_queries_read_old_and_new_releases_together(self, spark, monkeypatch):
        page = Path("queries.md").read_text().replace("c0001", USERS[0])
        monkeypatch.chdir("workspace")
        with duckdb.connect() as database:
            for statement in database.extract_statements(re.findall(r"```sql\n(.*?)```", page, re.DOTALL)[0]):
                assert database.execute(statement).fetchall(), statement.query
        for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
            scope = {"spark": spark}
            exec(code, scope)
            assert len(scope["result"]) >= 5

    def test_prune_deletes_a_stored_release_and_rollback_restores_another(self, tmp_path, monkeypatch):
        stored_lists = read_lists(SECOND_DATE)
        monkeypatch.chdir(shutil.copytree(".", tmp_path / "shop", symlinks=True))
        run_command("prune", "--keep", 1)
        assert list(Path("workspace/runs").glob(f"{FIRST_DATE}_*")) == []
        run_command("rollback")
        assert read_lists() == stored_lists

    def test_prune_deletes_the_candidate_models_of_a_pruned_comparison(self, tmp_path, monkeypatch):
        monkeypatch.chdir(shutil.copytree(".", tmp_path / "shop", symlinks=True))
        run_command("prune", "--keep", 1)
        assert len(list(Path("workspace/mlartifacts").rglob("MLmodel"))) == 2  # versions 2 and 3


@pytest.mark.long
@pytest.mark.usefixtures("deployment_copy")
class TestReleasedCommands:
    def test_republish_gives_the_stored_lists_from_the_stored_tables(self):
        stored_lists = read_lists()
        Path("events.csv").unlink()
        run_command("republish")
        assert read_lists() == stored_lists

    def test_republish_replaces_the_stored_block(self):
        run_command("republish", "--block", "toys-01", "--unblock", BLOCKED_ITEM, "--top-n", 6)
        items = api.read().table("items").to_pandas().set_index("item_id")
        assert items.loc["toys-01", "lists"] == 0
        assert items.loc[BLOCKED_ITEM, "lists"] > 0

    def test_run_keeps_the_stored_ids_when_a_guest_row_is_added(self):
        with Path("events.csv").open("a") as file:
            file.write(f"guest,toys-01,{SECOND_DATE} 12:00:00,1,purchase,TOYS-01\n")
        run_command("run", "--date", NEXT_DATE, "--no-train")
        assert read_lists().keys() == read_lists(SECOND_DATE).keys() | {"guest"}

    def test_api_run_uses_every_stored_setting(self, expected):
        shutil.rmtree("every-key")
        written = api.run(config="every-key.toml", date=SECOND_DATE).summary
        stored = expected["every_key_summary"]
        paths = {
            key: str(Path(stored["settings"][key]).name) for key in ("workspace", "events", "catalogue", "users")
        }
        settings = stored["settings"] | {key: str(Path(name).resolve()) for key, name in paths.items()}
        assert select_known_keys(written["settings"], settings) == settings
        for name, record in stored["models"].items():
            assert record.keys() <= written["models"][name].keys()

    def test_steps_publish_under_every_flag(self):
        flags = f"{LOG_FLAGS} {RULE_FLAGS} --models ease --top-n 3 --accept turnover --compare --date {NEXT_DATE}"
        for step in STEPS.split():
            model_flags = ["--model", "ease"] if step == "train" else []
            run_command("step", step, *flags.split(), *model_flags, "--workspace", "workspace")
        assert api.read().summary["model"]["name"] == "ease"
        assert {len(items) for items in read_lists(NEXT_DATE).values()} == {3}

    def test_init_writes_settings_that_read_the_log_as_before(self, expected):
        run_command("init", *LOG_FLAGS.split(), *RULE_FLAGS.split(), "--output", "new.toml")
        profile = json.loads(run_command("check", "--json", "--config", "new.toml", "--date", NEXT_DATE))
        assert profile["rows_kept"] == expected["checks"]["nightshelf.toml"]["rows_kept"]

    def test_tune_extends_the_stored_settings(self):
        run_command("tune", "ease", "--trials", 2, "--minutes", 5, "--output", "tuned.toml", "--date", NEXT_DATE)
        assert "category_cap = 3" in Path("tuned.toml").read_text()

    def test_benchmark_takes_the_stored_settings(self):
        flags = "--events events.csv --dates 2011-05-10 --models ease --preset default --gate --json"
        results = json.loads(run_command("benchmark", *flags.split()))
        assert "champion of ease" in {result["model"] for result in results}
