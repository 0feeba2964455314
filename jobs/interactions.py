"""Builds the vocabularies, both interaction matrices and the targets from events, at each cutoff."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nightshelf.jobs.returns import get_event_microseconds, has_role
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.event_roles import EventRole
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import EVENT_HISTORY, Cutoff

_MICROSECONDS_PER_DAY = 86_400_000_000
# Trends are summed in fixed point, because a floating-point sum would depend on the order of the rows.
_TREND_SCALE = 1 << 30
_TIME_COLUMNS = {cutoff: f"times_{cutoff}" for cutoff in Cutoff}
_EVALUATED_CUTOFFS = (Cutoff.BEFORE_VALIDATION, Cutoff.BEFORE_HOLDOUT)
# The list columns of a matrix table, other than its indices. `aggregate_pairs` computes each for every cutoff.
_ENTRY_ATTRIBUTES = ("times", "strengths", "counts")


def aggregate_pairs(events: DataFrame, weighted: bool = False, repeats: bool = False) -> DataFrame:
    """Aggregate events to one row for each (user, item) pair.

    Args:
        events: Rows with `user_id`, `item_id`, `time` and `first_cutoff`; optionally `roles`, `return_cutoff`.
        weighted: Whether to add `strengths_N`, the maximum `strength` at cutoff N.
        repeats: Whether a consumed pair can be a target. With it or with `roles`, lists may hold history items, so
            `counts_N` is added: the number of distinct event times at cutoff N. Duplicated rows count once.

    Returns:
        Rows with both ids, `first_cutoff`, `is_target_N`, and `times_N`: the last event's time at cutoff N, in
        microseconds. That is null if the pair has no event there, or returns have cancelled all of them.
    """
    time = get_event_microseconds()
    aggregates = [F.min("first_cutoff").alias("first_cutoff")]
    for cutoff in Cutoff:
        is_included = F.col("first_cutoff") <= int(cutoff)
        is_evidence = is_included
        if "return_cutoff" in events.columns:
            is_evidence &= ~F.coalesce(F.col("return_cutoff") <= int(cutoff), F.lit(False))
        aggregates.append(F.max(F.when(is_evidence, time)).alias(_TIME_COLUMNS[cutoff]))
        if weighted:
            aggregates.append(F.max(F.when(is_evidence, F.col("strength"))).alias(f"strengths_{cutoff}"))
        if repeats or "roles" in events.columns:
            aggregates.append(F.size(F.collect_set(F.when(is_evidence, time))).alias(f"counts_{cutoff}"))
        if cutoff in _EVALUATED_CUTOFFS:
            is_consumed = has_role(events, EventRole.CONSUMED)
            is_excluded = F.bool_or(is_included & is_consumed)
            if repeats:
                is_excluded &= ~F.bool_or(is_evidence & is_consumed)
            has_target = F.bool_or((F.col("first_cutoff") == cutoff + 1) & has_role(events, EventRole.TARGET))
            aggregates.append((has_target & ~is_excluded).alias(f"is_target_{cutoff}"))
    return events.groupBy("user_id", "item_id").agg(*aggregates)


def build_vocabulary(pairs: DataFrame, role: str) -> DataFrame:
    """Assign indices to ids in order of `first_cutoff`, so that each cutoff's vocabulary is a prefix of the next.

    Args:
        pairs: The result of `aggregate_pairs`.
        role: "user" or "item".

    Returns:
        Rows with `{role}_id`, `{role}_first_cutoff` and `{role}_index`.
    """
    ids = pairs.groupBy(f"{role}_id").agg(F.min("first_cutoff").alias(f"{role}_first_cutoff"))
    return ids.orderBy(f"{role}_first_cutoff", f"{role}_id").zipWithIndex(f"{role}_index")


def index_pairs(pairs: DataFrame, user_vocabulary: DataFrame, item_vocabulary: DataFrame) -> DataFrame:
    """Join rows with `user_id` and `item_id` to both results of `build_vocabulary`."""
    with_users = pairs.join(user_vocabulary.hint("shuffle_hash"), "user_id")
    return with_users.join(F.broadcast(item_vocabulary), "item_id")


def build_users_table(vocabulary: DataFrame, cutoffs: Sequence[Cutoff]) -> DataFrame:
    """Return the rows of the table `users`: the user vocabulary at each of `cutoffs`."""
    users = _repeat_for_cutoffs(vocabulary, cutoffs).where("user_first_cutoff <= cut")
    return users.select("cut", "user_index", "user_id")


def build_items_table(
    pairs: DataFrame, vocabulary: DataFrame, cutoffs: Sequence[Cutoff], half_life_days: float
) -> DataFrame:
    """Return the rows of the table `items`: the item vocabulary with each item's trend.

    Args:
        pairs: The result of `aggregate_pairs`.
        vocabulary: The item vocabulary.
        cutoffs: The cutoffs to build rows for.
        half_life_days: The half-life of the trend. Each user contributes once to an item's trend, decayed by the
            time from their last event with it to the cutoff's latest event.
    """
    (latest_times,) = pairs.agg(*(F.max(name).alias(name) for name in _TIME_COLUMNS.values())).collect()
    if latest_times[_TIME_COLUMNS[Cutoff.ALL]] is None:
        raise InputError("Returns cancel every event of the log. Check return_types and the weight column.")
    half_life = half_life_days * _MICROSECONDS_PER_DAY
    weights = {
        cutoff: F.pow(0.5, (F.lit(latest_times[name]) - F.col(name)) / half_life)
        for cutoff, name in _TIME_COLUMNS.items()
    }
    if "strengths_0" in pairs.columns:
        strength_columns = {cutoff: f"strengths_{cutoff}" for cutoff in Cutoff}
        (max_strengths,) = pairs.agg(*(F.max(name).alias(name) for name in strength_columns.values())).collect()
        weights = {
            cutoff: weights[cutoff] * F.col(name) / max_strengths[name] for cutoff, name in strength_columns.items()
        }
    trends = F.array(*(F.sum((weights[cutoff] * _TREND_SCALE).cast("long")) / _TREND_SCALE for cutoff in Cutoff))
    item_trends = pairs.groupBy("item_id").agg(trends.alias("trends")).join(vocabulary, "item_id")
    trend = F.coalesce(F.col("trends")[F.col("cut")], F.lit(0)).cast("float").alias("trend")
    items = _repeat_for_cutoffs(item_trends, cutoffs).where("item_first_cutoff <= cut")
    return items.select("cut", "item_index", "item_id", trend)


def build_targets_table(indexed_pairs: DataFrame) -> DataFrame:
    """Return the rows of the table `targets`, from the result of `index_pairs`.

    A cutoff's targets are the pairs of a known user and a known item that its lists may hold, and to which the next
    cutoff adds a target event.
    """
    is_target = F.array(*(f"is_target_{cutoff}" for cutoff in _EVALUATED_CUTOFFS))
    target_pairs = indexed_pairs.where(F.array_contains(is_target, True))
    known_pairs = _repeat_for_cutoffs(target_pairs, _EVALUATED_CUTOFFS).where(
        "user_first_cutoff <= cut AND item_first_cutoff <= cut"
    )
    return known_pairs.where(is_target[F.col("cut")]).select("cut", "user_index", "item_index")


def build_event_history_table(
    events: DataFrame, user_vocabulary: DataFrame, item_vocabulary: DataFrame, cutoffs: Sequence[Cutoff]
) -> DataFrame:
    """Return the rows of the table `event_history`, from the input of `aggregate_pairs` and the vocabularies."""
    optional_columns = [
        F.col(name) if name in events.columns else F.lit(None).cast("long").alias(name)
        for name in ("roles", "return_time", "return_cutoff")
    ]
    distinct_events = events.select(
        "user_id",
        "item_id",
        get_event_microseconds().alias("time"),
        F.greatest("first_cutoff", F.lit(int(min(cutoffs)))).alias("cut"),
        *optional_columns,
    ).distinct()
    return index_pairs(distinct_events, user_vocabulary, item_vocabulary).select(*EVENT_HISTORY.schema.names)


def _repeat_for_cutoffs(frame: DataFrame, cutoffs: Sequence[Cutoff]) -> DataFrame:
    return frame.withColumn("cut", F.explode(F.array(*(F.lit(int(cutoff)) for cutoff in cutoffs))))


@dataclass(frozen=True)
class MatrixKernel:
    """Builds a sparse matrix table: one row for each user or item, with its entries in time order.

    One shuffle serves every cutoff, and Arrow sorts a partition several times as fast as `collect_list` would.

    Attributes:
        table: `BY_USER` or `BY_ITEM`.
        cutoffs: The cutoffs to build rows for.
    """

    table: Table
    cutoffs: Sequence[Cutoff]

    def partition_entries(
        self, indexed_pairs: DataFrame, partition_count: int, user_count: int, seed: int
    ) -> DataFrame:
        """Return the kernel's input, partitioned so that each matrix row is in one partition.

        Args:
            indexed_pairs: The result of `index_pairs`.
            partition_count: The number of output partitions.
            user_count: The size of the user vocabulary. Users are partitioned by range, so that a trainer finds
                its shard in a few files.
            seed: The seed of the order among entries that have the same time.
        """
        row_role, entry_role = self._get_roles()
        row_index = F.col(f"{row_role}_index")
        partition = row_index * partition_count / user_count if row_role == "user" else row_index % partition_count
        # The order within a basket must depend neither on the ids' order nor on the file's.
        tie_breaker = F.xxhash64(F.lit(seed), "user_id", "item_id").alias("tie_breaker")
        attribute_columns = [f"{name}_{cutoff}" for name in self._list_attributes() for cutoff in self.cutoffs]
        entries = indexed_pairs.select(
            f"{row_role}_index",
            f"{entry_role}_index",
            "first_cutoff",
            tie_breaker,
            *(name for name in attribute_columns if name in indexed_pairs.columns),
        )
        return entries.repartitionById(partition_count, partition.cast("int"))

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        input_batches = list(batches)
        if not input_batches:
            return
        entries = pa.Table.from_batches(input_batches).combine_chunks()
        for cutoff in self.cutoffs:
            yield self._build_rows(entries, cutoff)

    def _build_rows(self, entries: pa.Table, cutoff: Cutoff) -> pa.RecordBatch:
        row_role, entry_role = self._get_roles()
        row_column = f"{row_role}_index"
        sort_keys = [row_column, _TIME_COLUMNS[cutoff], "tie_breaker", f"{entry_role}_index"]
        source_columns = {f"{entry_role}_indices": f"{entry_role}_index"}  # by the output's list column
        for name in self._list_attributes():
            if f"{name}_{cutoff}" in entries.column_names:
                source_columns[name] = f"{name}_{cutoff}"

        is_included = pc.less_equal(entries["first_cutoff"], pa.scalar(cutoff))
        included = entries.select(list(dict.fromkeys([*sort_keys, *source_columns.values()]))).filter(is_included)
        row_indices = np.sort(
            pc.unique(included[row_column]).to_numpy()
        )  # a row whose pairs are all returned is empty
        included = included.filter(included[_TIME_COLUMNS[cutoff]].is_valid())
        included = included.sort_by([(key, "ascending") for key in sort_keys])
        row_starts = np.searchsorted(included[row_column].to_numpy(), row_indices)
        offsets = pa.array(np.append(row_starts, len(included)), pa.int32())

        columns: dict[str, Any] = dict.fromkeys(self._list_attributes(), pa.nulls(len(row_indices)))
        columns["cut"] = np.full(len(row_indices), cutoff)
        columns[row_column] = row_indices
        for name, source in source_columns.items():
            columns[name] = pa.ListArray.from_arrays(offsets, included[source].combine_chunks())
        return self.table.build_batch(**columns)

    def _get_roles(self) -> tuple[str, str]:
        """Return the role of the matrix's rows, and the role of their entries."""
        return ("user", "item") if "user_index" in self.table.schema.names else ("item", "user")

    def _list_attributes(self) -> list[str]:
        return [name for name in _ENTRY_ATTRIBUTES if name in self.table.schema.names]
