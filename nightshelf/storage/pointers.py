"""The paths that readers query: relative symlinks on a disk, and on S3 files in Hive's symlink format."""

import datetime as dt
import re
import uuid
from pathlib import Path

from nightshelf.schemas.errors import NightshelfError
from nightshelf.schemas.manifest import ReleaseReference
from nightshelf.schemas.published import PUBLISHED_TABLES, TOP_N
from nightshelf.storage.layout import DATE_POINTER_PREFIX, MANIFEST_FILE, REPLACED_POINTER_SUFFIX, RUN_ID_PATTERN
from nightshelf.storage.location import Location
from nightshelf.storage.workspace import Workspace

_HIVE_SYMLINK_FILE = "symlink.txt"


def set_date_pointer(workspace: Workspace, date: dt.date, release_directory: Location) -> None:
    pointer = workspace.get_date_pointer(date)
    lists_directory = release_directory / TOP_N.name
    if workspace.root.on_s3:
        _write_object(workspace, pointer / _HIVE_SYMLINK_FILE, _format_file_list(lists_directory))
    else:
        _replace_symlink(workspace, pointer, lists_directory)


def set_latest_pointer(workspace: Workspace, release_directory: Location) -> None:
    pointer = workspace.latest_pointer
    if not workspace.root.on_s3:
        _replace_symlink(workspace, pointer, release_directory)
        return
    for name in PUBLISHED_TABLES:
        _write_object(workspace, pointer / name / _HIVE_SYMLINK_FILE, _format_file_list(release_directory / name))
    _write_object(workspace, pointer / MANIFEST_FILE, (release_directory / MANIFEST_FILE).read_bytes())


def withdraw_date(workspace: Workspace, date: dt.date) -> None:
    """Remove the pointer of `date`, if there is one. The release's files stay."""
    pointer = workspace.get_date_pointer(date)
    if pointer.on_s3:
        from nightshelf.storage import s3_directories

        workspace.renew_leases()
        (pointer / _HIVE_SYMLINK_FILE).delete()
        s3_directories.delete_empty_directories(workspace.date_pointers_directory.path)
        return
    path = Path(pointer.path)
    if path.is_symlink():
        path.unlink()
    elif path.exists():
        _rename_directory_to_backup(workspace, path)


def list_published_releases(workspace: Workspace) -> dict[dt.date, ReleaseReference]:
    """Return the release that each date's pointer leads to, oldest date first."""
    releases = {}
    for pointer in workspace.date_pointers_directory.list_children():
        if not pointer.name.startswith(DATE_POINTER_PREFIX):
            continue
        # The name of a release's file begins with its run's id and its own name.
        file_names = (
            file.read_bytes().decode() if file.name == _HIVE_SYMLINK_FILE else file.name
            for file in pointer.list_files()
        )
        if match := re.search(rf"(?P<run_id>{RUN_ID_PATTERN.pattern})-(?P<release>\w+)-", " ".join(file_names)):
            date = workspace.get_run(match["run_id"]).date
            releases[date] = ReleaseReference(run_id=match["run_id"], release=match["release"])
    return releases


def list_dereferenced_pointers(workspace: Workspace) -> list[Location]:
    """Return the directories that hold published files if a copy of the workspace followed symlinks."""
    if workspace.root.on_s3:
        return []
    pointers = (workspace.date_pointers_directory, workspace.latest_pointer)
    return [
        child
        for child in workspace.root.list_children()
        if child in pointers or child.name.endswith(REPLACED_POINTER_SUFFIX)
    ]


def _format_file_list(directory: Location) -> bytes:
    return "".join(f"{file}\n" for file in directory.list_files()).encode()


def _write_object(workspace: Workspace, pointer: Location, content: bytes) -> None:
    """Read the ETag before confirming the lock, so that a publisher which lost the lock overwrites nothing."""
    from nightshelf.storage import s3

    _, etag = s3.read_object(pointer.path)
    workspace.renew_leases()
    if not s3.write_conditionally(pointer.path, content, etag):
        raise NightshelfError(f"Another publisher moved {pointer} at the same moment. Run the command again.")


def _replace_symlink(workspace: Workspace, pointer: Location, target: Location) -> None:
    """Replace a symlink in one rename. The new one is created where no reader's glob can match it."""
    path = Path(pointer.path)
    temporary_link = Path(workspace.root.path, f".{uuid.uuid4().hex}.link")
    path.parent.mkdir(exist_ok=True)
    temporary_link.symlink_to(Path(target.path).relative_to(path.parent, walk_up=True))
    if path.is_dir() and not path.is_symlink():
        _rename_directory_to_backup(workspace, path)
    temporary_link.replace(path)


def _rename_directory_to_backup(workspace: Workspace, directory: Path) -> None:
    """A copy that followed symlinks (zip, cp -L) has a directory in a pointer's place, which no rename replaces."""
    directory.rename(Path(workspace.root.path, f".{uuid.uuid4().hex}{REPLACED_POINTER_SUFFIX}"))
