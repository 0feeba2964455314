"""Adds the audit columns that the checks of the lists read. It shares no code with the top-N kernel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import duckdb
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

from nightshelf.jobs.returns import has_role
from nightshelf.schemas.event_roles import EventRole
from nightshelf.schemas.table_schema import Rule


@dataclass(frozen=True)
class ConstraintCheck:
    """The output check of one list constraint.

    Attributes:
        name: The constraint's setting.
        groups: The group of each row of the table `items`; null where the limit doesn't apply.
        limit: The maximum number of a list's items in one group, or None if the constraint is off.
    """

    name: str
    groups: pa.ChunkedArray[Any]
    limit: int | None

    @property
    def group_column(self) -> str:
        """The audit column with an item's group."""
        return f"{self.name}_group"

    @property
    def size_column(self) -> str:
        """The audit column with the number of eligible items in that group."""
        return f"{self.name}_group_size"

    @property
    def count_column(self) -> str:
        """The audit column with the number of the list's items in that group."""
        return f"{self.name}_count"

    @property
    def rule(self) -> Rule:
        """The rule for a list's item column."""
        return Rule(f"satisfies {self.name}", f"{self.count_column} > {self.limit}" if self.limit else "false")


class ListAudit:
    """Computes the audit columns of one release.

    The expected length of a list is exact if at most one constraint is on. With several, the kernel guarantees only
    that a list is not empty, so any length from 1 to the smallest single constraint's maximum is accepted.

    Args:
        spark: The session of the frames that the methods take.
        items: The table `items`.
        top_n: The maximum length of a list.
        checks: One for each list constraint.

    Attributes:
        eligible_items: `item_id`, `eligible` and each constraint's group columns, for the eligible items.
        cold_start_length: The expected length of the list of a user with no events.
    """

    def __init__(self, spark: SparkSession, items: pa.Table, top_n: int, checks: Sequence[ConstraintCheck]) -> None:
        self._items = items
        self._top_n = top_n
        self._active_checks = [check for check in checks if check.limit]
        self._is_length_exact = len(self._active_checks) <= 1
        # With no constraint, the length is bounded as by one that applies to no item.
        no_groups = pa.chunked_array([pa.nulls(len(items), pa.string())])
        self._length_checks = self._active_checks or [ConstraintCheck("unconstrained", no_groups, None)]

        is_eligible = items["barred"].is_null()
        item_ids = items["item_id"].filter(is_eligible)
        columns: dict[str, Any] = {"item_id": item_ids, "eligible": pa.repeat(True, len(item_ids))}
        self._max_lengths: dict[str, int] = {}
        for check in self._length_checks:
            groups = check.groups.filter(is_eligible).cast(pa.string())
            group_names = groups.to_pylist()
            group_sizes = Counter(group_names)
            columns[check.group_column] = groups
            columns[check.size_column] = pa.array([group_sizes[name] for name in group_names], pa.int64())
            self._max_lengths[check.name] = sum(
                min(size, check.limit) if check.limit and name is not None else size
                for name, size in group_sizes.items()
            )
        self.eligible_items = pa.table(columns)
        self._eligible_frame = F.broadcast(spark.createDataFrame(self.eligible_items))
        self.cold_start_length = min(top_n, *self._max_lengths.values())

    def compute_expected_lengths(self, users: DataFrame, excluded_pairs: DataFrame, lists: DataFrame) -> DataFrame:
        """Return `user_id` and `expected_length` for each of `users`.

        Args:
            users: The distinct `user_id` of every user who must get a list.
            excluded_pairs: The distinct `user_id` and `item_id` of the pairs that must not be listed.
            lists: The table `top_n`.
        """
        excluded_items = excluded_pairs.join(self._eligible_frame, "item_id")
        lengths = users.withColumn("expected_length", F.lit(self._top_n))
        for check in self._length_checks:
            counts = excluded_items.groupBy("user_id", check.group_column, check.size_column).count()
            size = F.col(check.size_column)
            reduction = _compute_capacity(check, size) - _compute_capacity(check, size - F.col("count"))
            reductions = counts.groupBy("user_id").agg(F.sum(reduction).alias("reduction"))
            max_length = self._max_lengths[check.name] - F.coalesce("reduction", F.lit(0))
            lengths = _limit_lengths(lengths.join(reductions, "user_id", "left"), max_length)
        if not self._is_length_exact:
            actual_lengths = lists.groupBy("user_id").count()
            lengths = _limit_lengths(lengths.join(actual_lengths, "user_id", "left"), F.coalesce("count", F.lit(1)))
        return lengths

    def annotate_lists(self, lists: DataFrame, history_pairs: DataFrame, expected_lengths: DataFrame) -> DataFrame:
        """Return the table `top_n` with its audit columns.

        Args:
            lists: The table `top_n`.
            history_pairs: The result of `build_history_pairs`.
            expected_lengths: The result of `compute_expected_lengths`.
        """
        reasons = history_pairs.select(
            "user_id", F.col("item_id").alias("because_item_id"), F.lit(True).alias("because_in_history")
        )
        annotated = (
            lists.join(self._eligible_frame, "item_id", "left")
            .join(expected_lengths, "user_id", "left")
            .join(history_pairs, ["user_id", "item_id"], "left")
            .join(reasons, ["user_id", "because_item_id"], "left")
            .fillna(False, ["seen", "excluded", "because_in_history"])
        )
        for check in self._active_checks:
            group = Window.partitionBy("user_id", check.group_column)
            annotated = annotated.withColumn(check.count_column, F.count(check.group_column).over(group))
        return annotated

    def annotate_trending(self, database: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        """Return the view `trending` of `database` with its audit columns."""
        database.register("eligible_items", self.eligible_items)
        length = str(self.cold_start_length)
        if not self._is_length_exact:
            length = f"least({length}, count(*) OVER ())"
        columns = ["*", "'' AS source", f"{length} AS expected_length"]
        columns += [
            f"count({check.group_column}) OVER (PARTITION BY {check.group_column}) AS {check.count_column}"
            for check in self._active_checks
        ]
        return database.sql(f"SELECT {', '.join(columns)} FROM trending LEFT JOIN eligible_items USING (item_id)")

    def annotate_similar_items(self, database: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyRelation:
        """Return the view `similar_items` of `database` with its audit columns."""
        database.register("eligible_items", self.eligible_items)
        database.register("all_items", self._items)
        return database.sql(f"""
            WITH lengths AS (
                SELECT item_id, CASE WHEN barred IS NULL THEN {self._get_similar_item_count(is_eligible=True)}
                    ELSE {self._get_similar_item_count(is_eligible=False)} END AS expected_length
                FROM all_items
            )
            SELECT *, '' AS source FROM similar_items LEFT JOIN lengths USING (item_id)
            LEFT JOIN (SELECT item_id AS similar_item_id, eligible FROM eligible_items) USING (similar_item_id)
        """)

    def count_expected_similar_item_rows(self) -> int:
        """Return the number of rows that the table `similar_items` must have."""
        eligible_count = len(self.eligible_items)
        excluded_count = len(self._items) - eligible_count
        eligible_row_count = eligible_count * self._get_similar_item_count(is_eligible=True)
        return eligible_row_count + excluded_count * self._get_similar_item_count(is_eligible=False)

    def _get_similar_item_count(self, is_eligible: bool) -> int:
        """An item is never similar to itself, so an eligible one has one candidate fewer."""
        eligible_count = len(self.eligible_items)
        return min(self._top_n, eligible_count - 1 if is_eligible else eligible_count)


def build_history_pairs(events: DataFrame, repeats: bool) -> DataFrame:
    """Return the distinct `user_id` and `item_id` of `events`, with the audit columns `seen` and `excluded`."""
    is_consumed = has_role(events, EventRole.CONSUMED)
    is_excluded = F.bool_or(is_consumed)
    if repeats:
        is_kept = F.col("return_time").isNull() if "return_time" in events.columns else F.lit(True)
        is_excluded &= ~F.bool_or(is_consumed & is_kept)
    return events.groupBy("user_id", "item_id").agg(
        F.bool_or(is_consumed).alias("seen"), is_excluded.alias("excluded")
    )


def _compute_capacity(check: ConstraintCheck, item_count: Column) -> Column:
    """Return how many items a list can take from a group with `item_count` available items."""
    return F.least(item_count, F.when(F.col(check.group_column).isNotNull(), F.lit(check.limit)))


def _limit_lengths(lengths: DataFrame, max_length: Column) -> DataFrame:
    return lengths.select("user_id", F.least("expected_length", max_length).alias("expected_length"))


def compute_turnover(lists: DataFrame, previous_lists: DataFrame, top_n: int) -> float | None:
    """Return the fraction of listed items that were not in their user's previous list.

    Only the first `top_n` ranks count, and only users in both tables. The result is None if there is no such user.
    """

    def collect_items(frame: DataFrame, column_name: str) -> DataFrame:
        top_ranks = frame.where(F.col("rank") <= top_n)
        return top_ranks.groupBy("user_id").agg(F.collect_list("item_id").alias(column_name))

    both = collect_items(lists, "items").join(collect_items(previous_lists, "previous_items"), "user_id")
    new_item_count = F.sum(F.size(F.array_except("items", "previous_items")))
    ((turnover,),) = both.agg(F.try_divide(new_item_count, F.sum(F.size("items")))).collect()
    return None if turnover is None else round(float(turnover), 4)
