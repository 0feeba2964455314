import base64
import json
import struct

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake

from nightshelf.schemas.errors import InputError
from tests.support.input_files import CSV, ROWS, read_rows, write_file

EVENTS = pa.table(
    {"user_id": ["ann", "bob", "eve"], "item_id": ["007", "8", "9"], "event_type": ["add to cart", "view", "view"]}
)


def write_table_with_deleted_user(directory, **options):
    write_deltalake(directory, EVENTS, **options)
    DeltaTable(directory).delete("user_id = 'eve'")
    return directory


@pytest.mark.parametrize(
    "pattern", ["lake/events", "lake/events/*.parquet", "lake/events/*", "lake", "**/*.parquet"]
)
def test_delta_table_reads_without_deleted_rows(tmp_path, pattern):
    write_table_with_deleted_user(tmp_path / "lake/events")
    assert read_rows(tmp_path / pattern) == ROWS


@pytest.mark.parametrize("pattern", ["", "*/*.parquet"])
def test_delta_table_reads_its_partition_column(tmp_path, pattern):
    table = write_table_with_deleted_user(tmp_path / "my table", partition_by=["event_type"])
    assert read_rows(table / pattern, ("user", "type")) == [("ann", "add to cart"), ("bob", "view")]


def test_delta_table_reads_beside_other_files(tmp_path):
    write_table_with_deleted_user(tmp_path / "events")
    write_file(tmp_path / "events.csv", CSV)
    assert read_rows(tmp_path) == sorted(ROWS * 2)


def test_delta_table_honors_column_mapping(tmp_path):
    write_table_with_deleted_user(tmp_path, configuration={"delta.columnMapping.mode": "name"})
    assert read_rows(tmp_path) == ROWS


def test_delta_table_honors_a_deletion_vector(tmp_path):
    write_deltalake(tmp_path, EVENTS, configuration={"delta.enableDeletionVectors": "true"})
    log = tmp_path / "_delta_log"
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    added = next(action["add"] for action in actions if "add" in action)
    # Delta's magic number, then a 64-bit Roaring bitmap with one array container that holds row index 2.
    bitmap = struct.pack("<IQI IIHHI H", 1681511377, 1, 0, 12346, 1, 0, 0, 16, 2)
    vector = {
        "storageType": "i",
        "pathOrInlineDv": base64.z85encode(bitmap.ljust(36, b"\0")).decode(),
        "sizeInBytes": len(bitmap),
        "cardinality": 1,
    }
    commit = [{"remove": {"path": added["path"], "dataChange": True}}, {"add": added | {"deletionVector": vector}}]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, commit)))
    assert read_rows(tmp_path) == ROWS


def test_delta_table_reads_struct_fields(tmp_path):
    write_deltalake(tmp_path, pa.table({"User Id": ["ann"], "properties": [{"sku": "007"}]}))
    assert read_rows(tmp_path, item="properties.sku") == [("ann", "007")]


def test_delta_table_rejects_a_path_to_some_of_its_files(tmp_path):
    write_table_with_deleted_user(tmp_path, partition_by=["event_type"])
    with pytest.raises(InputError, match="only a part of a Delta table"):
        read_rows(tmp_path / "event_type=view")


@pytest.mark.parametrize("pattern", ["_delta_log/*0.json", "*.parquet"])
def test_delta_table_rejects_damaged_files(tmp_path, pattern):
    write_table_with_deleted_user(tmp_path)
    for file in tmp_path.glob(pattern):
        file.write_text("{damaged")
    with pytest.raises(InputError, match="Can't read"):
        read_rows(tmp_path)


@pytest.mark.parametrize("pattern", ["", "data/*.parquet"])
@pytest.mark.parametrize(
    ("marker", "name"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/hoodie.properties", "Hudi")]
)
def test_list_data_files_rejects_other_table_formats(tmp_path, marker, name, pattern):
    write_file(tmp_path / marker, "{}")
    (tmp_path / "data").mkdir()
    pq.write_table(EVENTS, tmp_path / "data/1.parquet")
    with pytest.raises(InputError, match=name):
        read_rows(tmp_path / pattern)
