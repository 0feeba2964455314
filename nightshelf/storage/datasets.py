"""Loads a dataset from a run's working tables."""

from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from nightshelf.models.dataset import InteractionDataset
from nightshelf.models.matrix import NEVER_RETURNED, InteractionMatrix, compute_offsets
from nightshelf.schemas.log_summary import TimeScales
from nightshelf.schemas.step_results import InteractionsResult
from nightshelf.schemas.tables import BY_ITEM, BY_USER, ENTRY_ATTRIBUTES, EVENT_HISTORY, ITEMS, USERS, Cutoff
from nightshelf.storage.item_content import load_item_content
from nightshelf.storage.runs import RunDirectory


def convert_to_tensor(column: pa.ChunkedArray[Any] | pa.Array[Any]) -> Tensor:
    """Copy a numeric or boolean column without nulls into a tensor."""
    return torch.tensor(np.asarray(column))


def load_dataset(run: RunDirectory, cutoff: Cutoff) -> InteractionDataset:
    """Load the interactions before `cutoff`, on the CPU."""
    users = run.get_table(USERS).read(cutoff).sort_by("user_index")
    items = run.get_table(ITEMS).read(cutoff).sort_by("item_index")
    item_ids = cast(list[str], items["item_id"].to_pylist())
    result = run.read_result(InteractionsResult)
    time_scales = result.time_scales if result and result.time_scales else TimeScales()
    return InteractionDataset(
        user_ids=cast(list[str], users["user_id"].to_pylist()),
        item_ids=item_ids,
        by_user=_build_matrix(run.get_table(BY_USER).read(cutoff).sort_by("user_index"), "item_indices"),
        by_item=_build_matrix(run.get_table(BY_ITEM).read(cutoff).sort_by("item_index"), "user_indices"),
        trend=convert_to_tensor(items["trend"]),
        half_life_days=time_scales.trend_half_life_days,
        horizon_days=time_scales.holdout_days,
        events=_load_events(run, cutoff, len(users)),
        repeats=result.repeats if result else None,
        content=load_item_content(run, item_ids),
    )


def _load_events(run: RunDirectory, cutoff: Cutoff, user_count: int) -> InteractionMatrix | None:
    rows = run.get_table(EVENT_HISTORY).read(where=pc.field("cut") <= int(cutoff))
    if not len(rows):
        return None
    rows = rows.sort_by([(key, "ascending") for key in ("user_index", "time", "item_index", "roles")])
    is_returned = convert_to_tensor(rows["return_cutoff"].fill_null(len(Cutoff))) <= int(cutoff)
    return_times = convert_to_tensor(rows["return_time"].fill_null(0)).where(is_returned, NEVER_RETURNED)
    return InteractionMatrix(
        offsets=compute_offsets(convert_to_tensor(rows["user_index"]).bincount(minlength=user_count)),
        column_indices=convert_to_tensor(rows["item_index"]).long(),
        times=convert_to_tensor(rows["time"]),
        roles=None if rows["roles"].null_count else convert_to_tensor(rows["roles"]),
        return_times=return_times if is_returned.any() else None,
    )


def _build_matrix(rows: pa.Table, indices_column: str) -> InteractionMatrix:
    attributes: dict[str, Any] = {
        column.name: convert_to_tensor(pc.list_flatten(rows[column.name]))
        for column in ENTRY_ATTRIBUTES
        if column.name in rows.column_names and not rows[column.name].null_count
    }
    if "strengths" in attributes:
        attributes["strengths"] /= attributes["strengths"].mean()
    return InteractionMatrix(
        offsets=compute_offsets(convert_to_tensor(pc.list_value_length(rows[indices_column]))),
        column_indices=convert_to_tensor(pc.list_flatten(rows[indices_column])).long(),
        times=convert_to_tensor(pc.list_flatten(rows["times"])),
        **attributes,
    )
