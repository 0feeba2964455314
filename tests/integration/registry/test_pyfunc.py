"""A logged model through `predict`, the real scoring server on loopback, and a real Spark UDF."""

import os
import sys
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests

from nightshelf.models.ease import EaseConfig
from nightshelf.registry.store import Registry
from nightshelf.storage.workspace import Workspace
from nightshelf.training.trainer import Trainer
from tests.support.commands import wait_until
from tests.support.datasets import build_dataset, build_training_data
from tests.support.services import find_free_ports, is_port_open, run_daemon

# Items 10 to 12 co-occur, and so do 20 to 22. The user `all` has every item.
HISTORIES = {"1": [0, 1], "2": [3, 4], "007": [0, 2], "7": [3, 5], "a": [0, 1, 2], "b": [3, 4, 5], "all": range(6)}
ITEM_IDS = ["10", "11", "12", "20", "21", "22"]
EXPECTED_PAIRS = [("1", "12"), ("2", "22")]
EXPECTED_PAIRS_WITH_HISTORY = [("1", "12"), ("new", "20")]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    workspace = Workspace.open(tmp_path_factory.mktemp("serving"))
    workspace.create()
    dataset = build_dataset(list(HISTORIES.values()), len(ITEM_IDS), list(HISTORIES), ITEM_IDS)
    checkpoint = Trainer(build_training_data(dataset), 0).fit(EaseConfig(l2=(10.0,)))
    registry = Registry(workspace, "serving", None)
    with registry.start_run("ease", {}, {}) as run:
        run.log_model(checkpoint, dataset, 1)
    (file,) = Path(workspace.root.path).glob("mlartifacts/**/MLmodel")
    return str(file.parent)


@pytest.fixture(scope="module")
def model(model_directory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(sys, "path", sys.path.copy())
        return mlflow.pyfunc.load_model(model_directory)


@pytest.fixture(scope="module")
def invocations_url(model_directory, tmp_path_factory):
    (port,) = find_free_ports(1)
    command = [sys.executable, "-m", "mlflow", "models", "serve", f"--model-uri={model_directory}"]
    command += ["--env-manager=local", "--host=127.0.0.1", f"--port={port}"]
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"  # MLflow runs `uvicorn` by name
    with run_daemon(command, tmp_path_factory.mktemp("server") / "server.log", PATH=search_path) as process:
        wait_until(lambda: is_port_open(port) or process.poll() is not None, timeout=300)
        yield f"http://127.0.0.1:{port}/invocations"


def read_pairs(response):
    assert response.status_code == 200, response.text
    return [(row["user_id"], row["item_id"]) for row in response.json()["predictions"]]


@pytest.mark.parametrize("user_ids", [["1", "2"], [1, 2], [1.0, 2.0], ["1.0", "2.0"], [1, "2"]])
def test_predict_takes_text_and_numeric_ids(model, user_ids):
    result = model.predict(pd.DataFrame({"user_id": user_ids}))
    assert list(zip(result["user_id"], result["item_id"], strict=True)) == EXPECTED_PAIRS


def test_predict_takes_a_dict_of_columns(model):
    assert model.predict({"user_id": ["1", "2"]})["item_id"].tolist() == ["12", "22"]


def test_predict_returns_a_row_for_each_listed_item(model):
    result = model.predict(pd.DataFrame({"user_id": ["1", "1"]}), {"top_n": 2})
    assert list(result) == ["user_id", "item_id", "rank", "score", "source", "is_repeat"]
    assert result["rank"].tolist() == [1, 2]


def test_predict_per_user_returns_a_row_for_each_input_row(model):
    result = model.predict(pd.DataFrame({"user_id": ["2", "all", "1", "2"]}), {"per": "user"})
    assert [[item["item_id"] for item in items] for items in result["items"]] == [["22"], [], ["12"], ["22"]]


@pytest.mark.parametrize("per", ["row", "user"])
def test_predict_returns_no_rows_for_no_users(model, per):
    assert model.predict(pd.DataFrame({"user_id": []}), {"per": per}).empty


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        ({"inputs": {"user_id": ["1", "2"]}}, EXPECTED_PAIRS),
        ({"inputs": {"user_id": [1, 2]}}, EXPECTED_PAIRS),
        ({"inputs": [1, "2"]}, EXPECTED_PAIRS),
        ({"inputs": {"user_id": "new", "history": [21, 22]}}, EXPECTED_PAIRS_WITH_HISTORY[1:]),
        ({"inputs": {"user_id": [1, "new"], "history": [None, ["21", "22"]]}}, EXPECTED_PAIRS_WITH_HISTORY),
        ({"inputs": [{"user_id": 1}, {"user_id": "new", "history": [21, 22]}]}, EXPECTED_PAIRS_WITH_HISTORY),
        ({"instances": [{"user_id": "1"}, {"user_id": 2}]}, EXPECTED_PAIRS),
        ({"instances": [{"user_id": 1}, {"user_id": "new", "history": [21, 22]}]}, EXPECTED_PAIRS_WITH_HISTORY),
        (
            {"instances": [{"user_id": 1, "history": [10]}, {"user_id": "new", "history": [21, 22]}]},
            EXPECTED_PAIRS_WITH_HISTORY,
        ),
        ({"dataframe_records": [{"user_id": 1}, {"user_id": 2}]}, EXPECTED_PAIRS),
        (
            {"dataframe_records": [{"user_id": "1"}, {"user_id": "new", "history": ["21", 22]}]},
            EXPECTED_PAIRS_WITH_HISTORY,
        ),
        ({"dataframe_split": {"columns": ["user_id"], "data": [[1], [2]]}}, EXPECTED_PAIRS),
        (
            {"dataframe_split": {"columns": ["user_id", "history"], "data": [[1, None], ["new", [21, 22]]]}},
            EXPECTED_PAIRS_WITH_HISTORY,
        ),
    ],
)
def test_server_accepts_every_request_format(invocations_url, payload, expected):
    assert read_pairs(requests.post(invocations_url, json=payload)) == expected


def test_server_applies_params(invocations_url):
    payload = {"instances": [1], "params": {"top_n": 6, "blocked": ["12"]}}
    assert {item for _, item in read_pairs(requests.post(invocations_url, json=payload))} == {"20", "21", "22"}


def test_server_keeps_leading_zeros_in_csv(invocations_url):
    response = requests.post(invocations_url, "user_id\n007\n7\n", headers={"Content-Type": "text/csv"})
    assert read_pairs(response) == [("007", "11"), ("7", "21")]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        ({"instances": [{"user_id": 1}, {"history": [10]}]}, "needs a user_id"),
        ({"inputs": [{"user_id": 1, "history": "10"}]}, "must be a list"),
        ({"inputs": {"user_id": [1, 2], "history": [[10]]}}, "same length"),
        ({"dataframe_records": [{"user_id": 1e17}]}, "too large"),
        ({"inputs": [{"user_id": {"id": 1}}]}, "text or a number"),
        ({"inputs": [1], "params": {"per": "item"}}, "per must be"),
    ],
)
def test_server_rejects_an_invalid_request_with_its_cause(invocations_url, payload, cause):
    response = requests.post(invocations_url, json=payload)
    assert response.status_code == 400
    assert cause in response.json()["message"]


class TestSparkUdf:
    def test_udf_returns_each_users_list(self, spark, model_directory, model):
        users = spark.createDataFrame([(2,), (1,), (2,)], "id long").coalesce(1)
        recommend = mlflow.pyfunc.spark_udf(spark, model_directory, params={"top_n": 2})
        lists = users.select(recommend("id").alias("result")).selectExpr("result.user_id", "inline(result.items)")
        predicted = model.predict(pd.DataFrame({"user_id": ["2", "1"]}), {"top_n": 2}).to_dict("records")
        assert [row.asDict() for row in lists.collect()] == [*predicted, *predicted[:2]]

    def test_udf_takes_a_partly_given_history(self, spark, model_directory):
        rows = [("1", None), ("new", ["21", "22"]), ("all", [])]
        users = spark.createDataFrame(rows, "user_id string, history array<string>").coalesce(1)
        recommend = mlflow.pyfunc.spark_udf(spark, model_directory)
        results = users.select(recommend("user_id", "history").alias("result")).select("result.*").collect()
        assert [[item.item_id for item in result["items"]] for result in results] == [["12"], ["20"], []]
        assert [result.item_id for result in results] == ["12", "20", ""]
