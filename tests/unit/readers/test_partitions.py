import pandas as pd
import pytest

from tests.support.event_logs import Event, create_utc_time, ingest_path
from tests.support.input_files import CONTENT_BY_FORMAT, ROLES_WITH_TYPE, ROWS, read_rows, write_file


@pytest.mark.parametrize("file_format", CONTENT_BY_FORMAT)
def test_load_file_reads_a_partition_directory_as_a_column(tmp_path, file_format):
    write_file(tmp_path / "event_type=old/event_type=add%20to%20cart/part-0", CONTENT_BY_FORMAT[file_format])
    assert read_rows(tmp_path, ROLES_WITH_TYPE) == [(*row, "add to cart") for row in ROWS]


def test_load_file_prefers_its_own_column_to_a_directory(tmp_path):
    log = write_file(
        tmp_path / "user_id=1/event_type=x/log.csv", "Orders\nUser ID,item_id,Event Type\nann,7,view\n"
    )
    assert read_rows(log, ROLES_WITH_TYPE) == [("ann", "7", "view")]


def test_load_file_takes_an_id_from_a_partition(tmp_path):
    write_file(tmp_path / "item_id=7/part.csv", "user_id\nann\n")
    write_file(tmp_path / "item_id=__HIVE_DEFAULT_PARTITION__/part.csv", "user_id\nbob\n")
    assert read_rows(tmp_path) == [("ann", "7"), ("bob", None)]


def test_load_file_numbers_partitions_after_its_own_columns(tmp_path):
    log = write_file(tmp_path / "env=prod/export/kind=view/part-0", "ann,7\n")
    assert read_rows(log, ROLES_WITH_TYPE, user=1, item=2, type=3) == [("ann", "7", "view")]


def test_load_file_reads_a_partitioned_dataset_from_pandas(tmp_path):
    frame = pd.DataFrame(
        {"user_id": ["a", "b"], "item_id": pd.Categorical(["x", "y"]), "day": ["2011-04-03", "2011-04-25"]}
    )
    frame.set_index("user_id").to_parquet(tmp_path, partition_cols=["day"])
    (tmp_path / "_common_metadata").write_bytes(b"PAR1")
    assert ingest_path(tmp_path, time_column="day").events == [
        Event("a", "x", create_utc_time(2011, 4, 3)),
        Event("b", "y", create_utc_time(2011, 4, 25)),
    ]
