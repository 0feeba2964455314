"""`export` and `show`, on a stored workspace. They need no JVM."""

import datetime as dt
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightshelf import api
from nightshelf.schemas.errors import InputError
from tests.compatibility.fixtures import extract_deployment
from tests.compatibility.observations import USERS
from tests.support.commands import invoke_command

ROW_COLUMNS = ["user_id", "rank", "item_id"]


@pytest.fixture(scope="module")
def stored_workspace(tmp_path_factory):
    directory = extract_deployment(tmp_path_factory.mktemp("stored")) / "workspace"
    shutil.rmtree(directory / "mlartifacts")
    return directory


@pytest.fixture(autouse=True)
def _enter_copy(stored_workspace, tmp_path, monkeypatch):
    shutil.copytree(stored_workspace, tmp_path / "workspace", symlinks=True)
    monkeypatch.chdir(tmp_path)


def replace_lists(list_lengths, top_n):
    """Publish lists of these lengths, in row groups of 1,024 users. User `u000007` has `i7`, `i8` and so on."""
    latest = Path("workspace/latest")
    (lists_path,) = latest.glob("top_n/*.parquet")
    (items_path,) = latest.glob("items/*.parquet")
    items = pd.DataFrame({"item_id": [f"i{index}" for index in range(top_n)]})
    items.assign(title="Title of " + items["item_id"], users=1, lists=1).to_parquet(items_path)
    manifest = json.loads((latest / "run.json").read_text())
    manifest["lists"]["top_n"] = top_n
    (latest / "run.json").write_text(json.dumps(manifest))

    template = pq.read_table(lists_path)
    with pq.ParquetWriter(lists_path, template.schema) as writer:
        for start in range(0, len(list_lengths), 1024):
            lengths = list_lengths[start : start + 1024]
            users = np.repeat(np.arange(len(lengths)), lengths)
            ranks = np.concatenate([np.arange(length) for length in lengths])
            columns = {
                "user_id": pa.array([f"u{start + user:06}" for user in range(len(lengths))]).take(users),
                "item_id": pa.array(items["item_id"], pa.string()).take((start + users + ranks) % top_n),
                "rank": pa.array(ranks + 1, pa.int32()),
            }
            constants = {name: pa.repeat(template[name][0], len(users)) for name in template.column_names}
            writer.write_table(pa.table(constants | columns))


def read_published_rows():
    return api.read().table("top_n").select(ROW_COLUMNS).to_pylist()


@pytest.mark.parametrize(
    ("file_name", "read_file"),
    [
        ("lists.parquet", pd.read_parquet),
        ("LISTS.PARQUET", pd.read_parquet),
        ("lists.tsv", lambda path: pd.read_csv(path, sep="\t", dtype={"user_id": str})),
        ("lists.csv.zst", lambda path: pd.read_csv(pa.input_stream(path, "zstd"), dtype={"user_id": str})),
        ("lists.JSONL.GZ", lambda path: pd.read_json(path, lines=True, dtype=False, compression="gzip")),
        ("lists.2011-05-31", lambda path: pd.read_csv(path, dtype={"user_id": str})),
    ],
)
def test_export_writes_the_format_of_the_file_extension(file_name, read_file):
    invoke_command("export", "--output", file_name)
    assert read_file(file_name)[ROW_COLUMNS].to_dict("records") == read_published_rows()


def test_export_format_flag_overrides_the_file_extension():
    invoke_command("export", "--output", "lists.csv", "--format", "parquet")
    assert pq.read_table("lists.csv").schema.field("as_of_date").type == pa.date32()


@pytest.mark.parametrize("file_name", ["a.xlsx", "a.avro", "a.csv.zip", "a.csv.bz2", "a.tar.gz", "a.parquet.gz"])
def test_export_refuses_a_format_that_it_cannot_write(file_name):
    with pytest.raises(InputError, match="--output"):
        invoke_command("export", "--output", file_name)
    assert not Path(file_name).exists()


def test_export_per_user_keeps_lists_whole_across_batches():
    lengths = np.random.default_rng(0).integers(1, 150, 1500)
    replace_lists(lengths, top_n=150)
    expected = [[f"i{(user + rank) % 150}" for rank in range(length)] for user, length in enumerate(lengths)]

    invoke_command("export", "--per", "user", "--output", "lists.csv")
    wide = pd.read_csv("lists.csv", dtype=str).filter(like="item_").to_numpy()
    assert [[item for item in row if isinstance(item, str)] for row in wide] == expected

    invoke_command("export", "--per", "user", "--output", "lists.parquet")
    nested = pq.read_table("lists.parquet")
    assert [[item["item_id"] for item in items] for items in nested["items"].to_pylist()] == expected
    assert nested["as_of_date"][0].as_py() == dt.date(2011, 5, 31)


def test_export_of_no_lists_writes_the_header():
    replace_lists([], top_n=2)
    assert (
        invoke_command("export", "--per", "user")
        == '"user_id","as_of_date","item_1","title_1","item_2","title_2"\n'
    )


@pytest.mark.long
@pytest.mark.parametrize("file_name", ["lists.csv", "lists.jsonl"])
def test_export_per_user_memory_does_not_grow_with_users(file_name):
    script = """
import re, sys
from pathlib import Path
from nightshelf.cli.app import app
app(sys.argv[1:], standalone_mode=False)
print(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])
"""
    peak_kilobytes = []
    for user_count in (1024, 4096):
        replace_lists([1000] * user_count, top_n=1000)
        arguments = ["export", "--per", "user", "--output", file_name]
        peak_kilobytes.append(int(subprocess.check_output([sys.executable, "-c", script, *arguments])))
        Path(file_name).unlink()
    assert peak_kilobytes[1] < 1.3 * peak_kilobytes[0]


def test_show_takes_an_id_in_the_format_of_the_log():
    assert invoke_command("show", f"{USERS[0]}.0") == invoke_command("show", USERS[0])
