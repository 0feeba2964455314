"""The operation `republish`."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from nightshelf.operations.workspaces import PipelineRunner
from nightshelf.pipeline.environment import get_tracking_uri
from nightshelf.pipeline.republishing import begin_republishing
from nightshelf.pipeline.run_setup import open_existing_workspace
from nightshelf.pipeline.runner import run_pipeline
from nightshelf.readers.id_lookup import normalize_id
from nightshelf.readers.id_matching import LogIds
from nightshelf.readers.metadata_tables import read_catalogue_titles
from nightshelf.schemas.conventions import Conventions
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.published import PUBLISHED_ITEMS
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import load_settings, restore_settings
from nightshelf.schemas.tables import CATALOGUE
from nightshelf.storage.blocked_items import read_blocked_items, update_blocked_items
from nightshelf.storage.releases import Release


def republish_latest(
    config_file: Path | None,
    overrides: Mapping[str, object],
    block: Iterable[str] = (),
    unblock: Iterable[str] = (),
    runner: PipelineRunner = run_pipeline,
) -> Release:
    """Score the latest release's stored events again under changed rules, and return the new release.

    Args:
        config_file: The settings file. Without one, the latest release's settings apply.
        overrides: Settings by key, which replace those. A value of None is ignored.
        block: The items to take off every list from now on.
        unblock: The items that an earlier `block` took off.
        runner: Runs the steps.
    """
    workspace = open_existing_workspace(load_settings(config_file, **overrides))
    source = Release.open(workspace)
    settings = restore_settings(source.manifest, config_file, **overrides)
    block_ids = {normalize_id(workspace, "item", text) for text in block}
    unblock_ids = {normalize_id(workspace, "item", text) for text in unblock}
    if unknown_ids := _find_unknown_items(source, settings, block_ids):
        raise InputError(
            f"The log and the catalogue have no item {min(unknown_ids)!r}. Spell the id as the lists do."
        )
    if unknown_ids := unblock_ids.difference(read_blocked_items(workspace)):
        raise InputError(
            f"{min(unknown_ids)!r} wasn't blocked by command. If the setting blocked has it, remove it there."
        )
    update_blocked_items(workspace, block_ids, unblock_ids)
    result = runner(begin_republishing(source, settings, get_tracking_uri()))
    return Release(workspace, result.manifest)


def _find_unknown_items(release: Release, settings: Settings, item_ids: set[str]) -> set[str]:
    """Return those that are in neither the release's log, nor its catalogue, nor the present catalogue."""
    log_ids = release.get_table(PUBLISHED_ITEMS).read(columns=["item_id"]).rename_columns(["id"])
    stored_catalogue = release.run.get_table(CATALOGUE).read(columns=["item_id"])
    unknown_ids = item_ids.difference(log_ids["id"].to_pylist(), stored_catalogue["item_id"].to_pylist())
    if not unknown_ids:
        return unknown_ids
    conventions = release.manifest.input.conventions or Conventions()
    catalogue = read_catalogue_titles(settings, LogIds(log_ids, conventions.item))
    return unknown_ids.difference(catalogue["id"].to_pylist())
