"""The workspace: the directory that holds one deployment's runs, and the pointers to those that are published."""

import datetime as dt
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from filelock import BaseFileLock, FileLock

from nightshelf.schemas.errors import InputError, NightshelfError
from nightshelf.schemas.manifest import FORMAT_VERSION, ReleaseReference, RunManifest, VersionInfo
from nightshelf.storage.layout import MANIFEST_FILE, RUN_ID_PATTERN, WorkspaceLayout
from nightshelf.storage.location import Location
from nightshelf.storage.runs import RunDirectory

if TYPE_CHECKING:
    from nightshelf.storage.leases import Lease

_WORKSPACE_LOCK = ".lock"
_RUN_LOCKS_DIRECTORY = ".locks"


@dataclass(frozen=True)
class Workspace(WorkspaceLayout):
    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Refer to the workspace at `path`, which need not exist yet. A newer format raises `InputError`."""
        workspace = cls(Location.from_path(path))
        if workspace.exists() and workspace.marker_file.read_json()["format"] > FORMAT_VERSION:
            raise InputError(f"The workspace {path} was written by a newer nightshelf. Upgrade to open it.")
        return workspace

    def exists(self) -> bool:
        return self.marker_file.exists()

    def create(self) -> None:
        if self.exists():
            return
        try:
            with self.lock():
                if not self.exists():
                    self.marker_file.write_json({"format": FORMAT_VERSION, "id": uuid.uuid4().hex})
        except OSError as error:
            raise InputError(f"Can't make a workspace at {self.root}: {error.strerror or error}.") from None

    @property
    def id(self) -> str:
        """The id that distinguishes this workspace's models from another's on a shared MLflow server."""
        return str(self.marker_file.read_json()["id"])

    def lock(self) -> AbstractContextManager[None]:
        """Hold the reentrant lock on shared state. It is released when its process dies."""
        return self._hold_lock(_WORKSPACE_LOCK)

    @contextmanager
    def lock_run(self, date: dt.date, model_name: str | None = None) -> Iterator[None]:
        """Hold the exclusive right to work on a date's run, or raise `NightshelfError` at once.

        Args:
            date: The run's date.
            model_name: Locks only the training of this model, so that other models may train concurrently.
        """
        busy_message = f"Another command is working on {date}. Try again when it has ended."
        run_lock_name = f"{date}.run"
        own_lock_name = f"{date}.{model_name}" if model_name else run_lock_name
        with ExitStack() as stack:
            with self.lock():
                conflicting_lock_names = (
                    {run_lock_name} if model_name else self._list_run_locks(date) - {own_lock_name}
                )
                for name in conflicting_lock_names:
                    with self._hold_lock(f"{_RUN_LOCKS_DIRECTORY}/{name}", busy_message):
                        pass
                stack.enter_context(self._hold_lock(f"{_RUN_LOCKS_DIRECTORY}/{own_lock_name}", busy_message))
            yield

    def renew_leases(self) -> None:
        """Raise if this process has lost the lock or a run's lock that it holds. That can happen only on S3."""
        if self.root.on_s3:
            from nightshelf.storage.leases import find_held_leases

            for lease in find_held_leases(self.root.path):
                lease.renew()

    def get_run(self, run_id: str) -> RunDirectory:
        return RunDirectory(self.runs_directory / run_id)

    def list_runs(self) -> list[RunDirectory]:
        directories = self.runs_directory.list_children()
        return [RunDirectory(directory) for directory in directories if RUN_ID_PATTERN.fullmatch(directory.name)]

    def create_run(self, date: dt.date) -> RunDirectory:
        """Begin a run, which single steps for `date` then continue."""
        run = RunDirectory.create(self.runs_directory, date)
        self.get_last_run_file(date).write_json({"run_id": run.id})
        return run

    def find_run_for_date(self, date: dt.date) -> RunDirectory | None:
        content = self.get_last_run_file(date).read_json_or_none()
        return self.get_run(content["run_id"]) if content else None

    def find_last_started_run(self) -> RunDirectory | None:
        """Return the run that began last, published or not."""
        return max(self.list_runs(), key=lambda run: (run.start_timestamp, run.date), default=None)

    def get_release_directory(self, reference: ReleaseReference) -> Location:
        return self.get_run(reference.run_id).get_release_directory(reference.release)

    def read_manifest(self, reference: ReleaseReference) -> RunManifest | None:
        return self.get_run(reference.run_id).read_manifest(reference.release)

    def write_manifest(self, manifest: RunManifest) -> None:
        (self.get_release_directory(manifest.reference) / MANIFEST_FILE).write_json(manifest.to_json())

    def read_latest_manifest(self) -> RunManifest | None:
        content = (self.latest_pointer / MANIFEST_FILE).read_json_or_none()
        return None if content is None else RunManifest.model_validate(content)

    def read_version_info(self, version: str | None) -> VersionInfo | None:
        """Return None for no version, and for one that no run of this workspace registered."""
        content = self.get_version_file(version).read_json_or_none() if version else None
        return None if content is None else VersionInfo.model_validate(content)

    def write_version_info(self, version: str, info: VersionInfo) -> None:
        self.get_version_file(version).write_json(info.to_json())

    def _list_run_locks(self, date: dt.date) -> set[str]:
        files = (self.root / _RUN_LOCKS_DIRECTORY).list_children()
        return {file.name for file in files if file.name.startswith(f"{date}.")}

    def _get_lock(self, name: str) -> BaseFileLock | Lease:
        if not self.root.on_s3:
            return FileLock((self.root / name).path, is_singleton=True)
        from nightshelf.storage.leases import get_lease

        return get_lease(self.root.path, name)

    @contextmanager
    def _hold_lock(self, name: str, busy_message: str | None = None) -> Iterator[None]:
        """Wait for a lock or, given a `busy_message`, raise it if the lock is held."""
        lock = self._get_lock(name)
        try:
            lock.acquire(blocking=busy_message is None)
        except TimeoutError:
            raise NightshelfError(busy_message) from None
        try:
            yield
        finally:
            lock.release()
