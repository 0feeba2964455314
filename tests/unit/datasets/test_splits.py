import datetime as dt

import pandas as pd

from nightshelf.datasets.splits import PAIR_COLUMNS, read_leave_one_out_split, split_by_date


def list_pairs(frame):
    return frame[PAIR_COLUMNS].values.tolist()


def test_read_leave_one_out_split_converts_an_order_to_hourly_timestamps(tmp_path):
    (tmp_path / "train").write_text("0\t7\t1\t50\n0\t8\t1\t50\n0\t9\t1\t20\n1\t7\t1\t999\n")
    (tmp_path / "negatives").write_text("(0,5)\t1\t2\n(1,8)\t3\t4\n")
    split = read_leave_one_out_split(tmp_path / "train", tmp_path / "negatives", "order")
    assert list_pairs(split.events) == [["0", "9"], ["0", "8"], ["0", "7"], ["1", "7"]]
    assert split.events["timestamp"].dt.hour.tolist() == [21, 22, 23, 23]
    assert list_pairs(split.targets) == [["0", "5"], ["1", "8"]]
    assert split.negatives == {"0": ["1", "2"], "1": ["3", "4"]}


def test_split_by_date_targets_unseen_pairs_of_known_users_and_items():
    cutoff_time = dt.datetime(2011, 6, 1, tzinfo=dt.UTC)
    events = [
        ("a", "x", -1),
        ("b", "y", -1),
        ("a", "y", 0),
        ("a", "y", 1),  # a duplicate
        ("a", "x", 1),  # a seen item
        ("c", "x", 1),  # an unknown user
        ("a", "z", 1),  # an unknown item
        ("b", "x", 14),  # after the target period
    ]
    rows = [(user, item, cutoff_time + dt.timedelta(day)) for user, item, day in events]
    split = split_by_date(pd.DataFrame(rows, columns=[*PAIR_COLUMNS, "timestamp"]), cutoff_time, 14)
    assert list_pairs(split.events) == [["a", "x"], ["b", "y"]]
    assert list_pairs(split.targets) == [["a", "y"]]
