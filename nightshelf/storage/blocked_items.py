"""The items that `republish --block` blocked. They apply to every run, in addition to the setting `blocked`."""

from collections.abc import Iterable

from nightshelf.storage.workspace import Workspace


def read_blocked_items(workspace: Workspace) -> list[str]:
    return list(workspace.blocked_items_file.read_json_or_none() or ())


def update_blocked_items(workspace: Workspace, block: Iterable[str], unblock: Iterable[str]) -> None:
    """Add the item ids in `block`, and then remove those in `unblock`."""
    with workspace.lock():
        item_ids = {*read_blocked_items(workspace), *block}.difference(unblock)
        workspace.blocked_items_file.write_json(sorted(item_ids))
