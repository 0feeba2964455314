import pandas as pd
import pyarrow as pa
import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import Event, create_utc_time, ingest_path
from tests.support.input_files import create_parquet, read_rows, write_file


def test_load_file_reads_a_struct_field_whose_name_has_a_dot(tmp_path):
    log = write_file(tmp_path / "log", create_parquet({"user_id": ["ann"], "traits": [{"item.id": 7, "size": 1}]}))
    assert read_rows(log, item="traits.item.id") == [("ann", "7")]


def test_load_parquet_reads_float_ids_and_nanosecond_times(log):
    times = pa.array([1_700_000_000_000_000_001] * 2, pa.timestamp("ns"))
    content = create_parquet({"user_id": [17850.0, float("nan")], "item_id": [7, 8], "timestamp": times})
    events, profile = log.ingest_content(content, "log.parquet")
    assert events == [Event("17850", "7", create_utc_time(2023, 11, 14, 22, 13, 20))]
    assert profile.summary.dropped == {"no_user": 1}


def test_load_parquet_reads_decimal_and_binary_ids_as_text(log):
    content = create_parquet({"user_id": pa.array([17850], pa.decimal128(38, 9)), "item_id": ["O'Neil é".encode()]})
    assert log.ingest_content(content, "log.parquet").events == [Event("17850", "O'Neil é")]


@pytest.mark.parametrize("column", [{"item_id": [[1, 2]]}, {"timestamp": pd.period_range("2011-04-03", periods=1)}])
def test_load_parquet_rejects_an_unsupported_type(tmp_path, column):
    pd.DataFrame({"user_id": [1], "item_id": [1]} | column).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(InputError, match="must hold plain text"):
        ingest_path(tmp_path)


def test_load_parquet_honors_the_time_zone_of_a_column(log):
    time = create_utc_time(2011, 4, 3, 10)
    times = pa.array([time, None], pa.timestamp("ms", "America/New_York"))
    content = create_parquet({"user_id": [1, 2], "item_id": [7, 8], "timestamp": times})
    assert log.ingest_content(content, "log.parquet", time_zone="Asia/Tokyo").events == [Event("1", "7", time)]
