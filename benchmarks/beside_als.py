"""`python -m benchmarks.beside_als DATA`: compares whole runs with Spark ALS, on `DATA/gowalla`."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tomlkit
import typer

from benchmarks.published_runs import EXECUTABLE, read_latest_lists, read_latest_manifest
from nightshelf.datasets.public import PUBLIC_DATASETS
from nightshelf.datasets.splits import PAIR_COLUMNS, Split

_TOP_N = 20
_ALS_OPTIONS = {"rank": 64, "alpha": 30, "regParam": 0.3}
# These settings reached the recall of ALS quickly, when validated on a tenth of the training pairs.
_SHORT_TRAINING = {
    "warm_start": {
        "epochs": 3,
        "epoch_share": 1,
        "learning_rate": 0.03,
        "shared_negatives": 256,
        "weight_decay": 0.4,
        "max_steps": 2048,
        "decay_steps": 200,
    },
    "training": {"epochs": 1, "max_examples": 4096, "learning_rate": 1e-4},
}
_MODEL_OVERRIDES: dict[str, Any] = {
    "deepicf": {"warm_start": {"epochs": 2, "shared_negatives": 256}, "training": {"epochs": 1}},
    **dict.fromkeys(("comet", "conet", "convncf"), _SHORT_TRAINING),
}


@dataclass(frozen=True)
class RunResult:
    total_seconds: float  # from the log to the lists
    scoring_seconds: float
    recall: float


def compute_recall(lists: pd.DataFrame, targets: pd.DataFrame) -> float:
    """Return the mean recall over users. Both frames have the columns user_id and item_id."""
    is_hit = targets.merge(lists[PAIR_COLUMNS], how="left", indicator=True)["_merge"] == "both"
    return float(is_hit.groupby(targets["user_id"].to_numpy()).mean().mean())


def run_spark_als(log_path: Path, output_directory: Path, split: Split) -> RunResult:
    """Run Spark ALS in a subprocess, and compute its recall from its factors, without the seen items."""
    start_time = time.time()
    arguments = [str(log_path), str(output_directory), str(_TOP_N), json.dumps(_ALS_OPTIONS)]
    process = subprocess.run(
        [sys.executable, "-m", "benchmarks.spark_als", *arguments], capture_output=True, check=True
    )
    times = json.loads(process.stdout)

    def read_factors(name: str) -> pd.DataFrame:
        return pd.read_parquet(output_directory / name).astype({"id": str}).set_index("id")

    users = read_factors("users")
    items = read_factors("items")
    item_factors = np.stack(items["features"].tolist())
    seen = split.events.assign(item_index=items.index.get_indexer(pd.Index(split.events["item_id"])))
    lists = {}
    for user, seen_indices in seen.groupby("user_id")["item_index"]:
        scores = item_factors @ np.asarray(users.at[user, "features"])
        scores[seen_indices.to_numpy()] = -np.inf
        lists[user] = items.index[np.argpartition(-scores, _TOP_N)[:_TOP_N]]
    rows = pd.Series(lists).explode().reset_index().set_axis(PAIR_COLUMNS, axis=1)
    return RunResult(
        total_seconds=times["scoring_end"] - start_time,
        scoring_seconds=times["scoring_end"] - times["scoring_start"],
        recall=compute_recall(rows, split.targets),
    )


def run_nightshelf(log_path: Path, output_directory: Path, split: Split, model_name: str) -> RunResult:
    """Run `nightshelf run` with one model and no comparison."""
    settings = {
        "events": str(log_path),
        "top_n": _TOP_N,
        "models": [model_name],
        "compare_every_days": "never",
        "tables": {"draws": 1},
        "recipes": {model_name: _MODEL_OVERRIDES[model_name]},
    }
    output_directory.mkdir()
    settings_path = output_directory / "nightshelf.toml"
    settings_path.write_text(tomlkit.dumps(settings))
    start_time = time.perf_counter()
    subprocess.run([EXECUTABLE, "run", "--config", settings_path], stdout=sys.stderr, check=True)
    total_seconds = time.perf_counter() - start_time
    workspace = output_directory / "workspace"
    return RunResult(
        total_seconds,
        scoring_seconds=read_latest_manifest(workspace)["steps"]["score"],
        recall=compute_recall(read_latest_lists(workspace), split.targets),
    )


def main(data: Path) -> None:
    split = PUBLIC_DATASETS["gowalla"].read(data / "gowalla")
    with tempfile.TemporaryDirectory() as directory:
        log_path = Path(directory, "log.parquet")
        split.events.to_parquet(log_path, index=False)
        als = run_spark_als(log_path, Path(directory, "als"), split)
        results = {"Spark ALS": als}
        for name in _MODEL_OVERRIDES:
            results[f"`{name}`"] = run_nightshelf(log_path, Path(directory, name), split, name)
    print("| Model | Log to lists, s | Ratio | Lists alone, s | Ratio | Recall@20 |\n|---|---|---|---|---|---|")
    for label, result in results.items():
        total = f"{result.total_seconds:.1f} | {als.total_seconds / result.total_seconds:.1f}×"
        scoring = f"{result.scoring_seconds:.1f} | {als.scoring_seconds / result.scoring_seconds:.1f}×"
        caveat = ", below ALS" if result.recall < als.recall else ""
        print(f"| {label} | {total} | {scoring} | {result.recall:.3f}{caveat} |")


if __name__ == "__main__":
    typer.run(main)
