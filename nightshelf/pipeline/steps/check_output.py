"""The step `check_output`, which validates a release's tables before they are published."""

from typing import TYPE_CHECKING

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nightshelf.jobs import frames
from nightshelf.jobs.list_audit import ConstraintCheck, ListAudit, build_history_pairs, compute_turnover
from nightshelf.pipeline.anomalies.list_anomalies import enforce_list_checks
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.event_frames import read_event_frame
from nightshelf.pipeline.table_validation import enforce_table_checks
from nightshelf.readers.file_loading import open_database
from nightshelf.schemas.published import (
    FALLBACK,
    METRICS,
    PUBLISHED_ITEMS,
    PUBLISHED_TABLES,
    RUNS,
    SIMILAR_ITEMS,
    TOP_N,
    TRENDING,
)
from nightshelf.schemas.step_results import (
    CheckOutputResult,
    InteractionsResult,
    ListCounts,
    ScoreResult,
    ShortlistResult,
)
from nightshelf.schemas.table_schema import Table, require_one_of
from nightshelf.schemas.tables import USER_TABLE, Cutoff
from nightshelf.scoring.item_filters import ITEM_FILTERS
from nightshelf.scoring.list_constraints import LIST_CONSTRAINTS
from nightshelf.storage.parquet import StoredTable

if TYPE_CHECKING:
    from nightshelf.jobs.table_checks import Frame

_WRITTEN_BY_PUBLISH = (RUNS, METRICS)  # that step also validates them


def check_output(context: RunContext) -> CheckOutputResult:
    """Validate the published tables against the events themselves, not against the tables that scoring read."""
    run = context.run
    shortlist = context.require_result(ShortlistResult)
    interactions = context.require_result(InteractionsResult)
    release = context.require_result(ScoreResult).release
    items = run.get_release_table(release, PUBLISHED_ITEMS).read()
    constraint_checks = _list_constraint_checks(context, items)
    audit = ListAudit(context.spark, items, shortlist.top_n, constraint_checks)

    lists = _read_by_user(context, run.get_release_table(release, TOP_N)).persist()
    events = read_event_frame(context, with_strengths=False, with_returns=interactions.repeats)
    history_pairs = build_history_pairs(events, interactions.repeats).persist()
    excluded_pairs = history_pairs.where("excluded")
    lengths = audit.compute_expected_lengths(_find_users(context, history_pairs), excluded_pairs, lists).persist()
    length = F.col("expected_length")
    ((row_count, user_count),) = lengths.agg(F.sum(length), F.count_if(length > 0)).collect()
    expected_row_counts = {
        TOP_N: row_count,
        SIMILAR_ITEMS: audit.count_expected_similar_item_rows(),
        PUBLISHED_ITEMS: shortlist.item_count,
    }

    with open_database(context.settings.time_zone) as database:
        frames_by_table: dict[Table, Frame] = {TOP_N: audit.annotate_lists(lists, history_pairs, lengths)}
        frames_by_table.update(_open_other_tables(context, database, release))
        frames_by_table[SIMILAR_ITEMS] = audit.annotate_similar_items(database)
        frames_by_table[TRENDING] = audit.annotate_trending(database)
        checks_passed = enforce_table_checks(
            context,
            CheckOutputResult.step_name,
            {_add_policy_rules(table, constraint_checks): frame for table, frame in frames_by_table.items()},
            {"date": run.date},
            {_add_policy_rules(table, constraint_checks): count for table, count in expected_row_counts.items()},
        )

    cold_start_user_count = shortlist.user_count - interactions.user_counts[Cutoff.ALL]
    counts = ListCounts(
        user_count=user_count,
        row_count=row_count,
        fallback_row_count=lists.where(F.col("source") == FALLBACK).count(),
        cold_start_row_count=cold_start_user_count * audit.cold_start_length,
        eligible_item_count=len(items.filter(pc.field("barred").is_null() & (pc.field("users") > 0))),
        turnover=_measure_turnover(context, lists, shortlist.top_n),
    )
    return enforce_list_checks(context, counts).model_copy(update={"checks_passed": checks_passed})


def _list_constraint_checks(context: RunContext, items: pa.Table) -> list[ConstraintCheck]:
    limits = context.require_result(ShortlistResult).constraint_limits
    return [
        ConstraintCheck(constraint.setting, constraint.get_groups(items), limits.get(constraint.setting))
        for constraint in LIST_CONSTRAINTS
    ]


def _add_policy_rules(table: Table, constraint_checks: list[ConstraintCheck]) -> Table:
    """Return `table` with the validation rules that derive from the list constraints and the item filters."""
    if table in (TOP_N, TRENDING):
        return table.with_rules("item_id", *(check.rule for check in constraint_checks))
    if table == PUBLISHED_ITEMS:
        return table.with_rules("barred", require_one_of(*(item_filter.reason for item_filter in ITEM_FILTERS)))
    return table


def _open_other_tables(
    context: RunContext, database: duckdb.DuckDBPyConnection, release: str
) -> dict[Table, duckdb.DuckDBPyRelation]:
    """Register the published tables other than `top_n` as views. Validating them needs no Spark job."""
    relations = {}
    for table in PUBLISHED_TABLES.values():
        if table != TOP_N and table not in _WRITTEN_BY_PUBLISH:
            database.register(table.name, context.run.get_release_table(release, table).open_dataset())
            relations[table] = database.sql(f'FROM "{table.name}"')
    return relations


def _read_by_user(context: RunContext, table: StoredTable, columns: list[str] | None = None) -> DataFrame:
    return frames.partition_by_user(frames.read_table(context.spark, table, columns))


def _find_users(context: RunContext, history_pairs: DataFrame) -> DataFrame:
    """Return the distinct `user_id` of the events and of the user table."""
    users = history_pairs.select("user_id")
    user_table = context.run.get_table(USER_TABLE)
    if user_table.open_dataset().count_rows():
        users = frames.partition_by_user(users.distinct().union(frames.read_table(context.spark, user_table)))
    return users.distinct()


def _measure_turnover(context: RunContext, lists: DataFrame, top_n: int) -> float | None:
    """Return the turnover against the latest release, or None for a first run or a backfill."""
    latest = context.workspace.read_latest_manifest()
    if latest is None or context.is_backfill():
        return None
    latest_table = context.workspace.get_run(latest.run_id).get_release_table(latest.release, TOP_N)
    latest_lists = _read_by_user(context, latest_table, ["user_id", "item_id", "rank"])
    return compute_turnover(lists, latest_lists, min(top_n, latest.lists.top_n))
