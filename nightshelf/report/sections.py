"""Computes what the report shows from a release's tables."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from nightshelf.report.charts import Chart
from nightshelf.schemas.manifest import Comparison
from nightshelf.schemas.published import OUTCOMES, PANEL, PUBLISHED_ITEMS, RUNS, WITHDRAWN
from nightshelf.storage.history import get_history_table
from nightshelf.storage.releases import Release

type Row = Mapping[str, Any]  # a table's row, which only a template reads

# Each popularity band, with the cumulative fraction of the items at which it ends.
_POPULARITY_BANDS = {"The top 1%": 0.01, "The next 9%": 0.1, "The next 40%": 0.5, "The other half": 1}
_CONCENTRATION_ITEM_COUNTS = (1, 10, 100, 1000)
_MAX_CHART_DATE_COUNT = 60
_SAMPLE_POOL_SIZE = 200
_SAMPLE_QUANTILES = (0.15, 0.55, 0.9)  # of history length: a light, a typical and a heavy user


@dataclass(frozen=True)
class PopularityBand:
    name: str
    list_fraction: float
    history_fraction: float


@dataclass(frozen=True)
class Concentration:
    item_count: int
    list_fraction: float
    history_fraction: float


@dataclass(frozen=True)
class Coverage:
    listed_item_count: int
    excluded_counts: Mapping[str, int]  # by reason
    bands: list[PopularityBand]
    concentration: list[Concentration]


@dataclass(frozen=True)
class OutcomeSummary:
    hits: int
    popularity_hits: int
    rows: list[Row]
    chart: Chart


@dataclass(frozen=True)
class SampleUser:
    id: str
    history: list[Row]
    list_rows: list[Row]
    titles: Mapping[str, str]


def rank_models(comparison: Comparison) -> list[Row]:
    """Return each model's `name` and metrics, best first."""
    return [{"name": name, **asdict(metrics)} for name, metrics in comparison.rank_models()]


def build_learning_curves(comparison: Comparison) -> dict[str, Chart]:
    """Return a chart for each network, all on one scale. A stage continues from the previous one's last epoch."""
    curves = {name: result.curves for name, result in comparison.models.items() if result.curves}
    max_value = max(
        (value for stages in curves.values() for curve in stages.values() for value in curve), default=0
    )
    charts = {}
    for name, stages in curves.items():
        series = {}
        epoch_count = 0
        for stage, curve in stages.items():
            series[stage.replace("_", " ")] = list(enumerate(curve, epoch_count + 1))
            epoch_count += len(curve)
        charts[name] = Chart.from_series(series, "1", f"{epoch_count} validations", max_value)
    return charts


def compute_coverage(release: Release) -> Coverage:
    """Compare how the lists' rows and the histories' entries are distributed over the items."""
    items = release.get_table(PUBLISHED_ITEMS).read(columns=["users", "lists", "barred"])
    items = items.filter(pc.field("users") > 0).sort_by([("users", "descending")])
    user_counts = items["users"].to_numpy()
    list_counts = items["lists"].to_numpy()
    bands = []
    start = 0
    for name, fraction in _POPULARITY_BANDS.items():
        end = math.ceil(fraction * len(items))
        if end > start:
            list_fraction = list_counts[start:end].sum() / max(1, list_counts.sum())
            bands.append(PopularityBand(name, list_fraction, user_counts[start:end].sum() / user_counts.sum()))
        start = end
    return Coverage(
        listed_item_count=int(np.count_nonzero(list_counts)),
        excluded_counts=Counter(map(str, items["barred"].drop_null().to_pylist())),
        bands=bands,
        concentration=compute_concentration(list_counts, user_counts),
    )


def compute_concentration(list_counts: NDArray[np.int64], user_counts: NDArray[np.int64]) -> list[Concentration]:
    """Compute the fractions of list rows and of history entries that the top 1, 10, 100 and 1,000 items hold.

    Each side is ranked by its own counts. Popularity bands miss lists that concentrate on unpopular items.

    Args:
        list_counts: The number of lists that hold each item.
        user_counts: The number of users who have each item.
    """
    list_fractions = np.sort(list_counts)[::-1].cumsum() / max(1, int(list_counts.sum()))
    history_fractions = np.sort(user_counts)[::-1].cumsum() / max(1, int(user_counts.sum()))
    return [
        Concentration(item_count, float(list_fractions[item_count - 1]), float(history_fractions[item_count - 1]))
        for item_count in _CONCENTRATION_ITEM_COUNTS
        if item_count <= len(list_counts)
    ]


def build_turnover_chart(release: Release) -> Chart | None:
    """Chart the turnover of each date up to the release's. Return None for fewer than two dates."""
    manifest = release.manifest
    is_earlier = (pc.field("as_of_date") < manifest.date) & (pc.field("status") != WITHDRAWN)
    runs = get_history_table(release.workspace, RUNS).read(where=is_earlier & pc.field("turnover").is_valid())
    # A date that was published twice was compared with the previous date only the first time.
    rows = runs.sort_by([("updated_at", "descending")]).to_pylist()
    turnover_by_date = {row["as_of_date"]: row["turnover"] for row in rows}
    if manifest.lists.turnover is not None:
        turnover_by_date[manifest.date] = manifest.lists.turnover
    dates = sorted(turnover_by_date)[-_MAX_CHART_DATE_COUNT:]
    if len(dates) < 2:
        return None
    points = [(date.toordinal(), turnover_by_date[date]) for date in dates]
    return Chart.from_series({"turnover": points}, str(dates[0]), str(dates[-1]))


def summarize_outcomes(release: Release) -> OutcomeSummary | None:
    """Summarize how earlier lists predicted later events. Return None if no user has returned yet."""
    rows: list[Row] = [row for row in release.get_table(OUTCOMES).read().to_pylist() if row["users"]]
    rows = rows[-_MAX_CHART_DATE_COUNT:]
    if not rows:
        return None
    columns_by_label = {"the lists": "hit_rate", "popularity": "popularity_hit_rate"}
    series = {
        label: [(row["as_of_date"].toordinal(), row[column]) for row in rows]
        for label, column in columns_by_label.items()
    }
    return OutcomeSummary(
        hits=sum(row["hits"] for row in rows),
        popularity_hits=sum(row["popularity_hits"] for row in rows),
        rows=rows,
        chart=Chart.from_series(series, str(rows[0]["as_of_date"]), str(rows[-1]["as_of_date"])),
    )


def load_check_results(release: Release) -> dict[str, list[Row]]:
    """Return each rule's result, by table."""
    results = defaultdict(list)
    for file in release.run.checks_directory.list_files():
        for result in file.read_json():
            results[result["table"]].append(result)
    return results


def select_sample_users(release: Release) -> list[SampleUser]:
    panel_ids = release.get_table(PANEL).read(columns=["user_id"])["user_id"].unique()
    pool_ids = panel_ids[:: max(1, len(panel_ids) // _SAMPLE_POOL_SIZE)].to_pylist()
    histories: dict[str, list[Row]] = defaultdict(list)
    for row in release.read_histories(pool_ids).to_pylist():
        histories[row["user_id"]].append(row)
    if not histories:
        return []
    ids_by_length = sorted(histories, key=lambda user_id: (len(histories[user_id]), user_id))
    samples = []
    for user_id in dict.fromkeys(ids_by_length[int(quantile * len(histories))] for quantile in _SAMPLE_QUANTILES):
        list_rows: list[Row] = list(release.read_list(user_id).to_pylist())
        rows = [*histories[user_id], *list_rows]
        titles = release.read_titles(row.get(column) for row in rows for column in ("item_id", "because_item_id"))
        samples.append(SampleUser(user_id, histories[user_id], list_rows, titles))
    return samples
