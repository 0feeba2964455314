"""`benchmark`, on a real Spark session."""

import datetime as dt
import json
import math

import pandas as pd
import pytest

from nightshelf.datasets.splits import PAIR_COLUMNS, Split
from nightshelf.experiments.benchmark import Benchmark, open_split
from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.pipeline.run_setup import begin_run
from nightshelf.pipeline.runner import run_pipeline
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.storage.workspace import Workspace
from tests.compatibility.fixtures import extract_deployment
from tests.support.commands import DATE, read_lists, run_program, write_generated_log

SPLIT_DATE = DATE - dt.timedelta(20)

pytestmark = pytest.mark.usefixtures("spark")


def create_events(histories):
    """Convert each user's string of one-letter item ids to a frame of pairs."""
    return pd.DataFrame([(user, item) for user, items in histories.items() for item in items], columns=PAIR_COLUMNS)


def compute_hit_rate(lists, log_path):
    """Compute HR of `lists` on the unseen, known items of the 14 days from `SPLIT_DATE`."""
    events = pd.read_csv(log_path).query("weight > 0")
    earlier = events[events.timestamp < str(SPLIT_DATE)]
    later = events[events.timestamp.between(str(SPLIT_DATE), str(SPLIT_DATE + dt.timedelta(14)))]
    hits = []
    for user, items in later.groupby("user_id").item_id:
        targets = set(items) & set(earlier.item_id) - set(earlier.item_id[earlier.user_id == user])
        if targets and user in lists:
            hits.append(not targets.isdisjoint(lists[user]))
    return sum(hits) / len(hits)


@pytest.mark.long
def test_benchmark_matches_a_published_run_and_resumes_without_spark(tmp_path):
    log_path = write_generated_log(tmp_path / "log.csv")
    models = ["ease", "deepicf", "blend"]
    arguments = ["benchmark", "--events", log_path, "--dates", SPLIT_DATE, "--models", ",".join(models), "--gate"]
    first_process = run_program(*arguments, "--json", cwd=tmp_path)
    assert first_process.returncode == 0, first_process.stderr
    hit_rates = {row["model"]: row["mean"] for row in json.loads(first_process.stdout) if row["measure"] == "HR@10"}
    assert {"deepicf: warm start alone", "trend term alone", "popularity"} < hit_rates.keys()

    settings = Settings(events=str(log_path), workspace=str(tmp_path / "shop"), models=models)
    run_pipeline(begin_run(settings, SPLIT_DATE, None))
    champion_hit_rate = hit_rates["champion of ease, deepicf"]
    assert champion_hit_rate == pytest.approx(
        compute_hit_rate(read_lists(tmp_path / "shop/latest/top_n"), log_path)
    )

    def get_resume_state_times():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("nightshelf-benchmark/studies/**/*.pt")}

    expected_times = get_resume_state_times()
    second_process = run_program(*arguments, cwd=tmp_path, PATH="", JAVA_HOME="")
    assert f"{champion_hit_rate:.4f} ±" in second_process.stdout.split("\nchampion")[1]
    assert expected_times
    assert get_resume_state_times() == expected_times


def test_benchmark_ranks_a_target_among_its_own_negatives_under_a_lock(tmp_path):
    events = create_events({"a": "w", "b": "wx", "c": "wxy", "d": "wxyz"})  # by popularity: w, x, y, z
    targets = pd.DataFrame({"user_id": ["a", "b", "c"], "item_id": ["y", "y", "unknown target"]})
    split = Split(events, targets, negatives={"a": ["x", "z"], "b": ["y", "z"], "c": ["z", "unknown negative"]})
    settings = Settings(workspace=str(tmp_path), models=["trending"])
    Workspace.open(tmp_path).create()
    with open_split(settings, split, PipelineCallback()) as context:
        results = dict(Benchmark(context, split).evaluate_models(gate=False))["popularity"]
        with pytest.raises(InputError, match="Another benchmark"), open_split(settings, split, PipelineCallback()):
            pass
    sampled_results = results.query("protocol == 'sampled' and measure == 'NDCG@10'")
    assert sampled_results["value"].tolist() == pytest.approx([1 / math.log2(3), 1, 0])


def test_benchmark_ignores_a_deployments_rules_files_and_latest_release(tmp_path):
    events = create_events({"0": "w", "b": "wx", "c": "wxy", "d": "wxyz"})
    split = Split(events, pd.DataFrame({"user_id": ["0"], "item_id": ["x"]}))
    settings = Settings(
        workspace=str(extract_deployment(tmp_path) / "workspace"),
        models=["trending"],
        top_n=1,
        recent_days=30,
        blocked=["x"],
        missing_ids=["0"],
        catalogue="missing.csv",
        category_cap=1,
        time_column="InvoiceDate",
    )
    with open_split(settings, split, PipelineCallback()) as context:
        results = dict(Benchmark(context, split).evaluate_models(gate=False))["popularity"]
    assert results.query("measure == 'HR@1'")["value"].tolist() == [1]
