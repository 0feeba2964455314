"""The results of the operations, which the command line prints and the Python API returns."""

import datetime as dt
from dataclasses import dataclass


@dataclass(frozen=True)
class PromoteResult:
    pinned_version: str | None
    pinned_model: str | None


@dataclass(frozen=True)
class RollbackResult:
    withdrawn_run_id: str
    restored_run_id: str  # of the run that is published now, which is a new one if `is_rescored`
    restored_date: dt.date
    model_name: str
    model_version: str
    is_pinned: bool
    is_rescored: bool


@dataclass(frozen=True)
class PruneResult:
    dates: tuple[dt.date, ...]
    run_ids: tuple[str, ...]
    versions: tuple[str, ...]  # empty in a dry run


@dataclass(frozen=True)
class ForgetResult:
    user_id: str  # as the workspace stored it
    row_count: int
    model_uris: tuple[str, ...]  # of the logged models that held the user
