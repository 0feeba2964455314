"""Unpacks the archive that `generate.py` wrote, and compares current results with those that it records."""

import json
import tarfile
from pathlib import Path

import mlflow
import pytest

ARCHIVE = Path(__file__).with_name("format-1.tar.xz")


def extract_deployment(directory):
    with tarfile.open(ARCHIVE) as tar:
        tar.extractall(directory)
    return directory


def read_expected(deployment_directory):
    return json.loads((deployment_directory / "expected.json").read_text())


def select_known_keys(actual, expected):
    """Return `actual` without the keys that `expected` lacks, at any depth: a release may add keys."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: select_known_keys(actual[key], expected[key]) for key in expected if key in actual}
    return actual


def assert_same_predictions(actual, expected):
    """Both are results of `predict_lists`. Scores may differ by the rounding of another CPU or torch version."""
    for request, columns in expected.items():
        assert actual[request] == columns | {"score": pytest.approx(columns["score"], rel=1e-3, abs=1e-4)}, request
        assert list(actual[request]) == list(columns)


def get_tracking_uri():
    """Return the URI of the MLflow store of the workspace in the current directory."""
    return f"sqlite:///{Path('workspace/mlflow.db').resolve()}"


def load_champion():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", get_tracking_uri())
        return mlflow.pyfunc.load_model("models:/nightshelf@champion")
