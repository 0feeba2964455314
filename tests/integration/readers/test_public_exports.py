from pathlib import Path

import pytest

from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.settings import Settings

DATA_DIRECTORY = Path(__file__).parents[4] / "shared/data"
RETAIL_COLUMNS = {"user_column": "CustomerID", "item_column": "StockCode", "time_column": "InvoiceDate"}
NUMBERED_COLUMNS = {"user_column": 1, "item_column": 2}


@pytest.mark.parametrize(
    ("name", "columns", "expected_counts"),
    [
        (
            "online-retail/online-retail.csv.gz",
            RETAIL_COLUMNS | {"weight_column": "Quantity"},
            {"rows_read": 541_909, "rows_kept": 397_924, "users": 4_339, "items": 3_665},
        ),
        (
            "as-exported/Online Retail.xlsx",
            RETAIL_COLUMNS,
            {"rows_read": 49_999, "rows_kept": 32_118, "users": 1_039},
        ),
        (
            "as-exported/steam-200k.csv.gz",
            NUMBERED_COLUMNS,
            {"rows_read": 200_000, "rows_kept": 200_000, "users": 12_393, "items": 5_155},
        ),
        (
            "as-exported/bx-quoted-semicolon-noheader.csv",
            NUMBERED_COLUMNS,
            {"rows_read": 39_268, "rows_kept": 39_268, "users": 4_287},
        ),
        (
            "ml-100k/u.data",
            NUMBERED_COLUMNS | {"weight_column": 3, "time_column": 4},
            {"rows_read": 100_000, "rows_kept": 100_000, "users": 943, "items": 1_682},
        ),
    ],
)
def test_profile_log_matches_the_published_counts(name, columns, expected_counts):
    path = DATA_DIRECTORY / name
    if not path.exists():
        pytest.skip(f"The dataset {name} is not available.")
    summary = profile_log(Settings(events=str(path), **columns)).summary
    assert summary.model_dump(include=set(expected_counts)) == expected_counts
