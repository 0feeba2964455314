"""A run of the ranker on a log with views, carts and refunds, and a catalogue with new items."""

import datetime as dt
import os
import sys

import mlflow
import numpy as np
import pandas as pd
import pytest

from nightshelf import api
from nightshelf.pipeline.runner import run_pipeline
from tests.support.commands import DATE
from tests.support.spark_deployment import SparkDeployment

USER_IDS = [f"user-{index}" for index in range(60)]
COLORS = ["red", "green", "blue"]
ITEM_COUNT = 24
TOP_N = ITEM_COUNT + len(COLORS)


def write_inputs(deployment):
    """Each user views five items of one color, and buys the first four a day later. All return `faulty`."""
    rows = [("returner", "faulty", 9, "purchase"), ("returner", "faulty", 2, "refund")]
    for index, user_id in enumerate(USER_IDS):
        items = np.random.default_rng(index).permutation(np.arange(index % 3, ITEM_COUNT, 3))
        rows += [(user_id, f"item-{item}", 10 - 2 * step, "view") for step, item in enumerate(items[:5])]
        rows += [(user_id, f"item-{item}", 9 - 2 * step, "purchase") for step, item in enumerate(items[:4])]
        rows += [
            (user_id, "faulty", 9, "purchase"),
            (user_id, "faulty", 2, "refund"),
            (user_id, "x", 1, "remove_from_cart"),
        ]
    log = pd.DataFrame(rows, columns=["user_id", "item_id", "age_days", "event_type"])
    log.assign(timestamp=[DATE - dt.timedelta(age) for age in log.age_days]).to_csv(deployment.log, index=False)
    titles = {f"item-{item}": f"{COLORS[item % 3]} thing" for item in range(ITEM_COUNT)}
    titles |= {f"new-{color}": color for color in COLORS} | {"faulty": "faulty"}
    catalogue_path = deployment.log.with_name("catalogue.csv")
    pd.DataFrame({"item_id": list(titles), "title": list(titles.values())}).to_csv(catalogue_path, index=False)
    return catalogue_path


@pytest.fixture(scope="module")
def deployment(spark, tmp_path_factory):
    deployment = SparkDeployment(tmp_path_factory.mktemp("event-types"))
    options = {"models": ["ranker"], "compare_every_days": "never", "top_n": TOP_N, "accept": ["volume"]}
    run_pipeline(deployment.begin_run(catalogue=str(write_inputs(deployment)), **options))
    return deployment


def read_pairs(deployment, event_type):
    log = pd.read_csv(deployment.log).query("event_type == @event_type")
    return set(zip(log.user_id, log.item_id, strict=True))


def read_table(deployment, name):
    return api.read(deployment.root).table(name).to_pandas()


def test_lists_begin_with_the_item_that_was_viewed_and_not_bought(deployment):
    lists = deployment.lists
    first_pairs = {(user_id, lists[user_id][0]) for user_id in USER_IDS}
    assert first_pairs == read_pairs(deployment, "view") - read_pairs(deployment, "purchase")


def test_lists_hold_no_purchase_even_if_it_was_returned(deployment):
    listed_pairs = {(user_id, item_id) for user_id, item_ids in deployment.lists.items() for item_id in item_ids}
    assert listed_pairs.isdisjoint(read_pairs(deployment, "purchase"))
    assert len(deployment.lists["returner"]) == TOP_N


def test_items_count_no_returned_purchase_or_removal(deployment):
    user_counts = read_table(deployment, "items").set_index("item_id").users
    assert user_counts["faulty"] == 0
    assert "x" not in user_counts


def test_lists_rank_new_items_by_their_titles(deployment):
    lists = deployment.lists
    for index, user_id in enumerate(USER_IDS):
        assert lists[user_id][-len(COLORS)] == f"new-{COLORS[index % 3]}"


def test_similar_items_of_a_new_item_share_its_title_words(deployment):
    rows = read_table(deployment, "similar_items").query("item_id == 'new-green' and rank <= 8")
    assert set(rows.similar_item_id) == {f"item-{item}" for item in range(1, ITEM_COUNT, 3)}


def test_logged_model_gives_the_published_lists(deployment, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"MLFLOW_TRACKING_URI": deployment.tracking_uri})
    monkeypatch.setattr(sys, "path", sys.path.copy())
    model = mlflow.pyfunc.load_model("models:/nightshelf@champion")
    length = TOP_N - 4 - 2  # the two new items of other colors are tied
    served = model.predict(pd.DataFrame({"user_id": USER_IDS}), {"top_n": length})
    lists = deployment.lists
    assert served.groupby("user_id").item_id.agg(list).to_dict() == {
        user: lists[user][:length] for user in USER_IDS
    }
