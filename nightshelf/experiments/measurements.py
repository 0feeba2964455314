"""Benchmark results: means over users, with their 95% confidence intervals."""

from collections.abc import Sequence
from statistics import NormalDist

import pandas as pd
from pydantic import BaseModel, TypeAdapter

from nightshelf.storage.location import Location

_Z_SCORE_95 = NormalDist().inv_cdf(0.975)


class Measurement(BaseModel, frozen=True):
    """One metric of one model on one dataset. The field names are keys of `results.json`."""

    data: str  # the dataset's label
    model: str  # the model's label
    protocol: str  # "full" or "sampled"
    measure: str  # such as "NDCG@10"
    mean: float
    margin: float  # the half-width of the confidence interval
    users: int  # the number of distinct evaluated users


MEASUREMENTS_ADAPTER = TypeAdapter(list[Measurement])


def summarize_user_metrics(data_label: str, model_label: str, splits: Sequence[pd.DataFrame]) -> list[Measurement]:
    """Return the mean of the splits' means for each protocol and measure.

    The standard errors are clustered by user, because one user's results on several splits are correlated.

    Args:
        splits: One frame per split, with the columns user_id, protocol, measure and value.
    """
    rows = pd.concat(frame.assign(split=index) for index, frame in enumerate(splits)).reset_index(drop=True)
    measurements = []
    for (protocol, measure), group in rows.groupby(["protocol", "measure"], sort=False):
        by_split = group.groupby("split")["value"]
        residuals = (group["value"] - by_split.transform("mean")) / by_split.transform("size") / by_split.ngroups
        user_residuals = residuals.groupby(group["user_id"]).sum()
        measurements.append(
            Measurement(
                data=data_label,
                model=model_label,
                protocol=str(protocol),
                measure=str(measure),
                mean=by_split.mean().mean(),
                margin=_Z_SCORE_95 * (user_residuals**2).sum() ** 0.5,
                users=len(user_residuals),
            )
        )
    return measurements


def save_measurements(file: Location, measurements: Sequence[Measurement]) -> None:
    """Add `measurements` to the JSON `file`, replacing its entries with the same data and model labels."""
    replaced_labels = {(measurement.data, measurement.model) for measurement in measurements}
    stored = MEASUREMENTS_ADAPTER.validate_json(file.read_bytes()) if file.exists() else []
    retained = [
        measurement for measurement in stored if (measurement.data, measurement.model) not in replaced_labels
    ]
    file.write_bytes(MEASUREMENTS_ADAPTER.dump_json([*retained, *measurements], indent=2))
