import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import Event
from tests.support.input_files import CONTAINERS, CSV, ROWS, read_rows, write_file


@pytest.mark.parametrize("separator", ["::", " ", "   ", "\x01"])
@pytest.mark.parametrize("has_header", [False, True])
def test_load_file_detects_rarer_separators(tmp_path, separator, has_header):
    rows = [("user_id", "item_id"), *ROWS] if has_header else ROWS
    log = write_file(tmp_path / "log.dat", "".join(separator.join(row) + "\n" for row in rows))
    assert read_rows(log, **({} if has_header else {"user": 1, "item": 2})) == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a::1,b::2\n", [("a::1", "b::2")]),
        ("Ann Lee,Top Hat\nBob Ray,Red Mug\n", [("Ann Lee", "Top Hat"), ("Bob Ray", "Red Mug")]),
        ("1::Up, Up::A|B\n2::Heat::C\n", [("1", "Up, Up"), ("2", "Heat")]),
        ('1 "Top  Hat" 5\n2  5\n3 Mug 5\n', [("1", "Top  Hat"), ("2", None), ("3", "Mug")]),
    ],
)
def test_load_file_distinguishes_separators_from_the_same_characters_in_cells(tmp_path, content, expected):
    assert read_rows(write_file(tmp_path / "log", content), user=1, item=2) == expected


@pytest.mark.parametrize(("setting", "separator"), [("\\t", "\t"), ("~", "~"), ("|~|", "|~|"), ("¦", "¦")])
def test_load_file_uses_the_separator_setting(tmp_path, setting, separator):
    log = write_file(tmp_path / "log", f"a,b,c{separator}x;y\n")
    assert read_rows(log, separator=setting, user=1, item=2) == [("a,b,c", "x;y")]


@settings(max_examples=15)
@given(
    st.sampled_from([",", ";", "\t", "|", "::", " "]), st.sampled_from(list(CONTAINERS)), st.permutations([0, 1])
)
def test_load_file_reads_any_separator_in_any_container(tmp_path_factory, separator, container, order):
    lines = [separator.join(row[index] for index in order) for row in [("user_id", "item_id"), *ROWS]]
    content = CONTAINERS[container]("\r\n".join(lines).encode())
    assert read_rows(write_file(tmp_path_factory.mktemp("log") / "log", content)) == ROWS


def test_load_file_rejects_too_many_columns_in_a_later_row(tmp_path):
    with pytest.raises(InputError, match="the limit is 10,000"):
        read_rows(write_file(tmp_path / "log", CSV + b"a,b\n" * 100 + b"x," * 10_001))


@pytest.mark.parametrize("row", ["a\tb\t{}", 'a,b,"{}"'])
def test_load_file_does_not_count_commas_in_a_cell_as_columns(tmp_path, row):
    log = write_file(tmp_path / "log", (row.format("note") + "\n") * 3 + row.format("x," * 10_001))
    assert read_rows(log, user=1, item=2) == [("a", "b")] * 4


def test_detect_layout_expects_no_header_for_numbered_columns(log):
    content = 'Ratings;;\r\n"1";"034";"x"\r\n"2";"a;b";"y"'
    assert log.ingest_content(content, user_column="1", item_column="2").events == [
        Event("1", "034"),
        Event("2", "a;b"),
    ]
