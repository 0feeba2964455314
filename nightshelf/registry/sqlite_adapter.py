"""All SQL on the private tables of MLflow's SQLite store.

Each function does what MLflow's API can't, or only after an import that takes a second. Their tests compare them
with the installed MLflow, and fail if its schema changes under them.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

_BUSY_TIMEOUT_SECONDS = 60
_ARTIFACT_URI_COLUMNS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def open_database(path: Path) -> closing[sqlite3.Connection]:
    """Open a connection that waits for concurrent writers, as a context manager that closes it."""
    return closing(sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS))


def read_alias(database: sqlite3.Connection, model_name: str, alias: str) -> str | None:
    """Return the version of the registered model `model_name` that has `alias`, or None."""
    query = "SELECT version FROM registered_model_aliases WHERE name = ? AND alias = ?"
    rows = database.execute(query, [model_name, alias]).fetchall()
    return str(rows[0][0]) if rows else None


def read_schema_revision(database: sqlite3.Connection) -> str | None:
    """Return the Alembic revision, or None if the database has no schema yet."""
    if not database.execute("SELECT name FROM sqlite_master WHERE name = 'alembic_version'").fetchall():
        return None
    rows = database.execute("SELECT version_num FROM alembic_version").fetchall()
    return str(rows[0][0]) if rows else None


def replace_artifact_root(database: sqlite3.Connection, old_uri: str, new_uri: str) -> None:
    """Move every artifact URI at or below `old_uri` to `new_uri`, in one transaction. No file is moved."""
    with database:
        for table, columns in _ARTIFACT_URI_COLUMNS.items():
            for column in columns:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column} || '/', :old || '/') = 1",
                    {"old": old_uri, "new": new_uri},
                )
