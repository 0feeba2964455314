"""Reads a run's events into Spark, with only the optional columns that its log uses."""

from pyspark.sql import DataFrame

from nightshelf.jobs import frames
from nightshelf.jobs.returns import add_return_times
from nightshelf.pipeline.context import RunContext
from nightshelf.schemas.tables import EVENTS, RETURNS


def read_event_frame(context: RunContext, with_strengths: bool, with_returns: bool) -> DataFrame:
    """Return `user_id`, `item_id`, `time` and, if event types differ in them, `roles`, partitioned by user.

    Args:
        context: The run. It may hold the events of an older version, which lack the optional columns.
        with_strengths: Whether to add `strength` if the events are weighted.
        with_returns: Whether to add `return_time` if the log has returns.
    """
    run = context.run
    has_returns = with_returns and run.get_table(RETURNS).open_dataset().count_rows() > 0
    optional_columns = {
        "strength": with_strengths and context.profile.weighted,
        "roles": context.profile.summary.has_event_roles,
        "quantity": has_returns,
    }
    columns = [name for name in EVENTS.schema.names if optional_columns.get(name, True)]
    events = frames.partition_by_user(frames.read_table(context.spark, run.get_table(EVENTS), columns))
    if not has_returns:
        return events
    returns = frames.partition_by_user(frames.read_table(context.spark, run.get_table(RETURNS)))
    return add_return_times(events.persist(), returns.persist())
