"""Splits events into training, validation and hold-out data.

The result is the column `first_cutoff`: the earliest `Cutoff` whose dataset includes the event. Events with
`return_time` also get `return_cutoff`: the earliest one that includes their return.
"""

import datetime as dt

from pyspark.sql import Column, DataFrame, Row, Window
from pyspark.sql import functions as F

from nightshelf.jobs.returns import has_role
from nightshelf.schemas.event_roles import SESSION_HOURS, EventRole
from nightshelf.schemas.log_summary import MAX_HOLDOUT_FRACTION, MIN_HOLDOUT_USER_COUNT
from nightshelf.schemas.step_results import SplitMethod
from nightshelf.schemas.tables import Cutoff

_METHODS_BY_PREFERENCE: tuple[SplitMethod, ...] = ("last_days", "last_basket", "hash")
_HASH_BUCKET_COUNT = 10  # the method "hash" holds out one bucket of (user, item) pairs


def assign_to_training(events: DataFrame) -> DataFrame:
    """Return `events` with a column `first_cutoff` that assigns every event to the training data."""
    first_cutoff = F.lit(int(Cutoff.BEFORE_VALIDATION))
    if "return_time" in events.columns:
        events = events.withColumn("return_cutoff", F.when(F.col("return_time").isNotNull(), first_cutoff))
    return events.withColumn("first_cutoff", first_cutoff)


def split_events(
    events: DataFrame, cutoff_time: dt.datetime, holdout_days: int, seed: int, repeats: bool = False
) -> tuple[DataFrame, dict[str, SplitMethod]]:
    """Select the hold-out, and then the validation data from the remaining events.

    Because of that order, nothing that an evaluated model is trained or tuned on depends on the hold-out.

    Args:
        events: Rows with `user_id`, `item_id` and `time`, and optionally `roles` and `return_time`.
        cutoff_time: The end of the hold-out period.
        holdout_days: The length of the hold-out period, and of the validation period before it.
        seed: The seed of the method "hash".
        repeats: Whether an item that the user has already seen can be a target.

    Returns:
        `events` with the column `first_cutoff`, and the split method under the keys "holdout" and "validation".
    """
    period = dt.timedelta(days=holdout_days)
    events = assign_to_training(events)

    masks = _build_split_masks(events, cutoff_time - period, seed, Cutoff.ALL)
    holdout_method = _choose_method(events, masks, _METHODS_BY_PREFERENCE, repeats)
    events = _assign_cutoff(events, masks[holdout_method], Cutoff.ALL)

    # A method that was unsuitable for the hold-out is not tried again.
    allowed_methods = _METHODS_BY_PREFERENCE[_METHODS_BY_PREFERENCE.index(holdout_method) :]
    masks = _build_split_masks(events, cutoff_time - 2 * period, seed, Cutoff.BEFORE_HOLDOUT)
    validation_method = _choose_method(events, masks, allowed_methods, repeats)
    events = _assign_cutoff(events, masks[validation_method], Cutoff.BEFORE_HOLDOUT)
    if "return_time" in events.columns:
        events = _assign_return_cutoffs(events, validation_method, cutoff_time - 2 * period, Cutoff.BEFORE_HOLDOUT)
        events = _assign_return_cutoffs(events, holdout_method, cutoff_time - period, Cutoff.ALL)
    return events, {"holdout": holdout_method, "validation": validation_method}


def _assign_cutoff(events: DataFrame, mask: Column, cutoff: Cutoff) -> DataFrame:
    return events.withColumn("first_cutoff", F.when(mask, int(cutoff)).otherwise(F.col("first_cutoff")))


def _assign_return_cutoffs(
    events: DataFrame, method: SplitMethod, start_time: dt.datetime, cutoff: Cutoff
) -> DataFrame:
    """Hold out the returns from `start_time` on, or from the user's held-out basket on."""
    if method == "hash":
        return events
    first_time = F.lit(start_time)
    if method == "last_basket":
        held_out_time = F.when(F.col("first_cutoff") == int(cutoff), F.col("time"))
        first_time = F.min(held_out_time).over(Window.partitionBy("user_id"))
    is_later = F.col("return_time") >= F.unix_micros(first_time)
    return events.withColumn("return_cutoff", F.when(is_later, int(cutoff)).otherwise(F.col("return_cutoff")))


def _is_training_event() -> Column:
    return F.col("first_cutoff") == int(Cutoff.BEFORE_VALIDATION)


def _build_split_masks(
    events: DataFrame, start_time: dt.datetime, seed: int, cutoff: Cutoff
) -> dict[SplitMethod, Column]:
    """Return, for each method, the condition for the training events that it would hold out."""
    user_window = Window.partitionBy("user_id", "first_cutoff")
    time = F.col("time")
    pair_hash = F.xxhash64(F.lit(seed), F.lit(int(cutoff)), "user_id", "item_id")
    is_target = has_role(events, EventRole.TARGET)
    last_target_time = F.max(F.when(is_target, time)).over(user_window)
    session_start_time = last_target_time - F.lit(dt.timedelta(hours=SESSION_HOURS))
    is_in_last_basket = time >= F.when(is_target, last_target_time).otherwise(session_start_time)
    has_earlier_event = F.min(F.when(is_target, time)).over(user_window) < last_target_time
    has_earlier_event |= F.min(time).over(user_window) < session_start_time
    masks: dict[SplitMethod, Column] = {
        "last_days": time >= F.lit(start_time),
        "last_basket": is_in_last_basket & has_earlier_event,
        "hash": (F.pmod(pair_hash, F.lit(_HASH_BUCKET_COUNT)) == 0)
        & (pair_hash > F.min(pair_hash).over(user_window)),
    }
    return {method: _is_training_event() & F.coalesce(mask, F.lit(False)) for method, mask in masks.items()}


def _choose_method(
    events: DataFrame, masks: dict[SplitMethod, Column], allowed_methods: tuple[SplitMethod, ...], repeats: bool
) -> SplitMethod:
    """Return the first of `allowed_methods` that leaves enough users with both a history and a target."""
    if "last_days" in allowed_methods:  # measured separately, because it needs no sort
        statistics = _measure_splits(events, {"last_days": masks["last_days"]}, repeats)
        has_enough_users = statistics["last_days"] >= MIN_HOLDOUT_USER_COUNT
        if has_enough_users and statistics["last_days_fraction"] <= MAX_HOLDOUT_FRACTION:
            return "last_days"
    if "last_basket" not in allowed_methods:
        return "hash"
    statistics = _measure_splits(events, masks, repeats)
    # If nearly every user has one basket, "last_basket" would evaluate models on very few users.
    min_user_count = min(MIN_HOLDOUT_USER_COUNT, max(1, statistics["hash"] / 2))
    return "last_basket" if statistics["last_basket"] >= min_user_count else "hash"


def _measure_splits(events: DataFrame, masks: dict[SplitMethod, Column], repeats: bool) -> Row:
    """Return the number of users that each method would evaluate, and the events' `last_days_fraction`."""
    masked_events = events.where(_is_training_event()).select(
        "user_id",
        "item_id",
        has_role(events, EventRole.TARGET).alias("is_target"),
        (has_role(events, EventRole.CONSUMED) & F.lit(not repeats)).alias("excludes_item"),
        *(mask.alias(method) for method, mask in masks.items()),
    )

    def is_target_pair(method: SplitMethod) -> Column:
        is_held_out = F.col(method)
        return F.bool_or(is_held_out & F.col("is_target")) & ~F.bool_or(~is_held_out & F.col("excludes_item"))

    pairs = masked_events.groupBy("user_id", "item_id").agg(
        F.count("*").alias("event_count"),
        F.count_if("last_days").alias("last_days_count"),
        *(F.bool_and(method).alias(f"{method}_holds_out_all") for method in masks),
        *(is_target_pair(method).alias(method) for method in masks),
    )
    users = pairs.groupBy("user_id").agg(
        F.sum("event_count").alias("event_count"),
        F.sum("last_days_count").alias("last_days_count"),
        *((F.bool_or(method) & ~F.bool_and(f"{method}_holds_out_all")).alias(method) for method in masks),
    )
    (statistics,) = users.agg(
        (F.sum("last_days_count") / F.sum("event_count")).alias("last_days_fraction"),
        *(F.count_if(method).alias(method) for method in masks),
    ).collect()
    return statistics
