"""Migrates a workspace's SQLite store to the schema of the installed MLflow."""

import logging
import sqlite3
import tempfile
from contextlib import closing
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import mlflow.db
from alembic.script import ScriptDirectory

from nightshelf.registry import sqlite_adapter
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.storage.location import Location


def migrate_database(path: Path) -> None:
    """Migrate the database at `path` if its schema is older than MLflow's. The caller holds the workspace lock.

    The old database stays beside it as `mlflow.db.REVISION.backup`. MLflow's migrations aren't transactional, so
    they run on a copy, which then replaces the content in one SQLite transaction: a killed process changes nothing.
    """
    latest_revision, *older_revisions = _list_revisions()
    with sqlite_adapter.open_database(path) as database:
        revision = sqlite_adapter.read_schema_revision(database)
        if revision in (None, latest_revision):  # MLflow initializes a database that has no schema
            return
        if revision not in older_revisions:
            raise InputError(
                f"{path} was written by a newer MLflow than the installed {version('mlflow')} "
                f"(schema revision {revision}). Upgrade MLflow, or restore a backup from {path.name}.*.backup."
            )
        # The lock is kept until the connection closes, so that no write of an MLflow server is lost meanwhile.
        database.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT")
        backup_path = path.with_name(f"{path.name}.{revision}.backup")
        with Location(str(backup_path)).stage_file() as staged_path:
            _copy_database(database, staged_path)
        try:
            _migrate_copy(database)
        except Exception as error:
            raise NightshelfError(
                f"MLflow {version('mlflow')} can't migrate {path} from schema revision {revision}, "
                f"so it is unchanged: {str(error).partition('\n')[0]}"
            ) from error
    logging.getLogger(__name__).warning(
        "Migrated %s to the installed MLflow's schema. Backup: %s", path, backup_path
    )


@cache
def _list_revisions() -> list[str]:
    """Return the installed MLflow's schema revisions, newest first."""
    scripts = ScriptDirectory(str(files("mlflow.store") / "db_migrations"))
    return [script.revision for script in scripts.walk_revisions()]


def _copy_database(database: sqlite3.Connection, target_path: str) -> None:
    with closing(sqlite3.connect(target_path)) as target:
        database.backup(target)


def _migrate_copy(database: sqlite3.Connection) -> None:
    with tempfile.TemporaryDirectory() as directory:
        copy_path = f"{directory}/mlflow.db"
        _copy_database(database, copy_path)
        mlflow.db.upgrade.main([f"sqlite:///{quote(copy_path)}"], standalone_mode=False)
        with closing(sqlite3.connect(copy_path)) as migrated:
            migrated.backup(database)
