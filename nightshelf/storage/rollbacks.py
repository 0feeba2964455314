"""Decides which release a rollback restores.

The target is resolved when it is needed, never stored: an earlier date may have been corrected since.
"""

from collections.abc import Sequence
from itertools import takewhile

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.manifest import ReleaseReference, RunManifest
from nightshelf.schemas.stored_document import StoredDocument
from nightshelf.storage.pointers import list_published_releases
from nightshelf.storage.workspace import Workspace


class _UndoStack(StoredDocument):
    latest: ReleaseReference  # the stack holds only while this release is the latest
    replaced: tuple[ReleaseReference, ...]


def read_undo_stack(workspace: Workspace) -> list[ReleaseReference]:
    """Return the releases that reruns and republishes of the latest date replaced, newest first.

    Publishing a later date empties the stack, so a rollback never restores a release that was corrected.
    """
    latest = workspace.read_latest_manifest()
    if latest is None:
        return []
    content = workspace.undo_stack_file.read_json_or_none()
    stored = _UndoStack.model_validate(content) if content else None
    if stored and stored.latest == latest.reference:
        return list(takewhile(workspace.read_manifest, stored.replaced))
    return _derive_undo_stack(workspace, latest)


def write_undo_stack(workspace: Workspace, latest: ReleaseReference, replaced: Sequence[ReleaseReference]) -> None:
    workspace.undo_stack_file.write_json(_UndoStack(latest=latest, replaced=tuple(replaced)).to_json())


def find_rollback_target(workspace: Workspace) -> RunManifest | None:
    """Return the top of the undo stack, or else the release of the newest date before the latest."""
    latest = workspace.read_latest_manifest()
    if latest is None:
        return None
    if undo_stack := read_undo_stack(workspace):
        return workspace.read_manifest(undo_stack[0])
    releases = list_published_releases(workspace)
    earlier_dates = [date for date in releases if date < latest.date]
    return workspace.read_manifest(releases[max(earlier_dates)]) if earlier_dates else None


def require_rollback_target(workspace: Workspace) -> RunManifest:
    target = find_rollback_target(workspace)
    if target is None:
        raise InputError("There is no earlier release to roll back to.")
    return target


def should_pin_version(withdrawn: RunManifest, target: RunManifest) -> bool:
    """Undoing a republish changes only the rules, so it must not stop later runs from training."""
    is_same_model = withdrawn.date == target.date and withdrawn.model.version == target.model.version
    return not (is_same_model and withdrawn.republishes)


def _derive_undo_stack(workspace: Workspace, latest: RunManifest) -> list[ReleaseReference]:
    """Follow the manifests of a workspace that has no stored stack."""
    undo_stack: list[ReleaseReference] = []
    manifest = latest
    while True:
        references = filter(None, (manifest.republishes, manifest.previous))
        predecessors = filter(None, map(workspace.read_manifest, references))
        replaced = next((predecessor for predecessor in predecessors if predecessor.date == latest.date), None)
        if replaced is None or replaced.reference in [latest.reference, *undo_stack]:
            return undo_stack
        undo_stack.append(replaced.reference)
        manifest = replaced
