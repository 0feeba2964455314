"""The step `digest`, which writes the release's small tables. It needs no JVM."""

import tempfile

import pyarrow as pa
import torch

from nightshelf.evaluation.outcomes import compute_outcomes
from nightshelf.models.trending import Popularity
from nightshelf.pipeline.context import RunContext
from nightshelf.pipeline.steps.shortlist import ensure_bundle
from nightshelf.readers.file_loading import open_database
from nightshelf.schemas.published import ITEM_ELIGIBILITY, OUTCOMES, PANEL, PUBLISHED_ITEMS, TOP_N, TRENDING
from nightshelf.schemas.step_results import DigestResult, ListedItem, ScoreResult, ShortlistResult
from nightshelf.scoring.list_rules import build_policy
from nightshelf.scoring.recommender import Recommender
from nightshelf.storage.model_files import load_bundle

_PANEL_USER_COUNT = 20_000
_MOST_LISTED_COUNT = 10
_COLD_START_USER_ID = ""  # no real id is empty

_ITEMS_QUERY = """
SELECT item_eligibility.*, coalesce(list_count, 0) AS lists
FROM item_eligibility LEFT JOIN (SELECT item_id, count(*) AS list_count FROM top_n GROUP BY item_id) USING (item_id)
ORDER BY item_id
"""
_PANEL_QUERY = """
SELECT user_id, item_id, true AS by_popularity FROM popularity_lists UNION ALL
SELECT user_id, item_id, false FROM top_n WHERE user_id IN (SELECT user_id FROM popularity_lists) ORDER BY ALL
"""


def write_summary_tables(context: RunContext) -> DigestResult:
    """Write `trending`, `outcomes`, `panel` and `items` into the release of the step `score`."""
    run = context.run
    top_n = context.require_result(ShortlistResult).top_n
    release = context.require_result(ScoreResult).release
    cold_start_list, popularity_lists = _compute_baseline_lists(context, top_n)
    run.get_release_table(release, TRENDING).save(cold_start_list, as_of_date=run.date, run_id=run.id)
    run.get_release_table(release, OUTCOMES).save(compute_outcomes(context.workspace, run, context.settings))

    with open_database(context.settings.time_zone) as database:
        database.register("top_n", run.get_release_table(release, TOP_N).open_dataset())
        database.register("item_eligibility", run.get_table(ITEM_ELIGIBILITY).read())
        database.register("popularity_lists", popularity_lists)
        run.get_release_table(release, PANEL).save(database.sql(_PANEL_QUERY).to_arrow_table())
        items = database.sql(_ITEMS_QUERY).to_arrow_table()
    run.get_release_table(release, PUBLISHED_ITEMS).save(items)
    return DigestResult(most_listed=_find_most_listed(items))


def _compute_baseline_lists(context: RunContext, top_n: int) -> tuple[pa.Table, pa.Table]:
    """Return the list of a user with no events, and the popularity baseline's lists for a sample of users."""
    with tempfile.TemporaryDirectory() as scratch_directory:
        bundle = load_bundle(ensure_bundle(context).fetch_to(scratch_directory))
        dataset = bundle.dataset
        policy = build_policy(top_n, bundle.rule_tensors)
        users_with_events = dataset.by_user.lengths.nonzero()[:, 0]
        order = torch.randperm(len(users_with_events), generator=torch.Generator().manual_seed(0))
        panel_users = users_with_events[order[:_PANEL_USER_COUNT]]
        cold_start_user = torch.tensor([len(dataset.user_ids)])  # `with_users` appends it
        recommender = Recommender(Popularity.from_dataset(dataset.with_users([_COLD_START_USER_ID])))
        cold_start_list = recommender.compute_list_rows(cold_start_user, policy)
        popularity_lists = recommender.compute_list_rows(panel_users, policy)
    return pa.table(cold_start_list), pa.table(popularity_lists)


def _find_most_listed(items: pa.Table) -> tuple[ListedItem, ...]:
    rows = items.select(["item_id", "title", "lists"]).sort_by([("lists", "descending")])[:_MOST_LISTED_COUNT]
    return tuple(ListedItem.model_validate(row) for row in rows.to_pylist() if row["lists"])
