"""The published tables and the logged model of a deployment with every business rule."""

import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest

from nightshelf import api
from tests.support.rules_deployment import (
    CATEGORY_CAP,
    EARLIER_DATE,
    LIST_LENGTH,
    NEW_USER,
    STALE_ITEM,
    UNCATALOGUED_ITEM,
    get_category,
    is_available,
    list_recommended_items,
    read_latest_table,
)

pytestmark = pytest.mark.usefixtures("rules_deployment")


@pytest.fixture
def events():
    """The rows of the log that count as interactions."""
    return pd.read_csv("log.csv", parse_dates=["timestamp"]).query("weight > 0 and event_type != 'wish'")


@pytest.fixture
def seen_pairs(events):
    return set(zip(events.user_id, events.item_id, strict=True))


@pytest.fixture
def lists():
    return read_latest_table("top_n")


@pytest.fixture
def items():
    return read_latest_table("items").set_index("item_id")


@pytest.fixture
def excluded_items(items):
    (blocked_item,) = api.read().summary["lists"]["blocked"]
    unavailable_items = [item_id for item_id in items.index if not is_available(item_id)]
    return {blocked_item, UNCATALOGUED_ITEM, STALE_ITEM, *unavailable_items}


@pytest.fixture
def champion(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/workspace/mlflow.db")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    return mlflow.pyfunc.load_model("models:/nightshelf@champion")


def test_items_table_marks_exactly_the_excluded_items(items, excluded_items):
    assert set(items.barred.dropna().index) == excluded_items


def test_items_table_counts_the_lists_of_each_item(items, lists):
    assert items.lists[items.lists > 0].to_dict() == lists.item_id.value_counts().to_dict()


def test_published_tables_recommend_no_excluded_item(excluded_items):
    assert list_recommended_items().isdisjoint(excluded_items)


def test_lists_are_full_for_every_user(lists, events):
    assert lists.groupby("user_id").size().to_dict() == dict.fromkeys([*events.user_id, NEW_USER], LIST_LENGTH)


def test_lists_obey_the_category_cap(lists):
    assert lists.groupby([lists.user_id, lists.item_id.map(get_category)]).size().max() == CATEGORY_CAP


def test_lists_mark_exactly_the_purchased_items_as_repeats(lists, events):
    purchases = events.query("event_type == 'purchase'")
    purchased_pairs = set(zip(purchases.user_id, purchases.item_id, strict=True))
    assert list(lists.is_repeat) == [
        pair in purchased_pairs for pair in zip(lists.user_id, lists.item_id, strict=True)
    ]
    assert 0 < lists.is_repeat.mean() < 1


def test_lists_explain_most_rows_with_a_seen_item(lists, seen_pairs):
    explained_rows = lists.dropna(subset="because_item_id")
    assert len(explained_rows) > 0.9 * (lists.source == "model").sum()
    assert set(zip(explained_rows.user_id, explained_rows.because_item_id, strict=True)) <= seen_pairs


def test_lists_give_a_user_without_events_the_trending_items(lists):
    rows = lists[lists.user_id == NEW_USER]
    assert set(rows.source) == {"fallback"}
    assert list(rows.item_id) == list(read_latest_table("trending").item_id)


def test_similar_items_cover_every_item_with_events(events):
    assert set(read_latest_table("similar_items").item_id) == set(events.item_id)


def test_similar_items_mostly_share_the_category():
    nearest = read_latest_table("similar_items").query("rank == 1")
    assert (nearest.item_id.map(get_category) == nearest.similar_item_id.map(get_category)).mean() > 0.9


def test_comparison_counts_repeat_purchases_as_hits():
    comparison = api.read().summary["last_comparison"]
    assert comparison["models"]["buy_again"]["metrics"]["ndcg"] > comparison["popularity"]["ndcg"]


def test_champion_predicts_the_published_lists(champion):
    user_ids = ["c0001", "unknown"]
    expected = [entry.item_id for user_id in user_ids for entry in api.read().list_for(user_id)]
    assert list(champion.predict(pd.DataFrame({"user_id": user_ids})).item_id) == expected


def test_champion_omits_an_item_that_the_request_blocks(champion):
    request = pd.DataFrame({"user_id": ["c0001", "unknown"]})
    top_item = champion.predict(request).item_id[0]
    assert top_item not in set(champion.predict(request, {"blocked": [top_item]}).item_id)


def test_outcomes_count_the_later_purchases_that_an_earlier_list_predicted(events):
    later_purchases = events.query(f"timestamp >= '{EARLIER_DATE}' and event_type == 'purchase'")
    later_pairs = later_purchases[["user_id", "item_id"]].drop_duplicates()
    earlier_lists = pd.read_parquet(f"workspace/top_n/date={EARLIER_DATE}")
    hits = earlier_lists.merge(later_pairs)
    user_count = len(set(later_pairs.user_id) & set(earlier_lists.user_id))
    expected = {
        "as_of_date": EARLIER_DATE,
        "days": 7,
        "users": user_count,
        "hits": len(hits),
        "hit_rate": hits.user_id.nunique() / user_count,
    }
    (row,) = api.read().table("outcomes").to_pylist()
    assert {column: row[column] for column in expected} == expected
    assert 0 < row["popularity_hits"] < row["hits"]
