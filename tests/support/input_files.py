"""Writes input files, and loads them into the table `source_rows`."""

import bz2
import gzip
import io
import lzma
import tarfile
import zipfile
from compression import zstd
from zoneinfo import ZoneInfo

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from nightshelf.readers import file_loading
from nightshelf.readers.columns import ColumnRequest
from nightshelf.schemas.settings import DEFAULT_COLUMNS

ROWS = [("ann", "007"), ("bob", "8")]
ROLES_WITH_TYPE = ("user", "item", "type")
CSV = b"user_id,item_id\nann,007\nbob,8\n"
JSON_LINES = b'{"user_id": "ann", "item_id": "007"}\n{"user_id": "bob", "item_id": 8}\n'


def read_rows(path, roles=("user", "item"), encoding=None, separator=None, **configured_columns):
    """Return the sorted values of `roles` from every data file at `path`. Other keywords map roles to columns."""
    request = ColumnRequest(
        DEFAULT_COLUMNS, configured_columns, ("user", "item"), "--{}-column", encoding, separator
    )
    columns = ", ".join(f'trim_text("{role}")' for role in roles)
    rows = []
    with file_loading.open_database(ZoneInfo("UTC")) as db:
        for file in file_loading.list_data_files(str(path)):
            file_loading.load_file(db, file, request)
            rows += db.execute(f"SELECT {columns} FROM source_rows").fetchall()
    return sorted(rows, key=repr)


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def create_parquet(columns):
    output = io.BytesIO()
    pq.write_table(pa.table(columns), output)
    return output.getvalue()


def create_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    output = io.BytesIO()
    workbook.save(output)
    return output.getvalue()


def create_zip(members):
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return output.getvalue()


def create_tar(members):
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w") as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return output.getvalue()


CONTENT_BY_FORMAT = {
    "csv": CSV,
    "jsonl": JSON_LINES,
    "parquet": create_parquet({"user_id": ["ann", "bob"], "item_id": ["007", "8"]}),
    "xlsx": create_workbook([("user_id", "item_id"), *ROWS]),
}
CONTAINERS = {
    "gzip": gzip.compress,
    "concatenated gzip": lambda content: gzip.compress(content[:9]) + gzip.compress(content[9:]),
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd.compress,
    "lz4": lambda content: pa.compress(content, "lz4", asbytes=True),
    "zip": lambda content: create_zip({"export/events": content}),
    "tar.gz": lambda content: gzip.compress(create_tar({"./events": content})),
}
