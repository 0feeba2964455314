import numpy as np
import pandas as pd
import pytest

from nightshelf.experiments.measurements import MEASUREMENTS_ADAPTER, save_measurements, summarize_user_metrics
from nightshelf.storage.location import Location


def create_frame(values):
    return pd.DataFrame({"user_id": range(len(values)), "protocol": "full", "measure": "HR@10", "value": values})


def summarize_splits(*values_by_split, model_label="model"):
    (measurement,) = summarize_user_metrics(
        "data", model_label, [create_frame(values) for values in values_by_split]
    )
    return measurement


def test_summarize_user_metrics_gives_an_interval_with_95_percent_coverage():
    generator = np.random.default_rng(0)
    measurements = [summarize_splits((generator.random(400) < 0.3).astype(float)) for _ in range(300)]
    coverage = np.mean([abs(measurement.mean - 0.3) < measurement.margin for measurement in measurements])
    assert coverage == pytest.approx(0.95, abs=0.03)


def test_summarize_user_metrics_weights_splits_equally():
    assert summarize_splits([0.0, 1, 1, 1], [0.0, 0.5]).mean == 0.5


def test_summarize_user_metrics_keeps_the_margin_for_a_duplicated_split():
    values = [0.0, 1, 1, 1]
    assert summarize_splits(values, values).margin == pytest.approx(summarize_splits(values).margin)


def test_save_measurements_replaces_only_entries_with_the_same_labels(tmp_path):
    file = Location.from_path(tmp_path / "results.json")
    for model_label, value in (("ease", 0.1), ("comet", 0.2), ("ease", 0.3)):
        save_measurements(file, [summarize_splits([value], model_label=model_label)])
    stored = MEASUREMENTS_ADAPTER.validate_json(file.read_bytes())
    assert [(measurement.model, measurement.mean) for measurement in stored] == [("comet", 0.2), ("ease", 0.3)]
