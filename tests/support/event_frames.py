"""Builds small Spark DataFrames of events."""

import datetime as dt

CUTOFF_TIME = dt.datetime(2011, 6, 1, tzinfo=dt.UTC)


def create_event_frame(spark, rows):
    """Each of `rows` holds a user id, an item id, and the event's age in days at `CUTOFF_TIME`, or None."""
    events = [
        (user_id, item_id, None if age_days is None else CUTOFF_TIME - dt.timedelta(age_days))
        for user_id, item_id, age_days in rows
    ]
    return spark.createDataFrame(events, "user_id string, item_id string, time timestamp")
