"""Opens workspaces whose `mlflow.db` has the schema of an earlier or a later MLflow."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from importlib.resources import files

import pytest
from alembic import command
from alembic.config import Config

from nightshelf.registry.store import Registry
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.storage.workspace import Workspace
from tests.compatibility.fixtures import extract_deployment

OLDER_REVISION = "f4a9b2c7d1e6"


def execute_sql(workspace_directory, sql):
    with closing(sqlite3.connect(workspace_directory / "mlflow.db")) as database, database:
        return database.execute(sql).fetchall()


def dump_database(path):
    with closing(sqlite3.connect(path)) as database:
        return list(database.iterdump())


def open_registry(workspace_directory):
    return Registry(Workspace.open(workspace_directory), "nightshelf", None)


@pytest.fixture(scope="module")
def downgraded_workspace(tmp_path_factory):
    """A workspace with two versions, after MLflow's own downgrade scripts."""
    directory = extract_deployment(tmp_path_factory.mktemp("downgraded")) / "workspace"
    shutil.rmtree(directory / "mlartifacts")
    config = Config()
    config.set_main_option("script_location", str(files("mlflow.store") / "db_migrations"))
    config.set_main_option("sqlalchemy.url", f"sqlite:///{directory}/mlflow.db")
    command.downgrade(config, OLDER_REVISION)
    return directory


@pytest.fixture
def workspace_directory(downgraded_workspace, tmp_path):
    return shutil.copytree(downgraded_workspace, tmp_path / "100% café", symlinks=True)


def test_registry_migrates_an_older_store_with_its_versions(workspace_directory):
    registry = open_registry(workspace_directory)
    assert registry.get_champion_version() == "2"
    with registry.start_run("after the migration", {"key": "value"}, {}) as run:
        run.log_metric("ndcg", 0.5)
    assert registry.client.get_run(run.id).data.metrics == {"ndcg": 0.5}


def test_registry_backs_up_an_older_store(workspace_directory):
    before = dump_database(workspace_directory / "mlflow.db")
    open_registry(workspace_directory)
    assert dump_database(workspace_directory / f"mlflow.db.{OLDER_REVISION}.backup") == before


def test_registry_makes_no_backup_of_a_current_store(workspace_directory):
    open_registry(workspace_directory)
    (workspace_directory / f"mlflow.db.{OLDER_REVISION}.backup").unlink()
    open_registry(workspace_directory)
    assert list(workspace_directory.glob("*.backup")) == []


def test_registry_refuses_a_newer_store(workspace_directory):
    execute_sql(workspace_directory, "UPDATE alembic_version SET version_num = 'ffffffffffff'")
    with pytest.raises(InputError, match="newer MLflow"):
        open_registry(workspace_directory)


def test_registry_leaves_the_store_unchanged_if_migration_fails(workspace_directory):
    trigger = "CREATE TRIGGER fail BEFORE UPDATE ON alembic_version BEGIN SELECT RAISE(ABORT, 'no'); END"
    execute_sql(workspace_directory, trigger)
    before = dump_database(workspace_directory / "mlflow.db")
    with pytest.raises(NightshelfError, match="unchanged"):
        open_registry(workspace_directory)
    assert dump_database(workspace_directory / "mlflow.db") == before


@pytest.mark.long
def test_registry_migrates_after_a_process_was_killed_while_migrating(workspace_directory):
    script = """
import os, signal, sys
from sqlalchemy import Engine, event
from nightshelf.registry.store import Registry
from nightshelf.storage.workspace import Workspace

@event.listens_for(Engine, "before_cursor_execute")
def kill_after_first_schema_change(connection, cursor, statement, *_):
    if statement.startswith("UPDATE alembic_version"):
        os.kill(os.getpid(), signal.SIGKILL)

Registry(Workspace.open(sys.argv[1]), "nightshelf", None)
"""
    before = dump_database(workspace_directory / "mlflow.db")
    assert subprocess.run([sys.executable, "-c", script, workspace_directory]).returncode == -signal.SIGKILL
    assert dump_database(workspace_directory / "mlflow.db") == before
    assert open_registry(workspace_directory).get_champion_version() == "2"
