"""Parses the requests of a logged model, in each form that MLflow passes on."""

import numbers
import re
from collections.abc import Callable, Container
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from mlflow import MlflowException
from mlflow.pyfunc import scoring_server
from mlflow.types import ColSpec, Schema
from mlflow.types.schema import AnyType

# Under a string type MLflow rejects numeric ids, and under an array type a `history` that only some rows have.
_ANY_TYPE = AnyType()  # type: ignore[no-untyped-call]
INPUT_SCHEMA = Schema([ColSpec(_ANY_TYPE, "user_id"), ColSpec(_ANY_TYPE, "history", required=False)])
_SEQUENCE_TYPES = (list, tuple, np.ndarray)


def parse_request(
    request: pd.DataFrame, user_ids: Container[str], item_ids: Container[str]
) -> list[tuple[str, list[str]]]:
    """Return each row's user id and history, spelled as in the model's vocabularies `user_ids` and `item_ids`."""
    if len(request) == 1 and isinstance(request["user_id"].iloc[0], _SEQUENCE_TYPES):
        request = pd.DataFrame(request.iloc[0].to_dict())  # MLflow converts a dict of columns to one row
    histories = request["history"] if "history" in request else [None] * len(request)
    return [
        (_parse_id(user, user_ids, "user_id"), _parse_history(history, item_ids))
        for user, history in zip(request["user_id"].to_numpy(), histories, strict=True)
    ]


def _parse_history(history: Any, item_ids: Container[str]) -> list[str]:
    if isinstance(history, _SEQUENCE_TYPES):
        return [_parse_id(item, item_ids, "history") for item in history if not _is_missing(item)]
    if _is_missing(history):
        return []
    raise MlflowException.invalid_parameter_value(f"history must be a list of item ids or null, got {history!r}.")


def _parse_id(value: Any, vocabulary: Container[str], column: str) -> str:
    if _is_missing(value):
        raise MlflowException.invalid_parameter_value(f"every row needs a {column}")
    if isinstance(value, bool) or not isinstance(value, str | numbers.Number):
        raise MlflowException.invalid_parameter_value(f"An id in {column} must be text or a number, got {value!r}.")
    text = str(value)
    if isinstance(value, float | np.floating):
        if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
            raise MlflowException.invalid_parameter_value(
                f"The id {value} in {column} is a float too large to be exact. Pass it as text or as an integer."
            )
        text = np.format_float_positional(value, trim="0")
    # A log that spells its ids like 10008.0 is usually stored without the suffix.
    stem = text.removesuffix(".0")
    if text in vocabulary or not re.fullmatch(r"-?\d+", stem):
        return text
    if isinstance(value, str):
        return stem if stem in vocabulary else text
    return f"{stem}.0" if stem not in vocabulary and f"{stem}.0" in vocabulary else stem


def _is_missing(value: Any) -> bool:
    return pd.api.types.is_scalar(value) and bool(pd.isna(value))


@cache
def install_server_parsers() -> None:
    """Replace two parsers of MLflow's scoring server, for models with `INPUT_SCHEMA` only.

    No signature can configure them. One stacks `instances` into arrays, which fails on histories of different
    lengths and loses which row a partly given `history` belongs to. The other reads the id `007` in CSV as 7.
    """
    for name, parser in (("parse_tf_serving_input", _parse_json_payload), ("parse_csv_input", _parse_csv_payload)):
        if default_parser := getattr(scoring_server, name, None):
            setattr(scoring_server, name, partial(_dispatch_by_schema, parser, default_parser))


def _dispatch_by_schema(
    parser: Callable[..., Any], default_parser: Callable[..., Any], *args: Any, **kwargs: Any
) -> Any:
    return (parser if kwargs.get("schema") == INPUT_SCHEMA else default_parser)(*args, **kwargs)


def _parse_json_payload(payload: dict[str, Any], schema: Schema) -> pd.DataFrame:
    """The value of `inputs` or `instances` is a dict of columns, a list of records or ids, or one record or id."""
    (data,) = payload.values()
    if isinstance(data, dict) and isinstance(data.get("user_id"), list):
        try:
            return pd.DataFrame(data, dtype=object)
        except ValueError:
            raise MlflowException.invalid_parameter_value(
                "user_id and history must have the same length."
            ) from None
    rows = data if isinstance(data, list) else [data]
    records = [row if isinstance(row, dict) else {"user_id": row} for row in rows]
    return pd.DataFrame(records, columns=schema.input_names(), dtype=object)


def _parse_csv_payload(csv_input: Any, schema: Schema) -> pd.DataFrame:
    try:
        return pd.read_csv(csv_input, dtype=str, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"The request is not valid CSV: {error}") from None
