"""Writes the fixture archive of a release, using that release's own code.

    python -m tests.compatibility.generate dbba9e2 tests/compatibility/format-1.tar.xz

An archive records what users have on disk, so never regenerate one to make a test pass. Add one for a new format.
"""

import argparse
import datetime as dt
import io
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pandas as pd

from nightshelf.datasets.shop import generate_shop
from tests.compatibility import observations
from tests.compatibility.observations import (
    BLOCKED_ITEM,
    FIRST_DATE,
    FORGOTTEN_USER,
    NEXT_DATE,
    SECOND_DATE,
    USER_WITHOUT_EVENTS,
)

_REPOSITORY = Path(__file__).parents[2]
_MAIN_SCRIPT = "from nightshelf.cli.app import main\n\nif __name__ == '__main__':\n    main()\n"


def _extract_commit(commit, source_directory):
    archive = subprocess.run(["git", "archive", commit], cwd=_REPOSITORY, check=True, stdout=subprocess.PIPE)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(source_directory)
    (source_directory / "main.py").write_text(_MAIN_SCRIPT)
    shutil.copy(observations.__file__, source_directory)


def _write_inputs(deployment_directory):
    shutil.copytree(Path(__file__).with_name("inputs"), deployment_directory)
    events = generate_shop(dt.date.fromisoformat(NEXT_DATE), users=150, items=50).to_pandas()
    # Float ids, as pandas exports them: the workspace stores 10008 for 10008.0.
    events["user_id"] = events["user_id"].str.removeprefix("c").astype(float) + 10_000
    events["event_type"] = ["view" if index % 4 == 0 else "purchase" for index in events.index]
    events["description"] = events["item_id"].str.upper()
    events.to_csv(deployment_directory / "events.csv", index=False)

    catalogue = pd.DataFrame({"item_id": sorted(set(events["item_id"]))})
    catalogue["title"] = catalogue["item_id"].str.replace("-", " nº ").str.title()
    catalogue["category"] = catalogue["item_id"].str.partition("-")[0]
    catalogue["available"] = catalogue["item_id"] != "sport-01"
    catalogue.to_csv(deployment_directory / "catalogue.csv", index=False)
    (deployment_directory / "users.csv").write_text(f"user_id\n{FORGOTTEN_USER}\n{USER_WITHOUT_EVENTS}\n")


def _run_release(source_directory, deployment_directory):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environment |= {
        "PYTHONPATH": str(source_directory),
        "PYTHONDONTWRITEBYTECODE": "1",
        "OMP_NUM_THREADS": "1",
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "LOGNAME": "shop",  # MLflow records the user
    }
    for script, *arguments in (
        ("main.py", "run", "--date", FIRST_DATE),
        ("main.py", "republish", "--block", BLOCKED_ITEM),
        ("main.py", "forget", FORGOTTEN_USER),
        ("main.py", "run", "--date", SECOND_DATE),
        ("main.py", "run", "--date", SECOND_DATE, "--config", "every-key.toml"),
        ("observations.py", "expected.json"),
    ):
        command = [sys.executable, source_directory / script, *arguments]
        subprocess.run(command, cwd=deployment_directory, env=environment, check=True)


def _trim_deployment(source_directory, deployment_directory):
    """Keep only the models of the second workspace, empty the logs, which name the host, and add the docs."""
    (deployment_directory / "every-key/mlartifacts").rename(deployment_directory / "mlartifacts")
    shutil.rmtree(deployment_directory / "every-key")
    (deployment_directory / "every-key").mkdir()
    (deployment_directory / "mlartifacts").rename(deployment_directory / "every-key/mlartifacts")
    for log in deployment_directory.glob("workspace/logs/*"):
        log.write_text("")
    shutil.copy(source_directory / "docs/queries.md", deployment_directory)


def _anonymize_member(member):
    # A deep copy would include the open archive, with every member before this one.
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def _write_archive(deployment_directory, output_path):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        tar.add(deployment_directory, ".", filter=_anonymize_member)
    for host_path in (sys.prefix, os.path.realpath(sys.prefix), _REPOSITORY, Path.home()):
        if f"{host_path}/".encode() in content.getvalue():
            raise RuntimeError(f"The files in {deployment_directory} contain the path {host_path} of this host.")
    # Every logged model carries a copy of the code. The 64 MB dictionary of preset 9 deduplicates them.
    output_path.write_bytes(lzma.compress(content.getvalue(), preset=9))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("output_path", type=Path)
    parser.add_argument(
        "--directory",
        type=Path,
        default=Path("/srv/shop"),
        help="A new directory to work in. Its path is stored in the fixtures. It is deleted on success.",
    )
    arguments = parser.parse_args()
    arguments.directory.mkdir()
    source_directory = arguments.directory / "source"
    deployment_directory = arguments.directory / "data"
    _extract_commit(arguments.commit, source_directory)
    _write_inputs(deployment_directory)
    _run_release(source_directory, deployment_directory)
    _trim_deployment(source_directory, deployment_directory)
    _write_archive(deployment_directory, arguments.output_path)
    shutil.rmtree(arguments.directory)


if __name__ == "__main__":
    main()
