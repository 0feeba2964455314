"""The value types of settings, each with its parsing and validation."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

UNIX_TIME_FORMAT = "%s"


def _validate_deployment_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise ValueError("it is used in URIs and DAG ids, so use 1 to 64 of the letters a to z, digits, - and _")
    return name


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"no text encoding is named {name!r}") from None
    return name


def _validate_time_format(time_format: str) -> str:
    if time_format != UNIX_TIME_FORMAT and not re.search(r"%-?[YyGcx]", time_format):
        raise ValueError(f"{time_format!r} has no year (%Y or %y), so its times can't be ordered across years")
    return time_format


def _parse_column_number(column: Any) -> Any:
    if isinstance(column, str) and column.isdecimal():
        column = int(column)
    if isinstance(column, int) and column < 1:
        raise ValueError("columns are numbered from 1")
    return column


def _parse_event_type_weights(value: Any) -> Any:
    """Accept a table of weights, a list of types that each get the weight 1, or the flag's `view=1,purchase=5`."""
    if isinstance(value, str):
        entries = (entry.partition("=") for entry in value.split(","))
        value = {name: weight or 1 for name, _, weight in entries}
    elif isinstance(value, list | tuple):
        value = dict.fromkeys(value, 1)
    if not isinstance(value, dict):
        return value
    return {str(name).strip().lower(): weight for name, weight in value.items()}


def _convert_integer_id(value: Any) -> Any:
    return str(value) if type(value) is int else value


type ColumnReference = Annotated[str | int | None, BeforeValidator(_parse_column_number)]  # a name, or a number
type DeploymentName = Annotated[str, AfterValidator(_validate_deployment_name)]
type Encoding = Annotated[str, AfterValidator(_validate_encoding)]
type EventType = Annotated[
    str, StringConstraints(strip_whitespace=True, to_lower=True), BeforeValidator(_convert_integer_id)
]
type EventTypeWeights = Annotated[
    dict[str, Annotated[float, Field(ge=0, le=1e6)]], BeforeValidator(_parse_event_type_weights)
]
type Id = Annotated[str, BeforeValidator(_convert_integer_id)]
type PathSetting = Annotated[str, Field(min_length=1)]
type Separator = Annotated[str, Field(min_length=1, max_length=4)]
type TimeFormat = Annotated[str, AfterValidator(_validate_time_format)]
