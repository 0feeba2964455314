"""Maps an id from the command line or the API to the id under which a workspace stores it."""

import pyarrow.compute as pc

from nightshelf.schemas.conventions import IdRole, IdSpelling, list_id_spellings
from nightshelf.schemas.published import PUBLISHED_ITEMS, TOP_N
from nightshelf.storage.releases import Release
from nightshelf.storage.workspace import Workspace

_DEFAULT_SPELLING = IdSpelling(decimal_suffix="strip")


def normalize_id(workspace: Workspace, role: IdRole, text: str) -> str:
    """Return the id under which `workspace` stores the user or item that its log spells as `text`."""
    manifest = workspace.read_latest_manifest()
    if manifest is None:
        return _DEFAULT_SPELLING.normalize_id(text)
    return resolve_id(Release(workspace, manifest), role, text)


def resolve_id(release: Release, role: IdRole, text: str) -> str:
    """Return the id under which `release` stores the user or item that its log spells as `text`."""
    recorded = release.manifest.input.conventions
    spelling = recorded.get_spelling(role) if recorded else _DEFAULT_SPELLING
    candidates = list_id_spellings(text)
    if len(candidates) == 1 or (recorded and spelling.decimal_suffix == "strip"):
        return spelling.normalize_id(text)
    # The run kept `.0` suffixes, or recorded no conventions: only its tables tell which spelling it has.
    column = f"{role}_id"
    table = release.get_table(TOP_N if role == "user" else PUBLISHED_ITEMS)
    stored_ids = table.read(columns=[column], where=pc.field(column).isin(candidates))[column].to_pylist()
    return next((candidate for candidate in candidates if candidate in stored_ids), spelling.normalize_id(text))
