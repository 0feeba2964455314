"""Publishes and rolls back releases. Their files are already written and checked, so only pointers move.

Each change is first stored as an intent, so that the next command can complete one that was interrupted.
"""

from typing import Annotated, Protocol

from nightshelf.schemas.manifest import ReleaseReference, RunManifest
from nightshelf.schemas.published import REPLACED, WITHDRAWN
from nightshelf.schemas.stored_document import StoredDocument, store_as
from nightshelf.storage import pointers, rollbacks
from nightshelf.storage.history import record_published_run
from nightshelf.storage.pin_state import PinState
from nightshelf.storage.workspace import Workspace


class PublishingHooks(Protocol):
    """The parts of a publication that lie outside storage. Each may be called again after an interruption."""

    def set_champion(self, manifest: RunManifest) -> None:
        """Make the model of the new latest release the champion."""

    def mark_withdrawn(self, manifest: RunManifest) -> None:
        """Update the report of a release that a rollback withdrew."""


class _Intent(StoredDocument):
    manifest: Annotated[RunManifest, store_as("summary")]
    is_latest: Annotated[bool, store_as("newest")]
    replaced: ReleaseReference | None = None
    withdrawn: RunManifest | None = None
    should_pin_version: Annotated[bool, store_as("pins")] = True  # applies only with `withdrawn`
    undo_stack: tuple[ReleaseReference, ...] | None = None


def publish_release(workspace: Workspace, manifest: RunManifest, hooks: PublishingHooks) -> bool:
    """Publish the release that `manifest` describes, and return whether it became the latest.

    A date before the latest is a backfill: it sets its own date's pointer and nothing else.
    """
    with workspace.lock():
        complete_publishing(workspace, hooks)
        latest = workspace.read_latest_manifest()
        is_latest = latest is None or latest.date <= manifest.date
        undo_stack = rollbacks.read_undo_stack(workspace) if latest and latest.date == manifest.date else []
        if latest is None or not is_latest:
            previous = None
        elif latest.reference == manifest.reference:  # the step ran twice
            previous = latest.previous
        else:
            previous = latest.reference
            if latest.date == manifest.date:
                undo_stack = [previous, *(entry for entry in undo_stack if entry != manifest.reference)]
        manifest = manifest.with_previous(previous)
        workspace.write_manifest(manifest)
        intent = _Intent(
            manifest=manifest,
            is_latest=is_latest,
            replaced=pointers.list_published_releases(workspace).get(manifest.date),
            undo_stack=tuple(undo_stack),
        )
        workspace.intent_file.write_json(intent.to_json())
        complete_publishing(workspace, hooks)
    return is_latest


def roll_back(workspace: Workspace, hooks: PublishingHooks, substitute: RunManifest | None = None) -> None:
    """Withdraw the latest release, and restore the rollback target.

    Args:
        workspace: A workspace with a rollback target.
        hooks: Move the alias, and mark the withdrawn report.
        substitute: A new release to publish in the target's place, such as its lists without newly blocked items.
    """
    with workspace.lock():
        complete_publishing(workspace, hooks)
        target = rollbacks.require_rollback_target(workspace)
        withdrawn = workspace.read_latest_manifest()
        assert withdrawn is not None
        if substitute:
            substitute = substitute.with_previous(target.previous)
            workspace.write_manifest(substitute)
        intent = _Intent(
            manifest=substitute or target,
            is_latest=True,
            replaced=target.reference if substitute else None,
            withdrawn=withdrawn,
            should_pin_version=rollbacks.should_pin_version(withdrawn, target),
            undo_stack=tuple(rollbacks.read_undo_stack(workspace)[1:]),
        )
        workspace.intent_file.write_json(intent.to_json())
        complete_publishing(workspace, hooks)


def complete_publishing(workspace: Workspace, hooks: PublishingHooks) -> None:
    """Carry out the stored intent, if there is one."""
    if not workspace.intent_file.exists():
        return
    with workspace.lock():
        content = workspace.intent_file.read_json_or_none()
        if content is None:  # its publisher completed it while this process waited for the lock
            return
        _apply_intent(workspace, _Intent.model_validate(content), hooks)
        workspace.intent_file.delete()


def _apply_intent(workspace: Workspace, intent: _Intent, hooks: PublishingHooks) -> None:
    """Every operation here is idempotent."""
    manifest = intent.manifest
    withdrawn = intent.withdrawn
    release_directory = workspace.get_release_directory(manifest.reference)
    if withdrawn and intent.should_pin_version:
        champion_version = PinState.load(workspace).champion_version
        PinState(champion_version=champion_version, pinned_version=manifest.model.version).save(workspace)

    pointers.set_date_pointer(workspace, manifest.date, release_directory)
    if withdrawn and withdrawn.date != manifest.date:
        pointers.withdraw_date(workspace, withdrawn.date)
    if intent.is_latest:
        pointers.set_latest_pointer(workspace, release_directory)
        if intent.undo_stack is not None:
            rollbacks.write_undo_stack(workspace, manifest.reference, intent.undo_stack)

    # The published run's row goes last, so that it is the newest of its date.
    if withdrawn:
        record_published_run(workspace, withdrawn.reference, WITHDRAWN)
    if intent.replaced:
        record_published_run(workspace, intent.replaced, REPLACED)
    record_published_run(workspace, manifest.reference)

    if withdrawn:
        hooks.mark_withdrawn(withdrawn)
    if intent.is_latest:
        hooks.set_champion(manifest)
