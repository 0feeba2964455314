"""Delta, Iceberg and Hudi tables, whose directories also hold deleted rows. Only Delta is read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING
from urllib.parse import unquote

import duckdb
import pyarrow as pa

from nightshelf.readers.arrow_files import load_arrow
from nightshelf.readers.columns import ColumnRequest, ColumnSelection, FieldPath
from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location

if TYPE_CHECKING:
    from deltalake import DeltaTable

_DELTA_LOG = "_delta_log"
_TABLE_FILE_SUFFIXES = (".parquet", ".orc", ".avro", ".metadata.json")


def group_delta_tables(files: Sequence[Location], root: Location) -> list[Location]:
    """Replace the files of each Delta table by its directory, and leave other files unchanged.

    Args:
        files: All the files that `root` matches.
        root: The configured path, which may be a glob.

    Raises:
        InputError: `files` include only part of a Delta table, or belong to an Iceberg or Hudi table.
    """
    tables_with_log = {
        file.path.partition(f"/{_DELTA_LOG}/")[0] for file in files if f"/{_DELTA_LOG}/" in file.path
    }
    directories = {
        directory for file in files if file.path.endswith(_TABLE_FILE_SUFFIXES) for directory in _list_parents(file)
    }
    # On S3 each probe is a request, so a table's many partition directories are skipped.
    unchecked_directories = (
        path for path in sorted(directories - tables_with_log) if not _is_s3_partition(path, root)
    )
    tables = tables_with_log | {path for path in unchecked_directories if _is_delta_table(Location(path))}
    for table in sorted(tables):
        if not f"{table}/".startswith(f"{root.path}/"):
            _require_all_current_files(Location(table), files, root)
    paths = (next((parent for parent in _list_parents(file) if parent in tables), file.path) for file in files)
    return [Location(path) for path in dict.fromkeys(paths)]


def load_delta_table(db: duckdb.DuckDBPyConnection, directory: Location, request: ColumnRequest) -> ColumnSelection:
    """Insert the current version into `source_rows`. `scan` applies deletion vectors and column mapping."""
    with _open_table(directory) as table:

        def read_batches(paths: Sequence[FieldPath]) -> pa.RecordBatchReader:
            return pa.RecordBatchReader.from_stream(table.scan(list(dict.fromkeys(path[0] for path in paths))))

        return load_arrow(db, pa.schema(table.schema().to_arrow()), read_batches, directory, request)


def _list_parents(file: Location) -> list[str]:
    """Return the directories above `file`, outermost first, from the bucket or the top-level directory."""
    parts = file.path.split("/")
    return ["/".join(parts[:end]) for end in range(3 if file.on_s3 else 2, len(parts))]


def _is_s3_partition(path: str, root: Location) -> bool:
    return root.on_s3 and "=" in path.rpartition("/")[2] and not root.path.startswith(path)


def _is_delta_table(directory: Location) -> bool:
    """Return whether `directory` is a Delta table. Raise `InputError` for an Iceberg or Hudi table."""
    try:
        if (directory / _DELTA_LOG).exists():
            return True
        if (directory / ".hoodie").exists():
            table_format = "a Hudi"
        elif any(file.name.endswith(".metadata.json") for file in (directory / "metadata").list_children()):
            table_format = "an Iceberg"
        else:
            return False
    except OSError:  # the credentials need not reach the directories above the data
        return False
    raise InputError(
        f"{directory} is {table_format} table, whose files also hold deleted and outdated rows. "
        "Export its current snapshot as Parquet, or as a Delta table."
    )


def _require_all_current_files(directory: Location, files: Sequence[Location], root: Location) -> None:
    selected = {file.path for file in files}
    with _open_table(directory) as table:
        relative_paths = pa.table(table.get_add_actions())["path"].to_pylist()
    if not all(f"{directory}/{unquote(str(path))}" in selected for path in relative_paths):
        raise InputError(f"{root} is only a part of a Delta table. Name the table's directory, {directory}.")


@contextmanager
def _open_table(directory: Location) -> Iterator[DeltaTable]:
    from deltalake import DeltaTable
    from deltalake.exceptions import DeltaError

    try:
        yield DeltaTable(directory.path, storage_options=_get_s3_options(directory) if directory.on_s3 else None)
    except DeltaError as error:
        raise InputError(f"Can't read the Delta table {directory}: {str(error).splitlines()[0]}") from None


def _get_s3_options(directory: Location) -> dict[str, str]:
    """Translate boto3's configuration for deltalake's own S3 client, which reads the proxy variables itself."""
    from nightshelf.storage import s3_connection

    bucket = s3_connection.parse_url(directory.path)["Bucket"]
    credentials = s3_connection.get_credentials(directory.path)
    connection = s3_connection.get_connection_options(bucket)
    options = {
        "aws_access_key_id": credentials.access_key,
        "aws_secret_access_key": credentials.secret_key,
        "aws_session_token": credentials.token,
        "aws_region": connection["region"],
        "certificate_path": connection.get("tls_ca_file_path"),
    }
    if endpoint := connection.get("endpoint_override"):
        if connection["force_virtual_addressing"]:  # deltalake then expects the bucket in the host name
            endpoint = endpoint.replace("//", f"//{bucket}.", 1)
            options["aws_virtual_hosted_style_request"] = "true"
        options["aws_endpoint_url"] = endpoint
        options["aws_allow_http"] = str(endpoint.startswith("http://")).lower()
    return {key: value for key, value in options.items() if value}
