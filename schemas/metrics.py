"""A model's ranking metrics. A standard-library dataclass, so that training needs no pydantic."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metrics:
    """Means over the evaluated users. The field names are stored in `run.json` and the table `metrics`."""

    users: int = 0  # the number of evaluated users
    hit_rate: float = 0.0
    recall: float = 0.0
    ndcg: float = 0.0
    coverage: float = 0.0  # the fraction of the catalogue that is on any of their lists
    ndcg_margin: float = 0.0  # half the width of NDCG's 95% interval
    ndcg_light: float = 0.0  # NDCG for the half of the users with the shorter histories
    ndcg_heavy: float = 0.0  # NDCG for the other half
