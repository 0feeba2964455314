"""Defines a table: its columns, and the validation rules for its rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyarrow as pa
from numpy.typing import ArrayLike


@dataclass(frozen=True)
class Rule:
    """A validation rule for one column.

    Attributes:
        text: Completes a sentence that starts with the column's name, as in "is finite".
        violation_sql: SQL that is true for a row that violates the rule. It may use window functions,
            and placeholders in braces that the check fills in. `{column}` is the rule's own column.
    """

    text: str
    violation_sql: str


@dataclass(frozen=True)
class Column:
    """A column of a table.

    Attributes:
        nullable: If false, the column also has the rule `NOT_NULL`.
        description: Markdown for docs/tables.md. Every column of a published table needs one.
    """

    name: str
    type: pa.DataType
    rules: tuple[Rule, ...] = ()
    nullable: bool = False
    description: str = ""


@dataclass(frozen=True)
class Table:
    """The definition of a table.

    Attributes:
        by_cutoff: Whether the table is stored in one directory per cutoff, which its first column names.
        may_be_empty: Whether the table is valid with no rows.
        user_column: The column that holds user ids, if any. `forget` deletes rows by it.
        description: What one row is, in Markdown for docs/tables.md.
    """

    name: str
    columns: tuple[Column, ...]
    by_cutoff: bool = False
    may_be_empty: bool = False
    user_column: str | None = None
    description: str = ""

    def __post_init__(self) -> None:
        if self.user_column is not None:
            self._require_column(self.user_column)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.schema([(column.name, column.type) for column in self.columns])

    def list_rules(self) -> list[tuple[str, Rule]]:
        """Return every rule with the name of its column."""
        rules = []
        for column in self.columns:
            if not column.nullable:
                rules.append((column.name, NOT_NULL))
            rules.extend((column.name, rule) for rule in column.rules)
        return rules

    def with_rules(self, column_name: str, *rules: Rule) -> Self:
        """Return a copy in which the column `column_name` also has `rules`."""
        self._require_column(column_name)
        columns = tuple(
            replace(column, rules=(*column.rules, *rules)) if column.name == column_name else column
            for column in self.columns
        )
        return replace(self, columns=columns)

    def build_batch(self, **columns: ArrayLike | pa.Array[Any]) -> pa.RecordBatch:
        """Return `columns` as a record batch with this table's column order and types."""
        arrays = [pa.array(columns[column.name]) for column in self.columns]  # type: ignore[arg-type]
        return pa.record_batch(arrays, names=self.schema.names).cast(self.schema)

    def _require_column(self, name: str) -> None:
        if all(column.name != name for column in self.columns):
            raise ValueError(f"Table {self.name} has no column {name!r}.")


NOT_NULL = Rule("is never null", "{column} IS NULL")
NOT_BLANK = Rule("is never empty", "{column} = ''")
FINITE = Rule("is finite", "isnan({column}) OR abs({column}) = CAST('inf' AS DOUBLE)")
FRACTION = Rule("is from 0 to 1", "{column} NOT BETWEEN 0 AND 1")
UNIQUE = Rule("is unique", "count(*) OVER (PARTITION BY {column}) > 1")


def require_at_least(minimum: int) -> Rule:
    """Return the rule that no value is below `minimum`."""
    return Rule(f"is at least {minimum}", f"{{column}} < {minimum}")


def require_one_of(*values: str | int) -> Rule:
    """Return the rule that every value is one of `values`."""
    literals = ", ".join(map(repr, values))
    return Rule(f"is one of {literals}", f"{{column}} NOT IN ({literals})")


def require_unique_within(*columns: str) -> Rule:
    """Return the rule that no value occurs twice among the rows that are equal in `columns`."""
    key = ", ".join(columns)
    return Rule(
        f"is unique within {key}", f"{{column}} = lag({{column}}) OVER (PARTITION BY {key} ORDER BY {{column}})"
    )


def require_index_into(vocabulary: str) -> Rule:
    """Return the rule that every value is a valid index. The placeholder `{vocabulary}` gives the size."""
    return Rule(f"is an index into {vocabulary}", f"{{column}} < 0 OR {{column}} >= {{{vocabulary}}}")


def require_indices_into(vocabulary: str, may_be_empty: bool = False) -> Rule:
    """Return the rule that every value is an array of valid indices, as in `require_index_into`."""
    is_out_of_range = f"array_min({{column}}) < 0 OR array_max({{column}}) >= {{{vocabulary}}}"
    if may_be_empty:
        return Rule(f"holds indices into {vocabulary}", f"size({{column}}) > 0 AND ({is_out_of_range})")
    return Rule(f"holds one or more indices into {vocabulary}", f"size({{column}}) = 0 OR {is_out_of_range}")
