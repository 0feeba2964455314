"""Defines the tables that a run publishes.

To add one, define it here, list it in `PUBLISHED_TABLES`, and save it in a step before `check_output`. Its checks,
its pointer under `latest/`, its name in the API, its erasure and its documentation derive from the definition.

The checks of the lists also read the audit columns that `check_output` joins to them:

- `eligible`: whether the listed item passes the item filters.
- `expected_length`: the length that the list must have; null for an unknown user.
- `seen`, `excluded`: whether the user has consumed `item_id`, and whether their list must not hold it.
- `because_in_history`: whether the user has an event with `because_item_id`.
- `source`: a constant, for the tables that have no such column.
"""

import pyarrow as pa

from nightshelf.schemas.table_schema import (
    FINITE,
    FRACTION,
    NOT_BLANK,
    UNIQUE,
    Column,
    Rule,
    Table,
    require_at_least,
    require_one_of,
    require_unique_within,
)

# The values of `source`.
MODEL = "model"
FALLBACK = "fallback"

# The values of `status`.
RUNNING = "running"
STOPPED = "stopped"
PUBLISHED = "published"
DEGRADED = "degraded"
REPLACED = "replaced"
WITHDRAWN = "withdrawn"
STATUSES = (RUNNING, STOPPED, PUBLISHED, DEGRADED, REPLACED, WITHDRAWN)

_TIMESTAMP = pa.timestamp("us", "UTC")
_NOT_NEGATIVE = require_at_least(0)


def _define_required(name: str, data_type: pa.DataType, description: str, *rules: Rule) -> Column:
    return Column(name, data_type, rules, description=description)


def _define_optional(name: str, data_type: pa.DataType, description: str, *rules: Rule) -> Column:
    return Column(name, data_type, rules, nullable=True, description=description)


def _define_text(name: str, description: str, *rules: Rule) -> Column:
    return _define_required(name, pa.string(), description, NOT_BLANK, *rules)


def _define_listed_item(name: str, list_key: str, description: str, *rules: Rule) -> Column:
    """Define the item column of a table that has one list for each value of the column `list_key`."""
    is_eligible = Rule("is an eligible item", "eligible IS NOT TRUE")
    return _define_text(name, description, is_eligible, require_unique_within(list_key), *rules)


def _define_rank(list_key: str) -> Column:
    return _define_required(
        "rank",
        pa.int32(),
        "1 to N, with no gaps. A list is shorter only if too few items are eligible",
        Rule("counts from 1 with no gaps", f"rank != row_number() OVER (PARTITION BY {list_key} ORDER BY rank)"),
        Rule(
            "runs to N, or to the last eligible item", f"count(*) OVER (PARTITION BY {list_key}) != expected_length"
        ),
    )


def _define_score(list_key: str, description: str) -> Column:
    window = f"OVER (PARTITION BY {list_key} ORDER BY rank)"
    is_descending = Rule(
        "decreases with rank within a source", f"source = lag(source) {window} AND score > lag(score) {window}"
    )
    return _define_required("score", pa.float32(), description, FINITE, is_descending)


_AS_OF_DATE = _define_required(
    "as_of_date", pa.date32(), "The run's date", Rule("is the run's date", "{column} != DATE '{date}'")
)
_RUN_ID = _define_text("run_id", "The name of the run's directory in `runs/`")

TOP_N = Table(
    "top_n",
    (
        _AS_OF_DATE,
        _define_text(
            "user_id", "As in the log", Rule("is in the log or the user table", "expected_length IS NULL")
        ),
        _define_listed_item(
            "item_id",
            "user_id",
            "As in the log. Seen items are excluded, unless [repeats](rules.md#repeat-purchases) are on",
            Rule("is new to the user, or repeats are on", "excluded"),
        ),
        _define_rank("user_id"),
        _define_score(
            "user_id", "Finite. It decreases with rank, and is comparable only within one user and `source`"
        ),
        _define_text(
            "source",
            "`model`, or `fallback` for [trending items](models.md#the-fallback)",
            require_one_of(MODEL, FALLBACK),
        ),
        _define_text("model_name", "The model that made the lists"),
        _define_text("model_version", "Its version in MLflow's model registry"),
        _RUN_ID,
        _define_required(
            "is_repeat",
            pa.bool_(),
            "Whether the user has [consumed](input.md#event-types) the item",
            Rule("is true exactly where the user has seen the item", "is_repeat != seen"),
        ),
        _define_optional(
            "because_item_id",
            pa.string(),
            "The item itself if it is in the user's history, or else one there that co-occurs with it. Null if "
            "none does, and on fallback rows",
            Rule(
                "is one of the user's items, and only on the model's rows",
                f"{{column}} IS NOT NULL AND NOT (because_in_history AND source = '{MODEL}')",
            ),
        ),
    ),
    may_be_empty=True,
    user_column="user_id",
    description="An item in a user's list",
)

SIMILAR_ITEMS = Table(
    "similar_items",
    (
        _define_text("item_id", "Every item in `items`, even an excluded one, so that its page can offer others"),
        _define_rank("item_id"),
        _define_listed_item(
            "similar_item_id", "item_id", "Another, eligible item", Rule("is another item", "{column} = item_id")
        ),
        _define_score("item_id", "The similarity of the two items"),
        _AS_OF_DATE,
        _RUN_ID,
    ),
    may_be_empty=True,
    description="One of the N most similar items to an item",
)

TRENDING = Table(
    "trending",
    (
        _AS_OF_DATE,
        _define_listed_item("item_id", "run_id", "As in the log"),
        _define_rank("run_id"),
        _define_score("run_id", "The item's trend"),
        _RUN_ID,
    ),
    description="An item in the cold-start list, which a user with no events gets",
)

# The table `items` without the column `lists`, as a working table. It is written before scoring.
ITEM_ELIGIBILITY = Table(
    "stock",
    (
        _define_text("item_id", "As in the log", UNIQUE),
        _define_optional("title", pa.string(), "From the catalogue, or else the most frequent title in the log"),
        _define_optional("category", pa.string(), "From the catalogue"),
        _define_optional("barred", pa.string(), "The first [item filter](#item-filters) that excludes it, or null"),
        _define_required("users", pa.int64(), "Its number of distinct users; 0 for a new item", _NOT_NEGATIVE),
        _define_optional("last_event", _TIMESTAMP, "The time of its newest event"),
    ),
    description="An item, with the result of the item filters",
)

PUBLISHED_ITEMS = Table(
    "items",
    (
        *ITEM_ELIGIBILITY.columns,
        _define_required(
            "lists",
            pa.int64(),
            "The number of users' lists that contain it",
            Rule("is 0 for a barred item", "barred IS NOT NULL AND lists != 0"),
        ),
    ),
    description="An item in the log, or a [new item](models.md#cold-start) of the catalogue",
)

OUTCOMES = Table(
    "outcomes",
    (
        _define_required(
            "as_of_date",
            pa.date32(),
            "The earlier run's date",
            UNIQUE,
            Rule("is before the run's date", "{column} >= DATE '{date}'"),
        ),
        _define_text("run_id", "That run"),
        _define_text("model_name", "The model that made its lists"),
        _define_required("days", pa.int32(), "How many of the 14 days have passed", require_at_least(1)),
        _define_required(
            "users",
            pa.int64(),
            "Its users with a target event in those days. Above 20,000 lists, only those in a random sample, "
            "which is stored in the release's `panel`",
            _NOT_NEGATIVE,
        ),
        _define_optional(
            "hit_rate", pa.float64(), "The fraction of them with such an event on an item of their list", FRACTION
        ),
        _define_optional(
            "popularity_hit_rate",
            pa.float64(),
            "The same for that run's most popular items, under the same rules",
            FRACTION,
        ),
        _define_required("hits", pa.int64(), "The number of listed items with such an event", _NOT_NEGATIVE),
        _define_required("popularity_hits", pa.int64(), "The same for the most popular items", _NOT_NEGATIVE),
    ),
    may_be_empty=True,
    description="An earlier date's lists, measured on the events of the 14 days from that date",
)

RUNS = Table(
    "runs",
    (
        _define_text("run_id", _RUN_ID.description, UNIQUE),
        _AS_OF_DATE,
        _define_required("updated_at", _TIMESTAMP, "When this row last changed"),
        _define_text(
            "status",
            "`running` (or killed), `stopped`, `published`, `degraded` (published with the champion, because "
            "training failed), `replaced` (by another run of its date) or `withdrawn`",
            require_one_of(*STATUSES),
        ),
        _define_required(
            "healthy",
            pa.bool_(),
            "Whether it is published with no failure or warning ([health](operations.md#health-status))",
            Rule("is true only if published", f"healthy AND status != '{PUBLISHED}'"),
        ),
        _define_optional("problem", pa.string(), "Why it is not healthy"),
        _define_optional("model_name", pa.string(), "The model that made the lists"),
        _define_optional("model_version", pa.string(), "Its version in MLflow's model registry"),
        _define_optional("reason", pa.string(), "Why that model was used"),
        _define_optional("events", pa.int64(), "The number of events that it used", _NOT_NEGATIVE),
        _define_optional("users", pa.int64(), "The number of users with a list", _NOT_NEGATIVE),
        _define_optional("fallback_share", pa.float64(), "The fraction of rows from the fallback", FRACTION),
        _define_optional(
            "turnover", pa.float64(), "The fraction of rows that were not in their user's previous list", FRACTION
        ),
        _define_optional("seconds", pa.float64(), "The total time of its steps", _NOT_NEGATIVE),
    ),
    description="A run",
)

METRICS = Table(
    "metrics",
    (
        _RUN_ID,
        _AS_OF_DATE,
        _define_text("model_name", "A model, or `popularity` for the popularity baseline"),
        _define_text(
            "metric",
            "`users`, `ndcg`, `hit_rate`, `recall`, `coverage`, `ndcg_margin` (half of a 95% interval), or "
            "`ndcg_light` and `ndcg_heavy` (the halves of the users, by history length)",
            require_unique_within("model_name"),
        ),
        _define_required("value", pa.float64(), "Its value on the hold-out", FINITE, _NOT_NEGATIVE),
    ),
    may_be_empty=True,
    description="One metric of one model, in a run that compared models",
)

PUBLISHED_TABLES = {
    table.name: table for table in (TOP_N, SIMILAR_ITEMS, TRENDING, PUBLISHED_ITEMS, OUTCOMES, RUNS, METRICS)
}

# Stored with a release, so that later runs can compute `outcomes`. It is not published.
PANEL = Table(
    "panel",
    (
        _define_text("user_id", "A sampled user"),
        _define_text("item_id", "An item in one of the user's two lists"),
        _define_required("by_popularity", pa.bool_(), "Whether that list is the popularity baseline's"),
    ),
    user_column="user_id",
    description="An item in a sampled user's published list, or in the popularity baseline's list for that user",
)

# Every table in a release's directory.
RELEASE_TABLES = (*PUBLISHED_TABLES.values(), PANEL)
