"""The steps `interactions`, `cooccurrence` and `negatives`. Each checks the tables that it writes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial

import pyarrow.compute as pc
from pyspark.sql import DataFrame

from nightshelf.jobs import frames, holdout, interactions
from nightshelf.jobs.negatives import NegativeSampler
from nightshelf.jobs.pair_counts import count_item_pairs
from nightshelf.jobs.triples import TripleSampler
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.event_frames import read_event_frame
from nightshelf.pipeline.planning import RunMode
from nightshelf.pipeline.table_requirements import get_sampling_plan
from nightshelf.pipeline.table_validation import enforce_table_checks
from nightshelf.pipeline.time_scales import resolve_time_scales
from nightshelf.schemas.step_results import (
    CooccurrenceResult,
    InteractionsResult,
    NegativesResult,
    TableStepResult,
)
from nightshelf.schemas.table_schema import Table
from nightshelf.schemas.tables import (
    BY_ITEM,
    BY_USER,
    EVENT_HISTORY,
    ITEMS,
    NEGATIVES,
    PAIR_COUNTS,
    TARGETS,
    USERS,
    Y_UIJ,
    Cutoff,
)

type _RowCounts = Mapping[Table, Counter[int]]  # by cutoff


def build_interactions(context: RunContext) -> InteractionsResult:
    """Split the events, and write the vocabularies, both matrices and the targets of each cutoff."""
    settings = context.settings
    run = context.run
    is_weighted = context.profile.weighted
    time_scales = resolve_time_scales(context)
    events = read_event_frame(context, with_strengths=True, with_returns=True).persist()
    if context.mode is RunMode.COMPARE:
        cutoffs = list(Cutoff)
        events, split_methods = holdout.split_events(
            events,
            settings.get_cutoff_time(run.date),
            time_scales.holdout_days,
            settings.seed,
            settings.repeats,
        )
    else:
        cutoffs = [Cutoff.ALL]
        events = holdout.assign_to_training(events)
        split_methods = {}

    pairs = interactions.aggregate_pairs(events, is_weighted, settings.repeats).persist()
    users = interactions.build_vocabulary(pairs, "user").persist()
    items = interactions.build_vocabulary(pairs, "item").persist()
    indexed_pairs = interactions.index_pairs(pairs, users, items)
    tables = {
        USERS: interactions.build_users_table(users, cutoffs),
        ITEMS: interactions.build_items_table(pairs, items, cutoffs, time_scales.trend_half_life_days),
        TARGETS: interactions.build_targets_table(indexed_pairs),
    }
    run.get_table_directory(EVENT_HISTORY).delete()
    # Without roles and returns, the matrices hold all that the other models and the lists' exclusions need.
    if {"roles", "return_time"} & set(events.columns) or get_sampling_plan(context).reads_event_history:
        tables[EVENT_HISTORY] = interactions.build_event_history_table(events, users, items, cutoffs)
    row_counts = {table: frames.write_table(frame, run.get_table(table)) for table, frame in tables.items()}
    partition_count = frames.get_partition_count(indexed_pairs)
    for table in (BY_USER, BY_ITEM):
        kernel = interactions.MatrixKernel(table, cutoffs)
        entries = kernel.partition_entries(
            indexed_pairs, partition_count, row_counts[USERS][Cutoff.ALL], settings.seed
        )
        frames.write_table(entries, run.get_table(table), kernel)
    # Each matrix must have a row for every entry of its vocabulary.
    row_counts |= {BY_USER: row_counts[USERS], BY_ITEM: row_counts[ITEMS]}

    result = InteractionsResult(
        split=split_methods,
        repeats=settings.repeats,
        time_scales=time_scales,
        user_counts=tuple(row_counts[USERS][cutoff] for cutoff in Cutoff),
        item_counts=tuple(row_counts[ITEMS][cutoff] for cutoff in Cutoff),
    )
    return _check_tables(context, result, row_counts, result)


def build_cooccurrence(context: RunContext) -> CooccurrenceResult:
    """Write `y_uij`, and `pair_counts` if partners are drawn by it, for the models that train on triples."""
    sampling = get_sampling_plan(context).triples
    if sampling is None:
        return CooccurrenceResult(triples=None, draw_count=context.draw_count, skipped=True)
    interactions_result = context.require_result(InteractionsResult)
    row_counts = {}
    read_pair_counts = None
    if sampling.partner_draw == "pair_counts":
        stored = context.run.get_table(PAIR_COUNTS)
        pair_counts = count_item_pairs(_read_histories(context), context.settings.tables.pair_history_cap)
        row_counts[PAIR_COUNTS] = frames.write_table(pair_counts, stored)
        read_pair_counts = partial(stored.read, where=pc.field("users") > 1)
    sampler = TripleSampler(
        dict(zip(Cutoff, interactions_result.item_counts, strict=True)),
        sampling.partner_count,
        sampling.negative_count,
        context.draw_count,
        context.settings.seed,
        read_pair_counts,
    )
    row_counts[Y_UIJ] = frames.write_table(_read_histories(context), context.run.get_table(Y_UIJ), sampler)
    result = CooccurrenceResult(triples=sampling, draw_count=context.draw_count)
    return _check_tables(context, result, row_counts, interactions_result)


def sample_negatives(context: RunContext) -> NegativesResult:
    """Write `negatives` for the models that train on pairs."""
    negative_count = get_sampling_plan(context).negative_count
    if not negative_count:
        return NegativesResult(negative_count=0, draw_count=context.draw_count, skipped=True)
    interactions_result = context.require_result(InteractionsResult)
    item_counts = dict(zip(Cutoff, interactions_result.item_counts, strict=True))
    sampler = NegativeSampler(item_counts, negative_count, context.draw_count, context.settings.seed)
    row_counts = {
        NEGATIVES: frames.write_table(_read_histories(context), context.run.get_table(NEGATIVES), sampler)
    }
    result = NegativesResult(negative_count=negative_count, draw_count=context.draw_count)
    return _check_tables(context, result, row_counts, interactions_result)


def _read_histories(context: RunContext) -> DataFrame:
    return frames.read_table(context.spark, context.run.get_table(BY_USER), ["cut", "user_index", "item_indices"])


def _check_tables[R: TableStepResult](
    context: RunContext, result: R, row_counts: _RowCounts, interactions_result: InteractionsResult
) -> R:
    """Check the tables as they read back from storage, and return `result` with their row counts."""
    totals = {table: counts.total() for table, counts in row_counts.items()}
    checks_passed = enforce_table_checks(
        context,
        result.step_name,
        {table: frames.read_table(context.spark, context.run.get_table(table)) for table in row_counts},
        {
            "users": _build_size_sql(interactions_result.user_counts),
            "items": _build_size_sql(interactions_result.item_counts),
        },
        totals,
    )
    totals_by_name = {table.name: total for table, total in totals.items()}
    return result.model_copy(update={"row_counts": totals_by_name, "checks_passed": checks_passed})


def _build_size_sql(sizes: Sequence[int]) -> str:
    """Return SQL for the vocabulary's size at a row's cutoff."""
    return f"array({', '.join(map(str, sizes))})[cut]"
