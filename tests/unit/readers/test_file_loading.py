import json

import pyarrow as pa
import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import SAMPLE_EVENTS, SAMPLE_LOG
from tests.support.input_files import (
    CONTENT_BY_FORMAT,
    ROWS,
    create_parquet,
    create_workbook,
    read_rows,
    write_file,
)


@pytest.mark.parametrize("is_parquet", [False, True])
@pytest.mark.parametrize(("literal", "expected"), [({}, "007"), ({"properties.sku": "literal"}, "literal")])
def test_load_file_follows_dotted_paths(tmp_path, is_parquet, literal, expected):
    rows = [
        {"context": {"a/b": {"id": "ann"}}, "properties": {"tags": [1], "sku": "007"}} | literal,
        {"context": {"a/b": {"id": "bob"}}, "properties": None},
    ]
    content = create_parquet(pa.Table.from_pylist(rows)) if is_parquet else "\n".join(map(json.dumps, rows))
    log = write_file(tmp_path / "log", content)
    assert read_rows(log, user="context.a/b.id", item="properties.sku") == [("ann", expected), ("bob", None)]


@pytest.mark.parametrize("file_format", CONTENT_BY_FORMAT)
def test_load_file_rejects_too_many_columns(tmp_path, file_format):
    names = ["user_id", "item_id", *(f"c{index}" for index in range(9_999))]
    factories = {
        "csv": lambda: ",".join(names) + "\n" + ",".join(["1"] * len(names)),
        "jsonl": lambda: json.dumps(dict.fromkeys(names, 1)),
        "parquet": lambda: create_parquet(dict.fromkeys(names, pa.array([1]))),
        "xlsx": lambda: create_workbook([names, [1, 2]]),
    }
    with pytest.raises(InputError, match="10,001 columns, and the limit is 10,000"):
        read_rows(write_file(tmp_path / "log", factories[file_format]()))


@pytest.mark.parametrize(
    "content",
    [
        "user_id,item_id\nann\0\0\0,007\0\nbob,\x008\n\0\0\0\0",
        "user_id,item_id\n" + "\n".join(",".join(cell.ljust(40, "\0") for cell in row) for row in ROWS),
        '{"user_id": "ann\\u0000", "item_id": "007 \\u0000"}\n{"user_id": "bob", "item_id": 8}',
        create_parquet({"user_id": ["ann\0", "bob"], "item_id": pa.array([b"007\0", b"8\0\0\0"], pa.binary(4))}),
    ],
    ids=["csv", "fixed width", "jsonl", "parquet"],
)
def test_trim_text_removes_nul_padding(tmp_path, content):
    assert read_rows(write_file(tmp_path / "log", content)) == ROWS


@pytest.mark.parametrize("name", ["_log.csv", "log [1].csv", "it's 100%.txt"])
def test_list_data_files_takes_an_existing_file_name_literally(log, name):
    assert log.ingest_content(SAMPLE_LOG, name).events == SAMPLE_EVENTS
