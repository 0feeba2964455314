import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightshelf.readers import csv_files
from nightshelf.schemas.errors import InputError
from tests.support.event_logs import HEADER, SAMPLE_EVENTS, SAMPLE_LOG
from tests.support.input_files import read_rows, write_file


def encode_log(items, encoding):
    return "".join(["user_id,item_id,note\n", *(f"u,{item},\n" for item in items)]).encode(encoding)


@pytest.mark.parametrize("encoding", [None, "utf-8"])
@pytest.mark.parametrize("filler_count", [0, 20_000])
def test_load_file_names_the_line_of_an_invalid_byte(tmp_path, encoding, filler_count):
    content = encode_log(["Mąka", *["tea"] * filler_count], "utf-8") + b"u,caf\xe9,\n"
    with pytest.raises(InputError, match=f"line {filler_count + 3} "):
        read_rows(write_file(tmp_path / "log.csv", content), encoding=encoding)


def test_load_file_rejects_an_invalid_byte_inside_the_only_utf_8_word(tmp_path):
    with pytest.raises(InputError, match="--encoding"):
        read_rows(write_file(tmp_path / "log.csv", "user_id,item_id\nu,Mąka".encode() + b"\xe9\n"))


def test_load_file_ignores_an_invalid_byte_in_an_unread_column(tmp_path):
    log = write_file(tmp_path / "log.csv", encode_log(["Mąka"], "utf-8") + b"u,tea,caf\xe9\n")
    assert read_rows(log) == [("u", "Mąka"), ("u", "tea")]


@pytest.mark.parametrize(
    ("items", "encoding"),
    [
        (["Łyżka"], "cp1250"),
        (["Mąka", "Café"], "cp1250"),
        (["Ręcznik"], "cp1250"),
        (["Čaj", "Dveře"], "cp1250"),
        (["Kőrös", "Tűzhely"], "cp1250"),
        (["Świeca"], "iso8859-2"),
        (["Yoğurt", "Şeftali"], "cp1254"),
    ],
)
def test_load_file_requires_the_setting_for_another_latin_encoding(tmp_path, items, encoding):
    log = write_file(tmp_path / "log.csv", encode_log(items, encoding))
    with pytest.raises(InputError, match="--encoding"):
        read_rows(log)
    assert {item for _, item in read_rows(log, encoding=encoding)} == set(items)


@pytest.mark.parametrize(
    "items",
    [
        ["Crème brûlée", "Gruyère"],
        ["Crème"],
        ["Piña", "Jalapeño", "¿Qué?"],
        ["Caffè", "Città", "Tiramisù", "Però"],
        ["Smørrebrød", "Æble"],
        ["Müller", "39ß70"],
        ["NESCAFÉ®", "£5 voucher", "2 m³", "Ann’s"],
    ],
)
def test_load_file_reads_windows_1252_without_a_setting(tmp_path, items):
    log = write_file(tmp_path / "log.csv", encode_log(items, "cp1252"))
    assert {item for _, item in read_rows(log)} == set(items)


@settings(max_examples=20)
@given(
    st.sampled_from(
        [("Mąka", "utf-8"), ("é", "utf-8"), ("Ləman", "utf-8"), ("茶", "utf-8-sig"), ("Café", "cp1252")]
    ),
    st.binary(min_size=1, max_size=4).map(lambda content: bytes(byte | 0x80 for byte in content)),
)
def test_load_file_decodes_a_row_independently_of_later_rows(tmp_path_factory, example, appended):
    item, encoding = example
    log = write_file(tmp_path_factory.mktemp("log") / "log.csv", encode_log([item], encoding) + b"v,x," + appended)
    try:
        rows = read_rows(log)
    except InputError:
        return
    assert ("u", item) in rows


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
def test_load_file_detects_common_encodings(log, encoding):
    assert log.ingest_content(SAMPLE_LOG.encode(encoding)).events == SAMPLE_EVENTS


@pytest.mark.parametrize(("user_id", "encoding"), [("Иван", "cp1251"), ("山田太郎", "shift_jis")])
def test_load_file_requires_the_setting_for_a_non_latin_encoding(log, user_id, encoding):
    content = SAMPLE_LOG.replace("zoë", user_id).encode(encoding)
    with pytest.raises(InputError, match="--encoding"):
        log.ingest_content(content)
    assert log.ingest_content(content, encoding=encoding).events[1].user_id == user_id


def test_load_file_reads_utf_8_after_an_ascii_sample(log, monkeypatch):
    monkeypatch.setattr(csv_files, "_SAMPLE_BYTES", len(HEADER) + 1)
    assert log.ingest_content(SAMPLE_LOG).events == SAMPLE_EVENTS
