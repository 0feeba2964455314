"""The steps `score` and `similar_items`."""

import math

from pyspark.sql import DataFrame

from nightshelf.jobs import frames
from nightshelf.jobs.cluster import distribute_file
from nightshelf.pipeline.context import RunContext
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.published import SIMILAR_ITEMS, TOP_N
from nightshelf.schemas.step_results import ScoreResult, ShortlistResult, SimilarItemsResult
from nightshelf.scoring.udf import ROWS_PER_GROUP, ScoringKernel
from nightshelf.storage.runs import create_release_name

_ROWS_PER_TASK = 50_000


def score_users(context: RunContext) -> ScoreResult:
    """Write every user's list into a new release, from the bundle of the step `shortlist`."""
    run = context.run
    shortlist = context.require_result(ShortlistResult)
    if shortlist.top_n != context.settings.top_n:
        raise InputError(f"The step shortlist ran with top_n = {shortlist.top_n}. Run it again.")
    _distribute_bundle(context, shortlist.bundle_name)
    candidate_count = shortlist.candidates.size if shortlist.candidates else None
    release = create_release_name()
    row_counts = frames.write_table(
        _create_group_range(context, shortlist.user_count),
        run.get_release_table(release, TOP_N),
        ScoringKernel(shortlist.bundle_name, shortlist.top_n, candidate_count).compute_list_rows,
        as_of_date=run.date,
        run_id=run.id,
        model_name=shortlist.model_name,
        model_version=shortlist.version,
    )
    return ScoreResult(release=release, row_count=row_counts.total())


def find_similar_items(context: RunContext) -> SimilarItemsResult:
    """Write every item's most similar items into the release of the step `score`."""
    run = context.run
    shortlist = context.require_result(ShortlistResult)
    release = context.require_result(ScoreResult).release
    if run.read_manifest(release):  # a published release has readers, and would get the same rows
        return SimilarItemsResult(skipped=True)
    _distribute_bundle(context, shortlist.bundle_name)
    row_counts = frames.write_table(
        _create_group_range(context, shortlist.item_count),
        run.get_release_table(release, SIMILAR_ITEMS),
        ScoringKernel(shortlist.bundle_name, shortlist.top_n).compute_similar_item_rows,
        as_of_date=run.date,
        run_id=run.id,
    )
    return SimilarItemsResult(row_count=row_counts.total())


def _distribute_bundle(context: RunContext, bundle_name: str) -> None:
    file = context.run.bundles_directory / bundle_name
    if not file.exists():
        # This imports torch, which the driver otherwise doesn't need.
        from nightshelf.pipeline.steps.shortlist import ensure_bundle

        ensure_bundle(context)
    distribute_file(context.spark.sparkContext, file)


def _create_group_range(context: RunContext, row_count: int) -> DataFrame:
    """Return the indices of the groups into which `ScoringKernel` splits `row_count` users or items."""
    group_count = math.ceil(row_count / ROWS_PER_GROUP)
    return frames.create_task_range(context.spark, group_count, row_count // _ROWS_PER_TASK)
