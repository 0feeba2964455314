import datetime as dt

import duckdb
import pyarrow as pa
import pytest

from nightshelf.jobs.list_audit import ConstraintCheck, ListAudit, build_history_pairs, compute_turnover
from nightshelf.jobs.table_checks import validate_tables
from nightshelf.schemas.published import TOP_N, TRENDING

DATE = dt.date(2011, 6, 1)
LIST_SCHEMA = (
    "as_of_date date, user_id string, item_id string, rank int, score float, source string, "
    "model_name string, model_version string, run_id string, is_repeat boolean, because_item_id string"
)
# Item v is blocked, x and z share a category, and x and y share a title.
ITEMS = pa.table({"item_id": list("vwxyz"), "barred": ["blocked", None, None, None, None]})
CATEGORY_CAP = ConstraintCheck("category_cap", pa.chunked_array([[None, None, "c", None, "c"]]), 1)
TITLE_CAP = ConstraintCheck("title_cap", pa.chunked_array([[None, None, "t", "t", None]]), 1)
SEEN_PAIRS = [("a", "w"), ("b", "x"), ("b", "y"), ("b", "z")]


def build_row(user_id, item_id, rank, score):
    return {
        "as_of_date": DATE,
        "user_id": user_id,
        "item_id": item_id,
        "rank": rank,
        "score": score,
        "source": "model",
        "model_name": "ease",
        "model_version": "1",
        "run_id": "r",
        "is_repeat": False,
        "because_item_id": {"a": "w", "b": "x"}[user_id],
    }


def build_rows(**changes):
    """Return lists that are valid under `CATEGORY_CAP`, with `changes` applied to user a's second row."""
    return [build_row("a", "x", 1, 2.0), build_row("a", "y", 2, 1.0) | changes, build_row("b", "w", 1, 0.0)]


def find_failed_rules(table, frame, checks):
    table = table.with_rules("item_id", *(check.rule for check in checks))
    results = validate_tables({table: frame}, {"date": DATE})
    return {result.rule for result in results if not result.passed}


def check_lists(spark, rows, checks=(CATEGORY_CAP,)):
    pairs = build_history_pairs(spark.createDataFrame(SEEN_PAIRS, "user_id string, item_id string"), repeats=False)
    lists = spark.createDataFrame(rows, LIST_SCHEMA)
    audit = ListAudit(spark, ITEMS, 3, checks)
    expected_lengths = audit.compute_expected_lengths(pairs.select("user_id").distinct(), pairs, lists)
    return find_failed_rules(TOP_N, audit.annotate_lists(lists, pairs, expected_lengths), checks)


@pytest.mark.parametrize("changes", [{}, {"source": "fallback", "score": 9.0, "because_item_id": None}])
def test_list_audit_passes_valid_lists(spark, changes):
    assert check_lists(spark, build_rows(**changes)) == set()


@pytest.mark.parametrize(
    ("changes", "expected_rules"),
    [
        (
            {"item_id": "w"},
            {"is new to the user, or repeats are on", "is true exactly where the user has seen the item"},
        ),
        ({"item_id": "x", "rank": 3}, {"is unique within user_id", "counts from 1 with no gaps"}),
        ({"item_id": "v", "score": float("nan")}, {"is an eligible item", "is finite"}),
        ({"item_id": "z", "score": 3.0}, {"satisfies category_cap", "decreases with rank within a source"}),
        ({"user_id": "unknown"}, {"runs to N, or to the last eligible item", "is in the log or the user table"}),
        (
            {"model_version": None, "because_item_id": "x"},
            {"is never null", "is one of the user's items, and only on the model's rows"},
        ),
    ],
)
def test_list_audit_fails_the_violated_rules(spark, changes, expected_rules):
    assert check_lists(spark, build_rows(**changes)) >= expected_rules


def test_list_audit_expects_full_lists_when_the_constraint_is_off(spark):
    checks = [ConstraintCheck("category_cap", CATEGORY_CAP.groups, None)]
    assert check_lists(spark, build_rows(), checks) == {"runs to N, or to the last eligible item"}


def test_list_audit_checks_each_of_two_constraints(spark):
    assert check_lists(spark, build_rows(), [CATEGORY_CAP, TITLE_CAP]) == {"satisfies title_cap"}


def test_list_audit_accepts_a_short_list_under_two_constraints(spark):
    rows = [build_row("a", "x", 1, 2.0), build_row("b", "w", 1, 0.0)]
    assert check_lists(spark, rows, [CATEGORY_CAP, TITLE_CAP]) == set()


def test_list_audit_applies_constraints_to_trending(spark):
    rows = [build_row("a", item_id, rank, -rank) for rank, item_id in enumerate("wxz", 1)]
    with duckdb.connect() as database:
        database.register("trending", pa.Table.from_pylist(rows, TRENDING.schema))
        trending = ListAudit(spark, ITEMS, 3, [CATEGORY_CAP]).annotate_trending(database)
        assert find_failed_rules(TRENDING, trending, [CATEGORY_CAP]) == {"satisfies category_cap"}


def test_compute_turnover_returns_the_fraction_of_new_items(spark):
    def create_lists(**items_by_user):
        rows = [(user, item, rank) for user, items in items_by_user.items() for rank, item in enumerate(items, 1)]
        return spark.createDataFrame(rows, "user_id string, item_id string, rank int")

    lists = create_lists(a="xyz", b="xyz", new="pqr")
    previous_lists = create_lists(a="yx", b="xw", removed="xy")
    assert compute_turnover(lists, previous_lists, 2) == 0.25
