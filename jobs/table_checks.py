"""Validates tables with Great Expectations suites that are built from the table definitions.

On Spark, a suite runs one job for each expectation. Instead, one pass counts the rows that violate each rule, and
the suite validates those counts. The pass runs in Spark, or in DuckDB for a table that doesn't grow with the users.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import great_expectations as gx
import pandas as pd
from duckdb import DuckDBPyRelation
from great_expectations.data_context.types.base import ProgressBarsConfig
from great_expectations.expectations.core.expect_column_values_to_be_between import ExpectColumnValuesToBeBetween
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from nightshelf.schemas.messages import format_count
from nightshelf.schemas.table_schema import Table

type Frame = DataFrame | DuckDBPyRelation

_WHOLE_TABLE = "*"  # the column name of the rule on the row count


@dataclass(frozen=True)
class CheckResult:
    """The result of one rule."""

    table: str
    column: str
    rule: str
    observed: int  # the number of rows that violate the rule; for the column "*", the table's row count
    passed: bool

    def __str__(self) -> str:
        rows = format_count(self.observed, "row")
        if self.column == _WHOLE_TABLE:
            return f"table {self.table}, rule “{self.rule}”: it has {rows}"
        return f"table {self.table}, column {self.column}, rule “{self.rule}”: broken by {rows}"


def validate_tables(
    frames: Mapping[Table, Frame],
    rule_parameters: Mapping[str, object],
    expected_row_counts: Mapping[Table, int] | None = None,
) -> list[CheckResult]:
    """Validate tables against the rules of their definitions.

    Args:
        frames: The rows of each table.
        rule_parameters: The values of the placeholders in the rules' SQL.
        expected_row_counts: The exact row counts of the tables for which they are known.

    Returns:
        The result of every rule, whether it passed or failed.
    """
    counts_by_table = _count_violations(frames, rule_parameters)
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    data_source = context.data_sources.add_pandas("summaries")
    results = []
    for table in frames:
        suite = _build_suite(table, (expected_row_counts or {}).get(table))
        column_names = [str(index) for index in range(len(suite.expectations))]
        summary = pd.DataFrame([counts_by_table[table.name]], columns=column_names)
        definition = data_source.add_dataframe_asset(table.name).add_batch_definition_whole_dataframe("summary")
        for result in definition.get_batch({"dataframe": summary}).validate(suite).results:
            assert result.expectation_config is not None
            meta: dict[str, Any] = result.expectation_config.meta or {}
            observed = int(summary[result.expectation_config.kwargs["column"]].item())
            results.append(CheckResult(table.name, meta["column"], meta["rule"], observed, bool(result.success)))
    return results


def _count_violations(
    frames: Mapping[Table, Frame], rule_parameters: Mapping[str, object]
) -> dict[str, Sequence[int]]:
    """Return, by table name, the row count followed by each rule's violation count. Spark runs one job for all."""
    counts: dict[str, Sequence[int]] = {}
    spark_summaries = []
    for table, frame in frames.items():
        if isinstance(frame, DuckDBPyRelation):
            masks = frame.project(", ".join(_build_violation_masks(table, '"', rule_parameters)))
            sums = ", ".join(f"coalesce(count_if({name}), 0)" for name in masks.columns)
            (counts[table.name],) = masks.aggregate(f"count(*), {sums}").fetchall()
        else:
            spark_summaries.append(_summarize_spark_frame(table, frame, rule_parameters))
    if spark_summaries:
        for row in reduce(DataFrame.unionAll, spark_summaries).collect():
            counts[row.table_name] = row.counts
    return counts


def _build_violation_masks(table: Table, quote: str, rule_parameters: Mapping[str, object]) -> list[str]:
    """Return a boolean SQL column for each rule. `quote` is the SQL dialect's identifier quote."""
    return [
        f"({rule.violation_sql.format(column=quote + column + quote, **rule_parameters)}) AS _{index}"
        for index, (column, rule) in enumerate(table.list_rules())
    ]


def _summarize_spark_frame(table: Table, frame: DataFrame, rule_parameters: Mapping[str, object]) -> DataFrame:
    masks = frame.selectExpr(*_build_violation_masks(table, "`", rule_parameters))
    counts = F.array(F.count("*"), *map(F.count_if, masks.columns)).alias("counts")
    return masks.agg(counts).select(F.lit(table.name).alias("table_name"), "counts")


def _build_suite(table: Table, expected_row_count: int | None) -> gx.ExpectationSuite:
    """Return one expectation for each of the counts of `_count_violations`, whose index names its column."""
    if expected_row_count is None:
        min_row_count = 0 if table.may_be_empty else 1
        description = f"has {min_row_count} or more rows"
    else:
        min_row_count = expected_row_count
        description = f"has {expected_row_count:,} rows"
    expectations = [
        ExpectColumnValuesToBeBetween(
            column="0",
            min_value=min_row_count,
            max_value=expected_row_count,
            meta={"column": _WHOLE_TABLE, "rule": description},
        )
    ]
    for index, (column, rule) in enumerate(table.list_rules(), start=1):
        meta = {"column": column, "rule": rule.text}
        expectations.append(ExpectColumnValuesToBeBetween(column=str(index), min_value=0, max_value=0, meta=meta))
    return gx.ExpectationSuite(name=table.name, expectations=expectations)
