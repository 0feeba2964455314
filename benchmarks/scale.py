"""`python -m benchmarks.scale 2 20`: whole runs on generated logs of that many million events."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import typer

from benchmarks import logs
from benchmarks.published_runs import EXECUTABLE, read_latest_manifest
from nightshelf.pipeline.step_specs import PUBLISH, STEPS

_EVENTS_PER_USER = 20
_EVENTS_PER_ITEM = 200
_EVENTS_PER_FILE = 1_000_000
_START_MICROSECONDS = 1_735_689_600_000_000  # 2025-01-01
_POLL_INTERVAL_SECONDS = 1


def write_log(directory: Path, event_count: int) -> None:
    """Write a generated log to `directory`, sorted by time and split into several Parquet files."""
    events = logs.generate_events(event_count, event_count // _EVENTS_PER_USER, event_count // _EVENTS_PER_ITEM)
    timestamps = pa.array(events.times + _START_MICROSECONDS).cast(pa.timestamp("us", "UTC"))
    # Ids count from 1, because a frequent id 0 would be taken for a missing value.
    log = pa.table({"user_id": events.users + 1, "item_id": events.items + 1, "timestamp": timestamps}).sort_by(
        "timestamp"
    )
    directory.mkdir(parents=True)
    for offset in range(0, event_count, _EVENTS_PER_FILE):
        pq.write_table(log.slice(offset, _EVENTS_PER_FILE), directory / f"{offset:012}.parquet")


def measure_peak_memory(log: Path, workspace: Path, model: str) -> dict[str, float]:
    """Run the pipeline, and return each step's peak in GB: the summed proportional set size of all processes."""
    command: list[str | Path] = [EXECUTABLE, "run", "--events", log, "--workspace", workspace, "--models", model]
    peak_gigabytes = {step.name: 0.0 for step in STEPS}
    with subprocess.Popen(command, stdout=sys.stderr) as process:
        while process.poll() is None:
            finished_steps = {path.stem for path in workspace.glob("runs/*/steps/*")}
            step_name = next((name for name in peak_gigabytes if name not in finished_steps), PUBLISH.name)
            with suppress(psutil.Error):
                parent = psutil.Process(process.pid)
                processes = [parent, *parent.children(recursive=True)]
                gigabytes = sum(member.memory_full_info().pss for member in processes) / 1e9
                peak_gigabytes[step_name] = max(peak_gigabytes[step_name], gigabytes)
            time.sleep(_POLL_INTERVAL_SECONDS)
    if process.returncode:
        sys.exit(process.returncode)
    return peak_gigabytes


def measure_command_seconds(log: Path, workspace: Path) -> dict[str, float]:
    """Time the commands that train nothing. `forget` is last, because it deletes the working tables."""
    special_flags = {"--help": [], "check": ["--events", str(log)]}
    seconds = {}
    for command in ("--help", "check", "status", "show 7", "promote 1", "prune", "forget 7"):
        flags = special_flags.get(command, ["--workspace", str(workspace)])
        start_time = time.perf_counter()
        subprocess.run([EXECUTABLE, *command.split(), *flags], capture_output=True, check=True)
        seconds[command] = round(time.perf_counter() - start_time, 1)
    return seconds


def main(
    millions: list[float],
    model: str = "comet",
    keep: Annotated[Path | None, typer.Option(help="A new directory for the logs and workspaces.")] = None,
) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        for size in millions:
            directory = Path(keep or temporary_directory, f"{size:g}")
            log = directory / "log"
            workspace = directory / "workspace"
            write_log(log, round(size * 1e6))
            start_time = time.perf_counter()
            peak_gigabytes = measure_peak_memory(log, workspace, model)
            total_seconds = time.perf_counter() - start_time
            manifest = read_latest_manifest(workspace)
            print(f"\n| {size:g} million events | Seconds | GB |\n|---|---|---|")
            for step_name, gigabytes in peak_gigabytes.items():
                print(f"| `{step_name}` | {manifest['steps'][step_name]:,.0f} | {gigabytes:.1f} |")
            print(f"| The whole command | {total_seconds:,.0f} | {max(peak_gigabytes.values()):.1f} |")
            ndcg = manifest["models"][model]["metrics"]["ndcg"]
            print(f"\nHold-out NDCG {ndcg:.4f}, against {manifest['popularity']['ndcg']:.4f} for popularity")
            print(measure_command_seconds(log, workspace), flush=True)


if __name__ == "__main__":
    typer.run(main)
