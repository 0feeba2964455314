"""Runs commands, and reads what they publish as an analyst would."""

import datetime as dt
import os
import subprocess
import sys
import time
from pathlib import Path

import duckdb
import pyarrow.csv
from typer.testing import CliRunner

from nightshelf.cli.app import app
from nightshelf.datasets.shop import generate_shop

DATE = dt.date(2011, 6, 1)
PROGRAM = str(Path(sys.executable).with_name("nightshelf"))


def write_generated_log(path, user_count=120, item_count=60):
    pyarrow.csv.write_csv(generate_shop(DATE, user_count, item_count), path)
    return path


def run_program(*arguments, cwd=None, **environment):
    """Run a command in a subprocess, and return the completed process."""
    command = [PROGRAM, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, env=os.environ | environment)


def invoke_command(*arguments):
    """Run a command in this process, so that it shares the tests' Spark session, and return its output."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def wait_until(condition, timeout=120, interval=0.05):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(interval)
    return result


def run_query(sql, *parameters):
    with duckdb.connect() as db:
        return db.execute(sql, parameters).fetchall()


def read_lists(directory):
    """Return each user's items, best first."""
    sql = "SELECT user_id, list(item_id ORDER BY rank) FROM read_parquet(?) GROUP BY ALL"
    return dict(run_query(sql, f"{directory}/*.parquet"))


def assert_every_user_has_new_items(directory, log_path, top_n=10):
    sql = "SELECT user_id, list(DISTINCT item_id) FROM read_csv(?) WHERE weight > 0 GROUP BY ALL"
    histories = dict(run_query(sql, str(log_path)))
    catalogue = set().union(*histories.values())
    lists = read_lists(directory)
    assert lists.keys() == histories.keys()
    for user_id, item_ids in lists.items():
        unseen_item_ids = catalogue.difference(histories[user_id])
        assert set(item_ids) <= unseen_item_ids
        assert len(set(item_ids)) == len(item_ids)
        assert len(item_ids) == min(top_n, len(unseen_item_ids))
