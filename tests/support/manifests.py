"""Builds a `RunManifest` for tests that need no run."""

import datetime as dt

from nightshelf.schemas.log_summary import LogSummary
from nightshelf.schemas.manifest import ListSummary, PublishedModel, RunManifest
from nightshelf.schemas.settings import Settings

LOG_SUMMARY = LogSummary(
    rows_read=990, rows_kept=990, users=10, items=100, first_event=None, last_event=None, dropped={}, columns={}
)
LIST_SUMMARY = ListSummary(
    user_count=10,
    row_count=100,
    fallback_row_count=30,
    cold_start_row_count=0,
    eligible_item_count=100,
    listed_item_count=50,
    turnover=0.5,
    top_n=10,
    candidates=None,
    blocked=(),
    unknown_blocked=(),
    most_listed=(),
)


def build_manifest(date, **changes):
    fields = {
        "format_version": 1,
        "program_version": "0",
        "name": "nightshelf",
        "run_id": f"{date}_20110601T000000_0000",
        "release": "release",
        "date": date,
        "published_at": dt.datetime.now(dt.UTC).isoformat(),
        "model": PublishedModel(name="ease", version="1", reason="", config_values={}),
        "selection": None,
        "training_failure": None,
        "warnings": (),
        "lists": LIST_SUMMARY,
        "input": LOG_SUMMARY,
        "split": {},
        "models": {},
        "popularity": None,
        "checks_passed": 0,
        "step_seconds": {},
        "settings": Settings().dump_for_manifest(),
        "flags": (),
        "last_comparison": None,
        "republishes": None,
    }
    return RunManifest(**fields | changes)
