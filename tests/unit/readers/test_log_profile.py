import gzip

import pandas as pd
import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import HEADER, SAMPLE_EVENTS, SAMPLE_LOG, ingest_path
from tests.support.input_files import (
    write_file,
)


def test_profile_log_accepts_files_that_differ_in_format_and_column_order(tmp_path):
    (tmp_path / "1.csv").write_text("timestamp;item_id;user_id\n2011-04-03 10:00;007;zoë\n")
    (tmp_path / "2.jsonl").write_text('{"user_id": "bob", "item_id": 7, "timestamp": "2011-04-25"}')
    assert ingest_path(tmp_path).events == SAMPLE_EVENTS


@pytest.mark.parametrize("pattern", ["", "*.csv*"])
def test_profile_log_skips_empty_and_auxiliary_files(tmp_path, pattern):
    write_file(tmp_path / "1.csv.gz", gzip.compress(SAMPLE_LOG.encode()))
    write_file(tmp_path / "2.csv", f"{HEADER}\n")
    write_file(tmp_path / "3.csv", '""\n')
    pd.DataFrame().to_parquet(tmp_path / "4.parquet")
    write_file(tmp_path / "_temporary/partial.csv", SAMPLE_LOG)
    write_file(tmp_path / "_SUCCESS", "")
    write_file(tmp_path / ".DS_Store", b"\0\xff")
    assert ingest_path(tmp_path / pattern).events == SAMPLE_EVENTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("log.csv", "", "has no rows"),
        ("log.csv", f"{HEADER}\n", "has no rows"),
        ("log.csv.gz", gzip.compress((SAMPLE_LOG * 99).encode())[:-30], "Truncated"),
        ("log.parquet", "text", "Parquet"),
        ("log.xls", "", "not CSV, TSV, Parquet, JSON Lines or xlsx"),
        ("log.jsonl", '{"user_id": 1, "item_id": [1, 2]}', "a list or an object"),
        ("log.csv", "user_id,item_id\na,x\nitem_id,user_id\ny,b\n", "a second header"),
        ("log.xlsx", "PK", "as a workbook"),
        ("log.json", '[{"user_id": 1,\n"item_id": 2}]', "each line must be one object"),
        ("log.csv", f"{HEADER}\na,{'x' * 10_001},1\n", "an id of over 10,000 characters"),
        ("log.csv", f"{HEADER}\n" + "a," * 1_100_000, "a line over 2 MB"),
        (
            "log.csv",
            "CustomerID,SKU,Date\n1,2,3\n",
            "--user-column CustomerID --item-column SKU --time-column Date",
        ),
        ("log.csv", "customer,item_id\n1,2\n", "no column 'user_id'.*'customer'.*--user-column"),
        ("log.csv", f"{HEADER}\na,x,soon\n", "unreadable_time, such as 'soon'"),
        ("log.csv", f'{HEADER}\na,"x,1\nb,y,2\n', "line 2 there is a quote"),
        ("log.csv", f'{SAMPLE_LOG}a,"12 inch pie,1\nb,"y",2\n', "line 4 there is a quote"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_profile_log_rejects_an_invalid_file_with_its_name_and_the_cause(log, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        log.ingest_content(content, name)
