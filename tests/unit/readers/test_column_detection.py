import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nightshelf.readers.column_detection import detect_columns
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings

DAYS = ["2023-05-01 09:00:00", "2023-05-02 09:00:00", "2023-05-17 09:00:00"]
USERS = ["u1", "u2", "u1"]
ITEMS = ["70", "71", "71"]
EMPTY = ["", "", ""]
SECONDS = [1682931600, 1683018000, 1684314000]


def write_columns(path, columns, separator=","):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(separator.join(map(str, row)) + "\n" for row in rows))
    return path


def detect_path_columns(path, **settings):
    return detect_columns(Settings(events=str(path), **settings))


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        pytest.param(
            {"user_id:token": USERS, "item_id:token": ITEMS, "rating:float": [4, 5, 3], "timestamp:float": SECONDS},
            {"user": "user_id:token", "item": "item_id:token", "time": "timestamp:float"},
            id="typed header",
        ),
        pytest.param(
            {"TX_DT": ["5/1/2023", "5/2/2023", "5/17/2023"], "CUST_NO": USERS, "PRODUCT_CODE": ITEMS},
            {"user": "CUST_NO", "item": "PRODUCT_CODE", "time": "TX_DT"},
            id="abbreviated names",
        ),
        pytest.param(
            {"Email": USERS, "Cancelled at": DAYS, "Paid": DAYS, "Lineitem name": ITEMS, "Lineitem sku": EMPTY},
            {"user": "Email", "item": "Lineitem name", "time": "Paid", "title": "Lineitem name"},
            id="empty sku, and a time known by its values",
        ),
        pytest.param(
            {
                "event_date": [20230501, 20230502, 20230517],
                "event_timestamp": [seconds * 10**6 for seconds in SECONDS],
                "user_id": ["NULL", "", ""],
                "user_pseudo_id": USERS,
                "item_id": ITEMS,
            },
            {"user": "user_pseudo_id", "item": "item_id", "time": "event_timestamp"},
            id="empty user_id",
        ),
        pytest.param(
            {
                "order_id": [1, 2, 3],
                "customer_id": USERS,
                "sku": ITEMS,
                "product_qty": [1, 2, 1],
                "date_created": DAYS,
            },
            {"user": "customer_id", "item": "sku", "time": "date_created", "weight": "product_qty"},
            id="order lines",
        ),
        pytest.param(
            {
                "userId": USERS,
                "venueId": ITEMS,
                "venueCategoryId": ITEMS,
                "utcTimestamp": ["Mon May 01 09:00:00 +0000 2023"] * 3,
            },
            {"user": "userId", "item": "venueId", "time": "utcTimestamp"},
            id="weekday first",
        ),
        pytest.param(
            {
                "Time": ["09:00"] * 3,
                "Date": DAYS,
                "account_id": [5, 5, 5],
                "buyer": USERS,
                "isbn": ITEMS,
                "qty": EMPTY,
            },
            {"user": "buyer", "item": "isbn", "time": "Date"},
            id="clock time, constant id and empty weight",
        ),
        pytest.param(
            {"Datum": DAYS, "Kunde": USERS, "Artikel": ITEMS, "Preis": [1.5, 2.25, 3.5]},
            {"user": "Kunde", "item": "Artikel", "time": "Datum"},
            id="unknown names",
        ),
        pytest.param(
            {"user": USERS, "item": ITEMS, "time": [31, 5, 600], "signup_date": DAYS},
            {"user": "user", "item": "item"},
            id="no event time",
        ),
    ],
)
def test_detect_columns_uses_names_and_values(tmp_path, columns, expected):
    assert detect_path_columns(write_columns(tmp_path / "log.tsv", columns, "\t")) == expected


def test_detect_columns_skips_an_order_line_number(tmp_path):
    columns = {"item_id": range(30), "product_id": ITEMS * 10, "customer_id": USERS * 10}
    assert detect_path_columns(write_columns(tmp_path / "log.csv", columns))["item"] == "product_id"


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_detect_columns_finds_nested_fields(tmp_path, suffix):
    rows = [
        {"user": {"id": user}, "properties": {"sku": item, "products": [item]}, "sentAt": day}
        for user, item, day in zip(USERS, ITEMS, DAYS, strict=True)
    ]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "log.parquet")
    assert detect_path_columns(tmp_path / f"log.{suffix}") == {
        "user": "user.id",
        "item": "properties.sku",
        "time": "sentAt",
    }


def test_detect_columns_numbers_a_file_without_a_header_and_skips_its_empty_column(tmp_path):
    (tmp_path / "log.dat").write_text("1::::70::4::1682931600\n2::::71::5::1683018000\n")
    assert detect_path_columns(tmp_path) == {"user": 1, "item": 3, "time": 5}


def test_detect_columns_uses_a_partition_and_skips_a_file_without_rows(tmp_path):
    for day, users in (("2023-05-01", []), ("2023-05-02", USERS)):
        (tmp_path / f"dt={day}").mkdir()
        write_columns(tmp_path / f"dt={day}/part.csv", {"customer": users, "sku": ITEMS[: len(users)]})
    assert detect_path_columns(tmp_path) == {"user": "customer", "item": "sku", "time": "dt"}


def test_detect_columns_prefers_its_own_column_to_a_directory(tmp_path):
    (tmp_path / "timestamp=2023-06-01").mkdir()
    write_columns(tmp_path / "timestamp=2023-06-01/log.csv", {"customer": USERS, "sku": ITEMS, "paid": DAYS})
    assert detect_path_columns(tmp_path)["time"] == "paid"


def test_detect_columns_keeps_a_configured_column_and_gives_it_no_other_role(tmp_path):
    log = write_columns(tmp_path / "log.csv", {"User ID": USERS, "email": USERS, "sku": ITEMS})
    assert detect_path_columns(log, item_column="user_id") == {"user": "email", "item": "User ID"}


def test_detect_columns_rejects_when_the_only_item_column_is_empty(tmp_path):
    log = write_columns(tmp_path / "log.csv", {"user_id": USERS, "item_id": EMPTY, "price": [1, 2, 3]})
    with pytest.raises(InputError, match="--item-column"):
        detect_path_columns(log)
