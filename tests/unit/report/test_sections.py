"""The report must show lists that concentrate on a few items, whether or not those are popular."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa

from nightshelf.report import sections


def test_compute_coverage_reports_concentration_on_unpopular_items():
    items = pa.table(
        {"users": [5] * 10 + [1] * 50, "lists": [0] * 40 + [1] * 10 + [9] * 10, "barred": pa.nulls(60)}
    )
    release = SimpleNamespace(get_table=lambda _: SimpleNamespace(read=lambda columns: items))
    assert sections.compute_coverage(release).concentration == [
        sections.Concentration(item_count=1, list_fraction=0.09, history_fraction=0.05),
        sections.Concentration(item_count=10, list_fraction=0.9, history_fraction=0.5),
    ]


def test_compute_concentration_handles_empty_lists():
    (row,) = sections.compute_concentration(np.array([0, 0]), np.array([1, 1]))
    assert row.list_fraction == 0
