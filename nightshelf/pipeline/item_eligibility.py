"""Applies the item filters to a run's items, and collects its list rules. It needs no JVM."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import cast

import pyarrow as pa
import pyarrow.compute as pc

from nightshelf.models.dataset import InteractionDataset
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.planning import RunMode
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.published import ITEM_ELIGIBILITY, PUBLISHED_ITEMS
from nightshelf.schemas.tables import CATALOGUE
from nightshelf.scoring.item_filters import BLOCKED, NOT_IN_CATALOGUE, FilterInput, find_exclusion_reasons
from nightshelf.scoring.list_constraints import get_constraint_limits
from nightshelf.scoring.list_rules import ListRules
from nightshelf.storage.item_content import load_item_content, read_log_titles
from nightshelf.storage.releases import Release

_logger = logging.getLogger(__name__)
_MAX_NEW_ITEM_COUNT = 10_000  # finding similar items takes time quadratic in the items


def add_new_items(context: RunContext, dataset: InteractionDataset) -> InteractionDataset:
    """Return `dataset` with the catalogue's available items that have no events."""
    catalogue = context.run.get_table(CATALOGUE).read(columns=["item_id", "available"])
    item_ids = catalogue["item_id"].filter(catalogue["available"].fill_null(True))
    if context.plan.source_manifest and context.mode is RunMode.ROLLBACK:  # an older version listed none
        published_items = Release(context.workspace, context.plan.source_manifest).get_table(PUBLISHED_ITEMS).read()
        item_ids = item_ids.filter(pc.is_in(item_ids, published_items["item_id"].combine_chunks()))
    new_ids = item_ids.filter(pc.invert(pc.is_in(item_ids, pa.array(dataset.item_ids, pa.string())))).to_pylist()
    if not new_ids:
        return dataset
    if len(new_ids) > _MAX_NEW_ITEM_COUNT:
        _logger.warning(
            "Of %d items with no events, only the last %d by id are used", len(new_ids), _MAX_NEW_ITEM_COUNT
        )
    all_ids = [*dataset.item_ids, *map(str, new_ids[-_MAX_NEW_ITEM_COUNT:])]
    return dataset.with_items(all_ids, load_item_content(context.run, all_ids))


def build_list_rules(context: RunContext, dataset: InteractionDataset) -> ListRules:
    """Return the run's rules as they are now. Their `items` has one row per item of `dataset`, in its order.

    Raises:
        InputError: No item is eligible.
    """
    blocked = context.list_blocked_items()
    items = _build_item_table(context, dataset, blocked)
    return ListRules(items, get_constraint_limits(dict(context.settings)), blocked)


def _build_item_table(context: RunContext, dataset: InteractionDataset, blocked: Sequence[str]) -> pa.Table:
    item_ids = pa.array(dataset.item_ids, pa.string())
    if context.plan.source_manifest and context.mode is RunMode.ROLLBACK:
        return _restore_item_table(Release(context.workspace, context.plan.source_manifest), item_ids, blocked)

    catalogue = context.run.get_table(CATALOGUE).read()
    catalogue_rows = catalogue.take(pc.index_in(item_ids, catalogue["item_id"]))
    last_event_times = dataset.by_item.last_times.cpu().numpy()
    has_no_time = (dataset.popularity == 0).cpu().numpy() | (not dataset.has_times)
    items = pa.table(
        {
            "item_id": item_ids,
            "title": pc.coalesce(catalogue_rows["title"], read_log_titles(context.run, item_ids)),
            "category": catalogue_rows["category"],
            "users": dataset.popularity.cpu().numpy(),
            "last_event": pa.array(last_event_times, pa.timestamp("us", "UTC"), mask=has_no_time),
        }
    )
    inputs = FilterInput(
        items=items,
        catalogue_rows=catalogue_rows,
        has_catalogue=len(catalogue) > 0,
        blocked_item_ids=blocked,
        settings=context.settings,
        date=context.run.date,
    )
    reasons = find_exclusion_reasons(inputs)
    if not reasons.null_count or _is_log_missing_from_catalogue(inputs):
        raise InputError(_describe_exclusions(inputs, reasons))
    return (
        items.append_column("barred", reasons).select(ITEM_ELIGIBILITY.schema.names).cast(ITEM_ELIGIBILITY.schema)
    )


def _is_log_missing_from_catalogue(inputs: FilterInput) -> bool:
    is_missing = NOT_IN_CATALOGUE.compute_exclusion_mask(inputs)
    return is_missing is not None and bool(is_missing[inputs.items["users"].to_numpy() > 0].all())


def _describe_exclusions(inputs: FilterInput, reasons: pa.StringArray) -> str:
    counts = Counter(map(str, reasons.drop_null().to_pylist()))
    summary = ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts.items()))
    message = f"The item filters exclude all items of the log: {summary}."
    if _is_log_missing_from_catalogue(inputs):
        message += f" An id in the log looks like {inputs.items['item_id'][0].as_py()!r}."
    return message


def _restore_item_table(source: Release, item_ids: pa.StringArray, blocked: Sequence[str]) -> pa.Table:
    """Return the rows that `source` published for `item_ids`, with the items in `blocked` excluded as well."""
    items = source.get_table(PUBLISHED_ITEMS).read(columns=ITEM_ELIGIBILITY.schema.names)
    items = items.take(pc.index_in(item_ids, items["item_id"]))
    is_blocked = pc.is_in(item_ids, pa.array(blocked, pa.string()))
    reasons = cast("pa.ChunkedArray[pa.StringScalar]", pc.if_else(is_blocked, BLOCKED.reason, items["barred"]))
    if not reasons.null_count:
        raise InputError(
            f"Every item of the lists for {source.run.date} is now blocked, so they can't be restored."
        )
    return items.set_column(items.schema.get_field_index("barred"), "barred", reasons)
