"""`python benchmarks/plot_results.py RESULTS_JSON IMAGE`: draws the plot of docs/results.md."""

import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from nightshelf.experiments.measurements import MEASUREMENTS_ADAPTER, Measurement

_NETWORK_COLOR = "#2a6fbb"
_BASELINE_COLOR = "#9aa0a6"
_BLEND_COLOR = "#e08a1e"
_MODEL_COLORS = {
    "blend": _BLEND_COLOR,
    **dict.fromkeys(("comet", "deepicf", "conet", "convncf"), _NETWORK_COLOR),
    **dict.fromkeys(("ease", "trending", "popularity"), _BASELINE_COLOR),
}
_LABEL_BOX = {"facecolor": "white", "linewidth": 0, "pad": 0}
# One panel per dataset, with the published results to mark on it.
_REFERENCE_VALUES: dict[str, dict[str, float]] = {
    "online-retail, mean of 4 dates": {},
    "ml-1m-ncf": {"HSTU-large, other split": 0.189},
    "amazon-beauty": {},
}


def draw_panel(axes: Axes, data_label: str, measurements: list[Measurement]) -> None:
    """Draw each model's full-ranking NDCG@10 on the dataset `data_label`."""
    by_model = {
        row.model: row
        for row in measurements
        if row.data == data_label and row.protocol == "full" and row.measure == "NDCG@10"
    }
    rows = [by_model[model] for model in _MODEL_COLORS]
    means = [row.mean for row in rows]
    axes.barh(list(_MODEL_COLORS), means, xerr=[row.margin for row in rows], color=_MODEL_COLORS.values())
    for index, row in enumerate(rows):
        axes.annotate(f" {row.mean:.3f}", (row.mean + row.margin, index), va="center", fontsize=9, bbox=_LABEL_BOX)
    for name, value in _REFERENCE_VALUES[data_label].items():
        axes.axvline(value, color="black", linestyle=":", linewidth=1)
        axes.annotate(f"{name} ", (value, len(rows) - 1), ha="right", va="center", fontsize=8)
    axes.set(title=data_label, xlabel="NDCG@10 over all unseen items", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.2)
    axes.locator_params("x", nbins=5)
    axes.spines[["top", "right"]].set_visible(False)


def main(results_path: str, image_path: str) -> None:
    measurements = MEASUREMENTS_ADAPTER.validate_json(Path(results_path).read_bytes())
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    panels = figure.subplots(1, len(_REFERENCE_VALUES), sharey=True)
    for axes, data_label in zip(panels, _REFERENCE_VALUES, strict=True):
        draw_panel(axes, data_label, measurements)
    figure.savefig(image_path, dpi=110)


if __name__ == "__main__":
    main(*sys.argv[1:])
