"""Stops a run whose tables break their rules."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

from nightshelf.pipeline.context import RunContext
from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.table_schema import Table

if TYPE_CHECKING:
    from nightshelf.jobs.table_checks import Frame


def enforce_table_checks(
    context: RunContext,
    step_name: str,
    frames: Mapping[Table, Frame],
    parameters: Mapping[str, object],
    row_counts: Mapping[Table, int] | None = None,
    error_type: type[NightshelfError] = NightshelfError,
) -> int:
    """Validate tables, store every result, and return the number of checks that passed.

    Args:
        context: The run.
        step_name: Names the file that holds the results.
        frames: The rows of each table, with any further columns that its rules read.
        parameters: The values of the placeholders in the rules' SQL.
        row_counts: The exact number of rows that a table must have.
        error_type: The exception to raise if a check fails. Its message names the table, the column and the rule.
    """
    from nightshelf.jobs.table_checks import validate_tables  # Great Expectations takes seconds to import

    results = validate_tables(frames, parameters, row_counts)
    (context.run.checks_directory / f"{step_name}.json").write_json([asdict(result) for result in results])
    if failures := [result for result in results if not result.passed]:
        raise error_type(f"A check failed, so nothing is published: {'; '.join(map(str, failures))}.")
    return len(results)
