"""Counts item co-occurrences: the users who have both i and j among their most recent items."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F


def count_item_pairs(by_user: DataFrame, history_cap: int) -> DataFrame:
    """Return the rows of the table `pair_counts`, with i < j.

    Args:
        by_user: Rows of the table `by_user`.
        history_cap: The number of each user's most recent items that count. A user adds at most history_cap² / 2
            pairs, so the work is linear in the number of events.
    """
    recent_items = F.sort_array(F.slice(F.reverse("item_indices"), 1, history_cap))
    histories = by_user.select("cut", recent_items.alias("items"))
    first_items = histories.select("cut", "items", F.posexplode("items").alias("position", "i"))
    # `posexplode` counts from 0 and `slice` from 1, so the item after i is at position + 2.
    later_items = F.slice("items", F.col("position") + 2, F.lit(history_cap))
    pairs = first_items.select("cut", "i", F.explode(later_items).alias("j"))
    return pairs.groupBy("cut", "i", "j").agg(F.count("*").alias("users")).select("cut", "i", "j", "users")
