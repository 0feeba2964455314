"""A deployment that is driven by the real commands, with in-process versions of the steps that need a JVM.

Profiling, training, MLflow, business rules, anomaly checks, reports, publishing and retention are the product's
own. Spark's steps and the tables' checks are tested in tests/integration/pipeline.
"""

import datetime as dt
import os
import sys
from contextlib import contextmanager
from pathlib import Path

import mlflow
import pandas as pd
import pyarrow as pa
import pytest
import tomlkit

from nightshelf.jobs.ingest import IngestKernel
from nightshelf.pipeline.anomalies.list_anomalies import enforce_list_checks
from nightshelf.pipeline.step_specs import StepSpec
from nightshelf.pipeline.steps import ingest
from nightshelf.pipeline.steps.check_input import enforce_log_checks
from nightshelf.pipeline.steps.shortlist import ensure_bundle
from nightshelf.schemas.published import FALLBACK, PUBLISHED_ITEMS, SIMILAR_ITEMS
from nightshelf.schemas.step_results import (
    CheckInputResult,
    CooccurrenceResult,
    IngestResult,
    InteractionsResult,
    ListCounts,
    NegativesResult,
    ScoreResult,
    ShortlistResult,
    SimilarItemsResult,
)
from nightshelf.schemas.tables import BY_ITEM, BY_USER, EVENTS, ITEMS, REJECTED, RETURNS, TITLES, USERS, Cutoff
from nightshelf.scoring.bundle_scorer import BundleScorer
from nightshelf.storage.runs import create_release_name
from nightshelf.storage.workspace import Workspace
from tests.support.commands import invoke_command
from tests.support.deployment import Deployment

FIRST_DATE = dt.date(2011, 6, 1)
USER_IDS = [str(10_001 + index) for index in range(16)]
ITEM_IDS = [f"item-{index:02}" for index in range(20)]


def get_date(day):
    return FIRST_DATE + dt.timedelta(day)


class SparklessDeployment(Deployment):
    def __init__(self, directory, **settings):
        self.directory = Path(directory)
        self.root = self.directory / "workspace"
        self.config = self.directory / "nightshelf.toml"
        self.settings = {"events": "log.csv", "models": ["ease"], "compare_every_days": "never", "top_n": 4}
        self.update_settings(**settings)
        self.write_log()

    def update_settings(self, **settings):
        self.settings |= settings
        self.config.write_text(tomlkit.dumps(self.settings))

    def write_log(self, last_day=70, user_format="{}", extra_rows=""):
        """Every day has an event, and each user keeps to five items."""
        rows = [
            f"{user_format.format(user_id)},{ITEM_IDS[(3 * index + step**2) % len(ITEM_IDS)]},{get_date(day)}\n"
            for index, user_id in enumerate(USER_IDS)
            for step in range(5)
            for day in range(-10 + (index + step) % 10, last_day + 1, 10)
        ]
        (self.directory / "log.csv").write_text("user_id,item_id,timestamp\n" + "".join(rows) + extra_rows)

    def run_command(self, *arguments):
        return invoke_command(*arguments, "--config", self.config)

    def run(self, day, *flags):
        """Return the id of the run."""
        self.run_command("run", "--date", get_date(day), *flags)
        return Workspace.open(self.root).find_run_for_date(get_date(day)).id

    @property
    def tracking_uri(self):
        return f"sqlite:///{self.root}/mlflow.db"

    def read_table(self, name):
        return pd.read_parquet(self.root / "latest" / name)

    def read_history(self):
        return pd.read_parquet(self.root / "history/runs").sort_values("updated_at")

    def read_published_runs(self):
        """Return the id of the run behind each published date."""
        partitions = sorted((self.root / "top_n").iterdir())
        return {path.name.removeprefix("date="): pd.read_parquet(path).run_id[0] for path in partitions}

    def list_live_items(self):
        lists = self.read_table("top_n")
        return {
            *lists.item_id,
            *self.read_table("trending").item_id,
            *self.read_table("similar_items").similar_item_id,
        }

    @contextmanager
    def use_store(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "environ", os.environ | {"MLFLOW_TRACKING_URI": self.tracking_uri})
            patch.setattr(sys, "path", sys.path.copy())
            yield

    def predict(self, model_uri="models:/nightshelf@champion", top_n=20):
        with self.use_store():
            model = mlflow.pyfunc.load_model(model_uri)
        return model.predict(pd.DataFrame({"user_id": USER_IDS}), {"top_n": top_n})


@contextmanager
def patch_spark_steps():
    functions = {
        "ingest": _ingest_events,
        "check_input": _check_input,
        "interactions": _build_interactions,
        "cooccurrence": lambda _: CooccurrenceResult(triples=None, draw_count=1),
        "negatives": lambda _: NegativesResult(negative_count=0, draw_count=1),
        "score": _score_users,
        "similar_items": _find_similar_items,
        "check_output": _check_output,
    }
    load_function = StepSpec.load_function
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(StepSpec, "load_function", lambda step: functions.get(step.name) or load_function(step))
        patch.setattr("nightshelf.pipeline.steps.publish.enforce_table_checks", lambda *_: 0)
        # Copying the package into each model takes most of the time, and this process has it imported.
        log_model = mlflow.pyfunc.log_model
        patch.setattr(mlflow.pyfunc, "log_model", lambda **options: log_model(**options | {"code_paths": None}))
        yield


def _ingest_events(context):
    run = context.run
    if not context.plan.source_manifest:
        kernel = IngestKernel(context.settings, context.profile, *map(run.get_table, (REJECTED, TITLES, RETURNS)))
        run.get_table(EVENTS).write(kernel([pa.record_batch({"id": range(len(context.profile.files))})]), 0)
    messages = ingest.store_metadata_tables(context)
    return IngestResult(settings={}, flags=context.settings.overridden_keys, messages=messages)


def _check_input(context):
    if context.plan.source_manifest:
        return CheckInputResult(skipped=True)
    return CheckInputResult(warnings=enforce_log_checks(context))


def _build_interactions(context):
    rows = context.run.get_table(EVENTS).read().to_pandas()
    pairs = rows.groupby(["user_id", "item_id"], as_index=False).time.max().sort_values("time", kind="stable")
    pairs["times"] = pairs.time.astype("int64")
    pairs["user_index"], user_ids = pd.factorize(pairs.user_id, sort=True)
    pairs["item_index"], item_ids = pd.factorize(pairs.item_id, sort=True)
    by_user = pairs.groupby("user_index", as_index=False).agg(
        item_indices=("item_index", list), times=("times", list)
    )
    by_item = pairs.groupby("item_index", as_index=False).agg(
        user_indices=("user_index", list), times=("times", list)
    )
    tables = {
        USERS: pd.DataFrame({"user_index": by_user.user_index, "user_id": user_ids}),
        ITEMS: pd.DataFrame(
            {"item_index": by_item.item_index, "item_id": item_ids, "trend": by_item.times.map(len)}
        ),
        BY_USER: by_user.assign(strengths=None, counts=None),
        BY_ITEM: by_item,
    }
    for table, frame in tables.items():
        context.run.get_table(table).save(pa.Table.from_pandas(frame), cut=int(Cutoff.ALL))
    return InteractionsResult(
        split={}, repeats=False, user_counts=(0, 0, len(user_ids)), item_counts=(0, 0, len(item_ids))
    )


def _score_users(context):
    run = context.run
    shortlist = context.require_result(ShortlistResult)
    lists = pa.table(BundleScorer(ensure_bundle(context).path, shortlist.top_n).compute_list_rows())
    release = create_release_name()
    run.get_release_table(release).save(
        lists, as_of_date=run.date, run_id=run.id, model_name=shortlist.model_name, model_version=shortlist.version
    )
    return ScoreResult(release=release, row_count=len(lists))


def _find_similar_items(context):
    rows = pa.table(BundleScorer(ensure_bundle(context).path, context.settings.top_n).compute_similar_item_rows())
    stored = context.run.get_release_table(context.require_result(ScoreResult).release, SIMILAR_ITEMS)
    stored.save(rows, as_of_date=context.run.date, run_id=context.run.id)
    return SimilarItemsResult(row_count=len(rows))


def _check_output(context):
    run = context.run
    release = context.require_result(ScoreResult).release
    lists = run.get_release_table(release).read().to_pandas()
    known_user_ids = run.get_table(USERS).read()["user_id"].to_pylist()
    counts = ListCounts(
        row_count=len(lists),
        user_count=lists.user_id.nunique(),
        fallback_row_count=int((lists.source == FALLBACK).sum()),
        cold_start_row_count=int((~lists.user_id.isin(known_user_ids)).sum()),
        eligible_item_count=run.get_release_table(release, PUBLISHED_ITEMS).read()["barred"].null_count,
        turnover=_measure_turnover(context, lists),
    )
    return enforce_list_checks(context, counts)


def _measure_turnover(context, lists):
    if context.workspace.read_latest_manifest() is None or context.is_backfill():
        return None
    previous = pd.read_parquet(f"{context.workspace.latest_pointer}/top_n", columns=["user_id", "item_id"])
    returning = lists[lists.user_id.isin(previous.user_id)]
    return round(1 - len(returning.merge(previous)) / len(returning), 4)
