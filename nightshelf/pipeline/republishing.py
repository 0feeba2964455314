"""Opens a run that scores a release's stored events again: for `republish`, or for a rollback."""

from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from nightshelf.pipeline.context import RunContext, save_run_inputs
from nightshelf.pipeline.planning import create_comparison_plan
from nightshelf.readers.log_profile import LogProfile
from nightshelf.readers.log_validation import reject_untimed_log
from nightshelf.schemas.manifest import RunManifest
from nightshelf.schemas.published import TOP_N
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import parse_settings, remove_uninstalled_models, restore_settings
from nightshelf.schemas.tables import CATALOGUE, USER_TABLE
from nightshelf.storage.erasure import read_forgotten_users
from nightshelf.storage.history import record_unpublished_run
from nightshelf.storage.location import Location
from nightshelf.storage.releases import Release
from nightshelf.storage.runs import LOG_TABLES, RunDirectory

_METADATA_TABLE_KEYS = ("catalogue", "users")


def begin_republishing(
    source: Release, settings: Settings, tracking_uri: str | None, withdrawn: RunManifest | None = None
) -> RunContext:
    """Open a run that trains nothing, on the events that `source` stored.

    Args:
        source: The release whose events are scored again.
        settings: The rules to apply.
        tracking_uri: MLflow's tracking URI, or None for the workspace's own store.
        withdrawn: For a rollback, the latest release. The run then takes its model, items and users from `source`
            too, and reads no input file.
    """
    workspace = source.workspace
    date = source.manifest.date
    log_summary = source.manifest.input
    reject_untimed_log(settings, log_summary)
    with workspace.lock_run(date):
        profile = LogProfile(
            summary=log_summary,
            files=[],
            date=date,
            last_day=date,
            forgotten=read_forgotten_users(workspace),
            weighted=parse_settings(remove_uninstalled_models(source.manifest.settings)).weighted,
        )
        reused_input_keys = _METADATA_TABLE_KEYS if withdrawn else _find_missing_input_keys(source, settings)
        plan = create_comparison_plan(settings, date).model_copy(
            update={
                "source_manifest": source.manifest,
                "withdrawn": withdrawn,
                "reused_input_keys": reused_input_keys,
            }
        )
        run = workspace.create_run(date)
        _copy_tables(source, run, reused_input_keys)
        save_run_inputs(run, profile, plan)
        if withdrawn is None:  # a rollback gets a row only once it is published
            record_unpublished_run(workspace, run)
    return RunContext(settings, workspace, run, tracking_uri)


def begin_rollback(
    target: Release, withdrawn: RunManifest, settings: Settings, blocked: Collection[str], tracking_uri: str | None
) -> RunContext:
    """Open a run that scores `target` again with its own settings, Spark's from `settings`, and `blocked` added."""
    stored_settings = restore_settings(target.manifest, None)
    changes = {
        "blocked": tuple(sorted({*stored_settings.blocked, *blocked})),
        "spark": settings.spark,
        "workspace": settings.workspace,
    }
    return begin_republishing(target, stored_settings.model_copy(update=changes), tracking_uri, withdrawn)


def _copy_tables(source: Release, run: RunDirectory, reused_input_keys: Collection[str]) -> None:
    for table in LOG_TABLES:
        for file in source.run.get_table(table).list_files():
            (run.get_table_directory(table) / file.name).write_bytes(file.read_bytes())
    if "catalogue" in reused_input_keys:
        run.get_table(CATALOGUE).save(source.run.get_table(CATALOGUE).read())
    if "users" in reused_input_keys:
        run.get_table(USER_TABLE).save(_read_listed_users(source))


def _find_missing_input_keys(source: Release, settings: Settings) -> tuple[str, ...]:
    """Return the settings that still name a file of `source` which is gone, and whose content `source` stored."""
    paths = settings.dump_for_manifest()
    has_catalogue = source.run.get_table(CATALOGUE).open_dataset().count_rows() > 0
    return tuple(
        key
        for key in _METADATA_TABLE_KEYS
        if paths[key]
        and paths[key] == source.manifest.settings[key]
        and (key != "catalogue" or has_catalogue)
        and not Location.from_path(paths[key]).expand_glob()
    )


def _read_listed_users(release: Release) -> pa.Table:
    """The published lists outlive the working tables, so they substitute for the release's user table."""
    if not release.manifest.settings["users"]:
        return USER_TABLE.schema.empty_table()
    return release.get_table(TOP_N).read(columns=["user_id"], where=pc.field("rank") == 1)
