import datetime as dt
from dataclasses import replace

import pyarrow as pa

from nightshelf.schemas.settings import Settings
from nightshelf.schemas.tables import CATALOGUE
from nightshelf.scoring.item_filters import BLOCKED, ITEM_FILTERS, FilterInput, find_exclusion_reasons

ITEMS = pa.table(
    {
        "item_id": ["a", "b", "c"],
        "title": pa.nulls(3, pa.string()),
        "category": pa.nulls(3, pa.string()),
        "users": [3, 2, 1],
        "last_event": [dt.datetime(2011, 6, day, tzinfo=dt.UTC) for day in (9, 8, 7)],
    }
)


def build_catalogue_rows(*rows):
    return pa.Table.from_pylist(list(rows), CATALOGUE.schema)


NO_RULES = FilterInput(
    items=ITEMS,
    catalogue_rows=build_catalogue_rows({}, {}, {}),
    has_catalogue=False,
    blocked_item_ids=[],
    settings=Settings(),
    date=dt.date(2011, 6, 10),
)


def list_reasons(**changes):
    return find_exclusion_reasons(replace(NO_RULES, **changes)).to_pylist()


def test_filters_exclude_nothing_by_default():
    assert list_reasons() == [None, None, None]


def test_filters_exclude_blocked_items():
    assert list_reasons(blocked_item_ids=["b", "unknown"]) == [None, "blocked", None]


def test_filters_exclude_missing_and_unavailable_items():
    rows = build_catalogue_rows({"item_id": "a", "available": True}, {"item_id": "b", "available": False}, {})
    assert list_reasons(catalogue_rows=rows, has_catalogue=True) == [None, "unavailable", "not_in_catalogue"]


def test_filters_exclude_items_without_recent_events():
    assert list_reasons(settings=Settings(recent_days=2)) == [None, None, "no_recent_events"]


def test_filters_give_the_first_matching_reason():
    assert list_reasons(settings=Settings(recent_days=2), blocked_item_ids=["c"]) == [None, None, "blocked"]


def test_filters_start_with_blocked():
    assert ITEM_FILTERS[0] is BLOCKED
