"""Lays out a line chart in percent, so that it scales to any width."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

type Point = tuple[float, float]


@dataclass(frozen=True)
class Chart:
    lines: dict[str, list[Point]]  # by name: each point's percent from the left edge and from the top edge
    y_max: float
    first_label: str  # of the x axis
    last_label: str

    @classmethod
    def from_series(
        cls, series: Mapping[str, Sequence[Point]], first_label: str, last_label: str, min_y_max: float = 0
    ) -> Self:
        """Scale `series`, by name, to a y axis from 0 to a round number that is at least `min_y_max`."""
        x_values, y_values = zip(*(point for points in series.values() for point in points), strict=True)
        y_max = _round_up(max(min_y_max, *y_values))
        x_min = min(x_values)
        x_range = max(x_values) - x_min

        def scale_point(x: float, y: float) -> Point:
            left_percent = round(100 * (x - x_min) / x_range, 2) if x_range else 50
            return left_percent, round(100 - 100 * y / y_max, 2)

        lines = {name: [scale_point(x, y) for x, y in points] for name, points in series.items()}
        return cls(lines, y_max, first_label, last_label)


def _round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value or 1))
    return next(step * unit for step in (1, 2, 3, 4, 6, 8, 10) if step * unit >= value)
