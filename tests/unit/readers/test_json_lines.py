import gzip

import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import Event, create_utc_time
from tests.support.input_files import (
    read_rows,
    write_file,
)


def test_load_file_lists_nested_columns_when_one_is_missing(tmp_path):
    with pytest.raises(InputError, match=r"'properties\.sku'"):
        read_rows(write_file(tmp_path / "log.jsonl", '{"user_id": 1, "properties": {"sku": 2}}\n'))


def test_load_json_keeps_every_digit_and_drops_a_malformed_line(log):
    lines = [
        '{"timestamp": 1700000000000, "item_id": "007", "user_id": 9007199254740993}',
        "",
        '{"user_id": "NA", "a/b": {"item_id": 1}, "item_id": 7, "timestamp": "2023-04-25"}',
        '{"user_id": null, "item_id": 7}',
        '{"user_id": "trunc',
    ]
    events, profile = log.ingest_content(gzip.compress("\r\n".join(lines).encode("utf-8-sig")), "log.jsonl.gz")
    assert events == [
        Event("9007199254740993", "007", create_utc_time(2023, 11, 14, 22, 13, 20)),
        Event("NA", "7", create_utc_time(2023, 4, 25)),
    ]
    assert profile.summary.dropped == {"malformed": 1, "no_user": 1}
