"""Hyperparameter search ranges, independent of the search library."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from nightshelf.schemas.model_configs import ModelConfig


@dataclass(frozen=True)
class FloatRange:
    """The numbers from `low` to `high`, sampled on a logarithmic scale if `log` is true."""

    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Choices:
    """A finite set of values."""

    values: tuple[bool | int | float | str, ...]


type SearchRange = FloatRange | Choices
# Maps a hyperparameter's current value to its range, or to None if it is not searched. One rule suits all presets.
type SearchRule = Callable[[Any], SearchRange | None]
type SearchSpace = Mapping[str, SearchRange | SearchRule]


def create_log_range_rule(factor: float) -> SearchRule:
    """Return a rule for the log range from `value / factor` to `value * factor`. A zero is not searched."""

    def get_range(value: float | tuple[float, ...]) -> FloatRange | None:
        center = value[0] if isinstance(value, tuple) else value
        return FloatRange(center / factor, center * factor, log=True) if center else None

    return get_range


def get_half_and_double_choices(size: int) -> Choices:
    """Return the choice between `size`, its half (at least 2) and its double."""
    return Choices((size, max(2, size // 2), size * 2))


def get_exponent_range(exponent: float) -> FloatRange:
    """Return the linear range from 0 to twice `exponent`, or to 1.5 if that is larger."""
    return FloatRange(0, max(1.5, 2 * exponent))


def resolve_search_space(search_space: SearchSpace, config: ModelConfig) -> dict[str, SearchRange]:
    """Apply the rules of `search_space` to the values of `config`.

    Returns:
        The ranges by dotted key, in the order of the config's fields. Keys that `config` lacks are omitted.
    """
    ranges = {}
    for key, value in _iterate_dotted_items(config.to_dict()):
        rule = search_space.get(key)
        search_range = rule(value) if callable(rule) else rule
        if search_range is not None:
            ranges[key] = search_range
    return ranges


def _iterate_dotted_items(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _iterate_dotted_items(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
