"""Matches returns to the events that they cancel."""

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole

_PAIR_COLUMNS = ["user_id", "item_id"]
_QUANTITY_TYPE = "decimal(20, 4)"  # its sums are exact


def has_role(events: DataFrame, role: EventRole) -> Column:
    """Return the condition for the rows of `events` that have `role`. The column `roles` is optional."""
    if "roles" not in events.columns:
        return F.lit(role in DEFAULT_ROLES)
    return F.col("roles").bitwiseAND(role.value) != 0


def get_event_microseconds() -> Column:
    """Return the column `time` in microseconds since 1970, or 0 in a log without times."""
    return F.coalesce(F.unix_micros("time"), F.lit(0))


def add_return_times(events: DataFrame, returns: DataFrame) -> DataFrame:
    """Return `events` with `return_time`: when a return cancelled each, in microseconds, or null.

    An event is cancelled by the first return that leaves the user with no more units of the item than they had
    before that event. So the latest purchase is cancelled first, with the views that led to it, and a partial
    return cancels nothing. A return without a quantity returns the whole purchase before it.

    Args:
        events: Rows of the table `events`, with `quantity`.
        returns: Rows of the table `returns`.
    """
    events = events.withColumn("microseconds", get_event_microseconds())
    purchased = F.when(has_role(events, EventRole.CONSUMED), F.coalesce("quantity", F.lit(1))).cast(_QUANTITY_TYPE)
    event_rows = events.join(returns, _PAIR_COLUMNS, "left_semi").select(
        *_PAIR_COLUMNS, "microseconds", purchased.alias("purchased"), F.lit(False).alias("is_return")
    )
    return_rows = returns.select(
        *_PAIR_COLUMNS,
        get_event_microseconds().alias("microseconds"),
        F.col("quantity").cast(_QUANTITY_TYPE).alias("returned"),
        F.lit(True).alias("is_return"),
    )
    pair = Window.partitionBy(*_PAIR_COLUMNS)
    history = pair.orderBy("microseconds", "is_return")
    last_purchased = F.max(F.when(F.col("purchased").isNotNull(), F.struct("microseconds", "purchased"))).over(
        history
    )
    returned = F.coalesce("returned", last_purchased["purchased"], F.lit(1))
    quantity_changes = event_rows.unionByName(return_rows, allowMissingColumns=True).withColumn(
        "quantity_delta", F.when(F.col("is_return"), -returned).otherwise(F.coalesce("purchased", F.lit(0)))
    )
    quantity_changes = quantity_changes.withColumns(
        {
            "units_after": F.sum("quantity_delta").over(history),
            "units_before": F.coalesce(
                F.sum("quantity_delta").over(
                    pair.orderBy("microseconds").rangeBetween(Window.unboundedPreceding, -1)
                ),
                F.lit(0),
            ),
        }
    )
    pair_returns = F.collect_list(F.when(F.col("is_return"), F.struct("microseconds", "units_after"))).over(pair)
    cancelling_returns = F.filter(
        "pair_returns",
        lambda entry: (
            (entry["microseconds"] >= F.col("microseconds")) & (entry["units_after"] <= F.col("units_before"))
        ),
    )
    cancellations = (
        quantity_changes.withColumn("pair_returns", pair_returns)
        .where(~F.col("is_return"))
        .select(
            *_PAIR_COLUMNS, "microseconds", F.array_min(cancelling_returns)["microseconds"].alias("return_time")
        )
        .where(F.col("return_time").isNotNull())
        .distinct()
    )
    return events.join(cancellations, [*_PAIR_COLUMNS, "microseconds"], "left").drop("microseconds", "quantity")
