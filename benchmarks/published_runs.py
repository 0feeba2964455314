"""Locates the installed command, and reads what its runs publish."""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd

EXECUTABLE = Path(sys.executable).with_name("nightshelf")


def read_latest_manifest(workspace: Path) -> Any:
    """Return the parsed `latest/run.json` of `workspace`."""
    return json.loads((workspace / "latest/run.json").read_text("utf-8"))


def read_latest_lists(workspace: Path) -> pd.DataFrame:
    """Return the table `latest/top_n` of `workspace`."""
    return pd.read_parquet(workspace / "latest/top_n")
