"""The SQL on MLflow's private tables agrees with the API of the installed MLflow.

If one of these fails after an upgrade of MLflow, its schema has changed: update `sqlite_adapter`.
"""

import shutil
import subprocess
import sys
from importlib.resources import files

import pytest
from alembic.script import ScriptDirectory
from mlflow import MlflowClient

from nightshelf.registry import local_store, sqlite_adapter
from nightshelf.storage.workspace import Workspace

OLD_ROOT = "file:///old-workspace/artifacts"
NEW_ROOT = "file:///new-workspace/artifacts"


def create_client(database_path):
    return MlflowClient(f"sqlite:///{database_path}", f"sqlite:///{database_path}")


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A workspace whose store holds each kind of entity that nightshelf or a user creates, but no files."""
    workspace = Workspace.open(tmp_path_factory.mktemp("workspace"))
    local_store.create_database(workspace)
    client = create_client(local_store.get_database_path(workspace))
    experiment_id = client.create_experiment("shop", OLD_ROOT)
    run_id = client.create_run(experiment_id).info.run_id
    model = client.create_logged_model(experiment_id, "ease", run_id)
    client.create_registered_model("shop")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
        client.create_model_version("shop", model.model_uri, run_id, model_id=model.model_id)
        client.create_model_version("shop", model.artifact_location)
    client.set_registered_model_alias("shop", "champion", "2")
    client.set_registered_model_alias("shop", "challenger", "1")
    return workspace


@pytest.fixture
def database_path(workspace, tmp_path):
    return shutil.copy(local_store.get_database_path(workspace), tmp_path / "mlflow.db")


@pytest.fixture
def database(database_path):
    with sqlite_adapter.open_database(database_path) as connection:
        yield connection


@pytest.mark.parametrize("alias", ["champion", "challenger"])
def test_read_alias_returns_the_version_that_mlflow_returns(database, database_path, alias):
    expected = create_client(database_path).get_model_version_by_alias("shop", alias).version
    assert sqlite_adapter.read_alias(database, "shop", alias) == str(expected)


def test_read_alias_returns_none_for_another_model(database):
    assert sqlite_adapter.read_alias(database, "another shop", "champion") is None


def test_read_alias_returns_none_after_mlflow_deletes_the_version(database, database_path):
    create_client(database_path).delete_model_version("shop", "2")
    assert sqlite_adapter.read_alias(database, "shop", "champion") is None


def test_read_champion_does_not_import_mlflow_for_a_local_store(workspace):
    script = """
import sys
from nightshelf.registry.aliases import read_champion
from nightshelf.storage.workspace import Workspace

assert read_champion(Workspace.open(sys.argv[1]), "shop", None) == "2"
assert "mlflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, workspace.root.path], check=True)


def test_read_schema_revision_returns_the_head_of_mlflows_migrations(database):
    migrations = ScriptDirectory(str(files("mlflow.store") / "db_migrations"))
    assert sqlite_adapter.read_schema_revision(database) == migrations.get_current_head()


def test_read_schema_revision_returns_none_without_a_schema(tmp_path):
    with sqlite_adapter.open_database(tmp_path / "empty.db") as database:
        assert sqlite_adapter.read_schema_revision(database) is None


def test_replace_artifact_root_leaves_the_old_root_in_no_column(database):
    """This fails if a new MLflow stores an artifact URI in another column or table."""
    sqlite_adapter.replace_artifact_root(database, OLD_ROOT, NEW_ROOT)
    assert [statement for statement in database.iterdump() if "old-workspace" in statement] == []


def test_replace_artifact_root_changes_the_uris_that_mlflow_returns(database, database_path):
    client = create_client(database_path)

    def list_artifact_uris():
        experiment = client.get_experiment_by_name("shop")
        return [
            experiment.artifact_location,
            *(run.info.artifact_uri for run in client.search_runs([experiment.experiment_id])),
            *(model.artifact_location for model in client.search_logged_models([experiment.experiment_id])),
            *(client.get_model_version_download_uri("shop", version) for version in ("1", "2")),
        ]

    expected = [NEW_ROOT + uri.removeprefix(OLD_ROOT) for uri in list_artifact_uris()]
    sqlite_adapter.replace_artifact_root(database, OLD_ROOT, NEW_ROOT)
    assert list_artifact_uris() == expected


def test_replace_artifact_root_skips_a_sibling_with_the_same_prefix(database, database_path):
    client = create_client(database_path)
    experiment_id = client.create_experiment("sibling", f"{OLD_ROOT}-2")
    sqlite_adapter.replace_artifact_root(database, OLD_ROOT, NEW_ROOT)
    assert client.get_experiment(experiment_id).artifact_location == f"{OLD_ROOT}-2"
