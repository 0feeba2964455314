"""Erases a user from a workspace's tables, and stores the list of users whom later runs must exclude."""

import hashlib
import re
from collections.abc import Collection, Iterable

import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from nightshelf.schemas.conventions import list_id_spellings
from nightshelf.schemas.published import RELEASE_TABLES
from nightshelf.storage.location import Location
from nightshelf.storage.pointers import list_dereferenced_pointers
from nightshelf.storage.runs import LOG_TABLES, RunDirectory
from nightshelf.storage.workspace import Workspace

_USER_COLUMNS = {table.user_column for table in (*LOG_TABLES, *RELEASE_TABLES)}
_RAW_LINE_COLUMN = "line"  # of a rejected row that couldn't be split into cells


class ForgottenUsers(BaseModel, frozen=True):
    """The list holds no ids: each entry is the SHA-256 of the salt followed by the id."""

    salt: str = ""
    digests: tuple[str, ...] = ()

    def compute_digest(self, user_id: str) -> str:
        return hashlib.sha256((self.salt + user_id).encode()).hexdigest()


def read_forgotten_users(workspace: Workspace) -> ForgottenUsers:
    return ForgottenUsers.model_validate(workspace.forgotten_users_file.read_json_or_none() or {})


def add_forgotten_user(workspace: Workspace, user_id: str) -> None:
    with workspace.lock():
        stored = read_forgotten_users(workspace)
        salt = stored.salt or workspace.id
        digests = {*stored.digests, ForgottenUsers(salt=salt).compute_digest(user_id)}
        updated = ForgottenUsers(salt=salt, digests=tuple(sorted(digests)))
        workspace.forgotten_users_file.write_json(updated.model_dump())


def erase_user_rows(workspace: Workspace, user_id: str) -> int:
    """Remove a user's rows from every stored table, and return their number.

    Working tables are deleted whole, because they hold indices and can be rebuilt.
    """
    spellings = list_id_spellings(user_id)
    row_count = 0
    for run in workspace.list_runs():
        with workspace.lock_run(run.date):
            run.delete_working_files()
            run.directory.delete_staged_files()
            log_directories = map(run.get_table_directory, LOG_TABLES)
            row_count += _erase_from_locations([run.releases_directory, *log_directories], spellings)
    for experiment in map(RunDirectory, workspace.experiments_directory.list_children()):
        experiment.results_directory.delete()
        experiment.tables_directory.delete()
        row_count += _erase_from_locations([experiment.experiment_events_file], spellings)
    return row_count + _erase_from_locations(list_dereferenced_pointers(workspace), spellings)


def _erase_from_locations(locations: Iterable[Location], spellings: Collection[str]) -> int:
    files = (file for location in locations for file in location.list_files() if file.name.endswith(".parquet"))
    return sum(_erase_from_file(file, spellings) for file in files)


def _erase_from_file(file: Location, spellings: Collection[str]) -> int:
    with file.open() as source:
        parquet_file = pq.ParquetFile(source)
        column_names = parquet_file.schema_arrow.names
        user_column = next((name for name in column_names if name in _USER_COLUMNS), None)
        if user_column is None:
            return 0
        key_columns = [user_column]
        is_match = pc.field(user_column).isin(list(spellings))
        if _RAW_LINE_COLUMN in column_names:
            key_columns.append(_RAW_LINE_COLUMN)
            token_pattern = rf"(^|[^\pL\pN_.-])({'|'.join(map(re.escape, spellings))})([^\pL\pN_.-]|$)"
            is_match |= pc.match_substring_regex(pc.field(_RAW_LINE_COLUMN), token_pattern)
        row_count = parquet_file.read(key_columns).filter(is_match).num_rows
        if row_count:
            # The row groups stay as they are, because lookups rely on their statistics.
            with file.create() as target, pq.ParquetWriter(target, parquet_file.schema_arrow) as writer:
                for index in range(parquet_file.num_row_groups):
                    writer.write_table(parquet_file.read_row_group(index).filter(is_match.is_null() | ~is_match))
    return row_count
