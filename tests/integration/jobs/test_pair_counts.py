from nightshelf.jobs.pair_counts import count_item_pairs


def test_count_item_pairs_uses_only_each_users_most_recent_items(spark):
    by_user = spark.createDataFrame([(2, [9, 3, 1, 2]), (2, [2, 1]), (2, [5])], "cut int, item_indices array<int>")
    rows = count_item_pairs(by_user, history_cap=3).collect()
    assert sorted(map(tuple, rows)) == [(2, 1, 2, 2), (2, 1, 3, 1), (2, 2, 3, 1)]
