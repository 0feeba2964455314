import gzip
import lzma
from compression import zstd

import pytest

from nightshelf.schemas.errors import InputError
from tests.support.input_files import (
    CONTAINERS,
    CONTENT_BY_FORMAT,
    CSV,
    JSON_LINES,
    ROLES_WITH_TYPE,
    ROWS,
    create_tar,
    create_zip,
    read_rows,
    write_file,
)


@pytest.mark.parametrize("container", CONTAINERS)
def test_load_file_detects_compression_without_a_suffix(tmp_path, container):
    assert read_rows(write_file(tmp_path / "part-0", CONTAINERS[container](JSON_LINES))) == ROWS


@pytest.mark.parametrize("name", ["log.csv.gz", "log.json", "log.parquet", "log.xls"])
@pytest.mark.parametrize("file_format", CONTENT_BY_FORMAT)
def test_load_file_ignores_a_wrong_suffix(tmp_path, file_format, name):
    assert read_rows(write_file(tmp_path / name, CONTENT_BY_FORMAT[file_format])) == ROWS


@pytest.mark.parametrize("file_format", ["parquet", "xlsx"])
def test_load_file_unpacks_binary_formats(tmp_path, file_format):
    assert read_rows(write_file(tmp_path / "log.zip", create_zip({"log": CONTENT_BY_FORMAT[file_format]}))) == ROWS


@pytest.mark.parametrize("user", ["PAR1", "BZh9", "MZ", "ID3", "ORC", "{A-1}"])
def test_load_file_reads_text_that_starts_like_a_signature(tmp_path, user):
    assert read_rows(write_file(tmp_path / "log", f"{user},7\n"), user=1, item=2) == [(user, "7")]


@pytest.mark.parametrize("create_archive", [create_zip, create_tar])
def test_load_file_reads_every_data_member_of_an_archive(tmp_path, create_archive):
    members = {
        "README.txt": b"Our orders.\n",
        "event_type=view/1.csv": CSV,
        "event_type=view/empty.csv": b"",
        "event_type=cart/2.gz": gzip.compress(b"item_id;user_id\n9;cy\n"),
        "event_type=buy/3.jsonl": b'{"user_id": "di", "item_id": 1}',
        "__MACOSX/event_type=view/._1.csv": b"\0\5\x16\7",
        ".DS_Store": b"\0\0\0\1Bud1",
    }
    rows = read_rows(write_file(tmp_path / "log", create_archive(members)), ROLES_WITH_TYPE)
    assert rows == [("ann", "007", "view"), ("bob", "8", "view"), ("cy", "9", "cart"), ("di", "1", "buy")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (create_zip({"a.csv": CSV, "films.csv": b"item_id,title\n1,Up\n"}), "films.csv has no column 'user_id'"),
        (
            create_zip({"a.csv": CSV, "b.csv": b"user_id,item_id,timestamp\na,b,1\n"}),
            "b.csv does not have the same",
        ),
        (create_zip({"t/_delta_log/0.json": b"{}"}), "holds a Delta"),
        (create_zip({"a.csv": CSV})[:-30], "Can't read"),
        (lzma.compress(CSV)[:-20], "Can't read"),
        (zstd.compress(CSV)[:-5], "Can't read"),
        (b"Obj\x01\x04\x14avro.codec\0", "is not CSV, TSV, Parquet"),
        (gzip.compress(gzip.compress(gzip.compress(gzip.compress(gzip.compress(CSV))))), "nested levels"),
    ],
    ids=[
        "other table",
        "other roles",
        "delta",
        "truncated zip",
        "truncated xz",
        "truncated zstd",
        "avro",
        "nesting",
    ],
)
def test_load_file_rejects_an_invalid_archive_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read_rows(write_file(tmp_path / "log", content))


@pytest.mark.parametrize("is_zipped", [False, True])
def test_load_file_rejects_a_decompression_bomb(tmp_path, is_zipped):
    bomb = zstd.compress(b"a,b\n" * (1 << 20)) * 2_500  # 10 GB
    with pytest.raises(InputError, match="200 times its size"):
        read_rows(write_file(tmp_path / "log", create_zip({"log": bomb}) if is_zipped else bomb))
