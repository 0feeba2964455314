"""The model that `mlflow.pyfunc.load_model` returns. Each logged model stores this module's path."""

import traceback
from typing import Any

import pandas as pd
import pyarrow as pa
import torch
from mlflow import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema, TensorSpec
from mlflow.types.schema import Array, Object, Property

from nightshelf.models.dataset import lookup_indices
from nightshelf.registry.model_requests import INPUT_SCHEMA, install_server_parsers, parse_request
from nightshelf.scoring.list_rules import build_policy
from nightshelf.scoring.recommender import Recommender
from nightshelf.storage.location import Location
from nightshelf.storage.model_files import load_model, load_rule_tensors

_ITEM_TYPES = {
    "item_id": DataType.string,
    "rank": DataType.integer,
    "score": DataType.float,
    "source": DataType.string,
    "is_repeat": DataType.boolean,
}
# Replaces the best item of an empty list. MLflow's UDF casts each column to a NumPy type, which has no null.
_NO_ITEM = {"item_id": "", "rank": 0, "score": 0.0, "source": "", "is_repeat": False}


def build_signature(top_n: int) -> ModelSignature:
    """Return the model's signature, with `top_n` as the default list length.

    `spark_udf` takes its result type from the outputs, so they cover the result for both values of `per`.
    """
    item_type = Object([Property(name, data_type) for name, data_type in _ITEM_TYPES.items()])
    outputs: list[ColSpec | TensorSpec] = [
        ColSpec(DataType.string, "user_id"),
        *(ColSpec(data_type, name) for name, data_type in _ITEM_TYPES.items()),
        ColSpec(Array(item_type), "items", required=False),
    ]
    params = [
        ParamSpec("top_n", DataType.long, top_n),
        ParamSpec("blocked", DataType.string, [], (-1,)),
        ParamSpec("per", DataType.string, "row"),
    ]
    return ModelSignature(inputs=INPUT_SCHEMA, outputs=Schema(outputs), params=ParamSchema(params))


class ListModel:
    """Recommends from the events that the model was trained on, plus any `history` in the request."""

    def __init__(self, directory: Location) -> None:
        self._checkpoint, self._dataset = load_model(directory)
        self._rule_tensors = load_rule_tensors(directory)
        self._recommender = Recommender(self._checkpoint.create_scorer(self._dataset))
        self._user_indices = {user_id: index for index, user_id in enumerate(self._dataset.user_ids)}
        self._item_ids = frozenset(self._dataset.item_ids)

    def predict(self, model_input: pd.DataFrame, params: dict[str, Any]) -> pd.DataFrame:
        """Return a row for each listed item or, with `per = "user"` and in a Spark UDF, for each input row."""
        per = params.get("per", "row")  # the signature of an older logged model lacks it
        if per not in ("row", "user"):
            raise MlflowException.invalid_parameter_value(f"per must be 'row' or 'user', got {per!r}.")
        if params["top_n"] < 1:
            raise ValueError(f"top_n must be 1 or more, got {params['top_n']}.")
        requests = parse_request(model_input, self._user_indices, self._item_ids)
        histories: dict[str, list[str]] = {}
        for user_id, history in requests:
            histories.setdefault(user_id, []).extend(history)
        lists = self._compute_lists(histories, params["top_n"], list(params["blocked"]))
        if per == "user" or _is_in_spark_udf():
            return _nest_lists(lists, [user_id for user_id, _ in requests])
        return lists.to_pandas()

    def _compute_lists(self, histories: dict[str, list[str]], top_n: int, blocked: list[str]) -> pa.RecordBatch:
        policy = build_policy(top_n, self._rule_tensors)
        if blocked:
            policy = policy.with_blocked_items(lookup_indices(self._dataset.item_ids, blocked) >= 0)
        if any(history or user_id not in self._user_indices for user_id, history in histories.items()):
            dataset = self._dataset.with_histories(histories)
            recommender = Recommender(self._checkpoint.create_scorer(dataset))
            return recommender.compute_list_rows(lookup_indices(list(histories), dataset.user_ids), policy)
        users = torch.tensor([self._user_indices[user_id] for user_id in histories], dtype=torch.long)
        return self._recommender.compute_list_rows(users, policy)


def _nest_lists(lists: pa.RecordBatch, user_ids: list[str]) -> pd.DataFrame:
    """Return a row for each of `user_ids`, with the best item's columns and the whole list in `items`."""
    items_by_user: dict[str, list[dict[str, Any]]] = {user_id: [] for user_id in user_ids}
    for row in lists.to_pylist():
        items_by_user[row.pop("user_id")].append(row)
    rows = []
    for user_id in user_ids:
        items = items_by_user[user_id]
        rows.append({"user_id": user_id, **(items[0] if items else _NO_ITEM), "items": items})
    return pd.DataFrame(rows, columns=["user_id", *_ITEM_TYPES, "items"])


def _is_in_spark_udf() -> bool:
    """Inspect the stack: MLflow passes no caller information, and `mapInPandas` also sets Spark's task context."""
    return any(
        frame.f_code.co_qualname.startswith("spark_udf.<locals>.") for frame, _ in traceback.walk_stack(None)
    )


def _load_pyfunc(data_path: str) -> ListModel:
    """Load the model. MLflow calls this function by name."""
    install_server_parsers()
    return ListModel(Location.from_path(data_path))
