"""The Python interface: run the pipeline, read what it published, and operate on a workspace."""

import datetime as dt
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import pyarrow as pa
import pyarrow.compute as pc

from nightshelf.pipeline.environment import disable_telemetry, get_tracking_uri
from nightshelf.pipeline.run_setup import begin_run
from nightshelf.pipeline.runner import run_pipeline
from nightshelf.readers.id_lookup import resolve_id
from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.messages import describe_fees
from nightshelf.schemas.operation_results import ForgetResult, PromoteResult, PruneResult, RollbackResult
from nightshelf.schemas.published import FALLBACK, METRICS, PUBLISHED_TABLES, RUNS, SIMILAR_ITEMS, TRENDING
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import load_settings
from nightshelf.storage.history import get_history_table
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace

__all__ = [
    "ForgetResult",
    "InputError",
    "Listed",
    "Night",
    "NightshelfError",
    "Options",
    "PromoteResult",
    "PruneResult",
    "RollbackResult",
    "forget",
    "promote",
    "prune",
    "read",
    "republish",
    "rollback",
    "run",
]

type PathInput = str | PathLike[str]


class Options(TypedDict, total=False):
    """The common settings, for type checkers. Every other key of the settings file is accepted too."""

    workspace: PathInput
    user_column: str | int
    item_column: str | int
    time_column: str | int
    weight_column: str | int
    type_column: str | int
    title_column: str | int
    weights: Literal["filter", "ignore", "strength"]
    event_types: Mapping[str, float]
    consumed_types: Sequence[str]
    target_types: Sequence[str]
    return_types: Sequence[str]
    missing_ids: Sequence[str]
    separator: str
    time_format: str
    time_zone: str
    catalogue: PathInput
    users: PathInput
    blocked: Sequence[str]
    block_fees: bool
    recent_days: int
    category_cap: int
    repeats: bool
    models: Sequence[str]
    top_n: int
    train: bool
    accept: Sequence[str]


@dataclass(frozen=True)
class Listed:
    """One entry of a list."""

    rank: int
    item_id: str
    title: str | None
    score: float
    from_model: bool = False
    is_repeat: bool = False
    because_item_id: str | None = None


class Night:
    """A published release. It refers to the same lists, whatever is published later.

    Attributes:
        summary: The content of its `run.json`.
        date: The date that its lists are for.
        report: The path of its report.
    """

    def __init__(self, release: Release) -> None:
        self._release = release
        self.summary: Mapping[str, Any] = release.manifest.to_json()
        self.date: dt.date = release.manifest.date
        self.report: str = release.report_file.path

    def list_for(self, user_id: str) -> list[Listed]:
        """Return a user's list, or the trending items for a user who has none."""
        stored_id = resolve_id(self._release, "user", str(user_id))
        return self._build_entries(self._release.read_list(stored_id), "item_id") or self.trending()

    def similar_to(self, item_id: str) -> list[Listed]:
        """Return the items that are most similar to an item. There are none for an item with no events."""
        stored_id = resolve_id(self._release, "item", str(item_id))
        rows = self._release.get_table(SIMILAR_ITEMS).read(where=pc.field("item_id") == stored_id)
        return self._build_entries(rows, "similar_item_id")

    def trending(self) -> list[Listed]:
        """Return the list of a user with no events."""
        return self._build_entries(self._release.get_table(TRENDING).read(), "item_id")

    def table(self, name: str) -> pa.Table:
        """Return the published table `name`. `runs` and `metrics` hold the rows of all of the workspace's runs."""
        table = PUBLISHED_TABLES[name]
        if table in (RUNS, METRICS):
            return get_history_table(self._release.workspace, table).read()
        return self._release.get_table(table).read()

    def _build_entries(self, table: pa.Table, item_column: str) -> list[Listed]:
        rows = table.sort_by("rank").to_pylist()
        titles = self._release.read_titles(row[item_column] for row in rows)
        return [
            Listed(
                rank=row["rank"],
                item_id=row[item_column],
                title=titles.get(row[item_column]),
                score=row["score"],
                from_model=row.get("source", FALLBACK) != FALLBACK,
                is_repeat=row.get("is_repeat", False),
                because_item_id=row.get("because_item_id"),
            )
            for row in rows
        ]


def run(
    events: PathInput | None = None,
    *,
    date: dt.date | str | None = None,
    config: PathInput | None = None,
    **options: Unpack[Options],
) -> Night:
    """Run the pipeline as `nightshelf run` does, and return what it published.

    Args:
        events: The event log.
        date: The date that the lists are for. None derives it from the log.
        config: A settings file. None is read unless this names one.
        options: Settings by key, which replace the file's.

    Raises:
        InputError: For bad settings or input.
        NightshelfError: If the run stops, or training fails.
    """
    settings = _load_settings(config, events=events, **options)
    context = begin_run(settings, settings.parse_date(str(date)) if date else None, get_tracking_uri())
    if fees := context.profile.summary.fees:
        logging.getLogger(__name__).warning("%s Pass block_fees=False to list them.", describe_fees(fees))
    manifest = run_pipeline(context).manifest
    if manifest.training_failure:
        raise NightshelfError(f"The champion made the lists. {manifest.training_failure}")
    return Night(Release(context.workspace, manifest))


def read(workspace: PathInput = "workspace", date: dt.date | str | None = None) -> Night:
    """Return the release of `date`, or the latest. It needs neither Java nor MLflow."""
    parsed_date = dt.date.fromisoformat(str(date)) if date else None
    return Night(Release.open(Workspace.open(fspath(workspace)), parsed_date))


# Each operation imports MLflow and torch, which `read` does without.


def promote(
    version: int | None = None,
    *,
    model: str | None = None,
    release: bool = False,
    workspace: PathInput | None = None,
    config: PathInput | None = None,
) -> PromoteResult:
    """Pin a registered `version` or a `model`, or with `release` remove the pin. Pass exactly one of the three."""
    settings = _load_settings(config, workspace=workspace)
    from nightshelf.operations.promote import promote_model

    return promote_model(settings, version, model, release)


def rollback(*, workspace: PathInput | None = None, config: PathInput | None = None) -> RollbackResult:
    """Undo the latest publication, as `nightshelf rollback` does."""
    settings = _load_settings(config, workspace=workspace)
    from nightshelf.operations.rollback import roll_back_latest

    return roll_back_latest(settings, Path(config) if config else None)


def republish(
    *,
    block: Iterable[str] = (),
    unblock: Iterable[str] = (),
    config: PathInput | None = None,
    **options: Unpack[Options],
) -> Night:
    """Score the latest release's events again under changed rules, and return what it published.

    Args:
        block: The items to take off every list from now on.
        unblock: The items that an earlier `block` took off.
        config: A settings file. Without one, the latest release's settings apply.
        options: Settings by key, such as `workspace`.
    """
    disable_telemetry()
    from nightshelf.operations.republish import republish_latest

    config_file = Path(config) if config else None
    return Night(republish_latest(config_file, _convert_paths(options), _list_ids(block), _list_ids(unblock)))


def prune(
    *,
    keep: int | None = None,
    dry_run: bool = False,
    workspace: PathInput | None = None,
    config: PathInput | None = None,
) -> PruneResult:
    """Delete all but the newest `keep` dates (by default `keep_nights`). With `dry_run`, only find them."""
    settings = _load_settings(config, workspace=workspace, keep_nights=keep)
    from nightshelf.operations.prune import prune_workspace

    return prune_workspace(settings, dry_run)


def forget(user_id: str, *, workspace: PathInput | None = None, config: PathInput | None = None) -> ForgetResult:
    """Erase a user from the stored tables, reports and models, and exclude them from later runs."""
    settings = _load_settings(config, workspace=workspace)
    from nightshelf.operations.forget import forget_user

    return forget_user(settings, str(user_id))


def _load_settings(config: PathInput | None, **options: object) -> Settings:
    """Also disable the libraries' telemetry, which must precede their import."""
    disable_telemetry()
    return load_settings(Path(config) if config else None, **_convert_paths(options))


def _convert_paths(options: Mapping[str, object]) -> dict[str, object]:
    return {key: fspath(value) if isinstance(value, PathLike) else value for key, value in options.items()}


def _list_ids(ids: Iterable[str]) -> list[str]:
    """A single string is one id, not a sequence of characters."""
    return [ids] if isinstance(ids, str) else [str(item_id) for item_id in ids]
