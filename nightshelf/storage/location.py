"""A path on a local disk or on S3."""

import glob
import json
import re
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Self

import pyarrow as pa
from pyarrow import fs

from nightshelf.schemas.errors import InputError

_S3_SCHEME = "s3://"
_STAGED_FILE_PATTERN = re.compile(r"\.[0-9a-f]{32}\.partial")


@dataclass(frozen=True)
class Location:
    """An absolute local path or an S3 URL, with the file operations that both support.

    Only `path` is pickled, so a Spark task uses its own credentials. The S3 modules are imported on first use,
    because importing boto3 is slow.
    """

    path: str

    @classmethod
    def from_path(cls, path: str | Path) -> Self:
        """Parse a local path, which may be relative or begin with `~`, or an `s3://BUCKET/KEY` URL.

        Raises:
            InputError: If `path` is any other URL.
        """
        text = str(path)
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        if not re.match(rf"{_S3_SCHEME}[\w.-]+(/|$)", text):  # the message omits the URL, which may hold a password
            raise InputError("A path must be local, or s3://BUCKET/KEY with no credentials in it.")
        return cls(text.rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.path}/{name}")

    def __str__(self) -> str:
        return self.path

    @property
    def on_s3(self) -> bool:
        return self.path.startswith(_S3_SCHEME)

    @property
    def filesystem(self) -> fs.FileSystem:
        if not self.on_s3:
            return fs.LocalFileSystem()
        from nightshelf.storage import s3_connection

        return s3_connection.get_filesystem(self.path)

    @property
    def filesystem_path(self) -> str:
        """The path in the form that `filesystem` takes: without a scheme."""
        return self.path.removeprefix(_S3_SCHEME)

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def get_info(self) -> fs.FileInfo:
        """Return the type, size and modification time. The type is `NotFound` if nothing exists here."""
        if not self.on_s3:
            return self.filesystem.get_file_info(self.filesystem_path)
        from nightshelf.storage import s3_directories

        return s3_directories.get_file_info(self.path)

    def exists(self) -> bool:
        return self.get_info().type != fs.FileType.NotFound

    def get_size(self) -> int:
        """Return the file's size in bytes, or 0 if this is not a file."""
        return self.get_info().size or 0

    def list_children(self) -> list[Self]:
        """Return the files and directories directly in this directory, in name order."""
        if not self.on_s3:
            return [self._from_filesystem_path(entry.path) for entry in self._list_entries(recursive=False)]
        from nightshelf.storage import s3_directories

        return [self._from_filesystem_path(entry.path) for entry in s3_directories.list_children(self.path)]

    def list_files(self) -> list[Self]:
        """Return this file, or every file below this directory except hidden and staged ones, in name order."""
        if self.get_info().is_file:
            return [self]
        paths = (entry.path for entry in self._list_entries(recursive=True) if entry.is_file)
        visible_paths = (path for path in paths if "/." not in path.removeprefix(self.filesystem_path))
        return [self._from_filesystem_path(path) for path in visible_paths]

    def expand_glob(self) -> list[Self]:
        """Return the files at this path or, if nothing exists there, at the paths that match it as a glob."""
        if self.exists():
            return self.list_files()
        if self.on_s3:
            literal_prefix = self._from_filesystem_path(re.split(r"/[^/]*[*?[]", self.filesystem_path)[0])
            patterns = (self.filesystem_path, f"{self.filesystem_path}/**")
            return [
                file
                for file in literal_prefix.list_files()
                if any(map(PurePosixPath(file.filesystem_path).full_match, patterns))
            ]
        paths = sorted(glob.glob(self.path, recursive=True))  # noqa: PTH207
        return list(dict.fromkeys(file for path in paths for file in self._from_filesystem_path(path).list_files()))

    def open(self) -> pa.NativeFile:
        """Open the file for random-access reading."""
        return self.filesystem.open_input_file(self.filesystem_path)

    def fetch_to(self, directory: str) -> str:
        """Return a local path to this file: its own or, for a file on S3, that of a copy in `directory`."""
        if not self.on_s3:
            return self.path
        local_path = f"{directory}/{self.name}"
        fs.copy_files(self.filesystem_path, local_path, source_filesystem=self.filesystem)
        return local_path

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """Yield a stream whose content atomically replaces this file, unless the block raises."""
        with self.stage_file() as staged_path, pa.OSFile(staged_path, "wb") as file:
            yield file

    @contextmanager
    def stage_file(self) -> Iterator[str]:
        """Yield a temporary local path whose file atomically replaces this one, unless the block raises."""
        directory = Path(tempfile.gettempdir()) if self.on_s3 else Path(self.path).parent
        directory.mkdir(parents=True, exist_ok=True)
        staged_path = directory / f".{uuid.uuid4().hex}.partial"
        try:
            yield str(staged_path)
            if self.on_s3:
                from nightshelf.storage import s3

                self._check_leases()
                s3.upload_file(str(staged_path), self.path)
            else:
                staged_path.replace(self.path)
        finally:
            staged_path.unlink(missing_ok=True)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.create() as file:
            file.write(content)

    def read_json(self) -> Any:
        return json.loads(self.read_bytes())

    def read_json_or_none(self) -> Any:
        """Return the parsed file, or None if it doesn't exist."""
        try:
            return self.read_json()
        except FileNotFoundError, NotADirectoryError:
            return None

    def write_json(self, value: Any) -> None:
        self.write_bytes(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")

    def delete(self) -> None:
        """Delete this file or directory tree, if it exists."""
        if self.on_s3:
            from nightshelf.storage import s3_directories

            self._check_leases()
            s3_directories.delete_tree(self.path)
            return
        with suppress(FileNotFoundError):
            match self.get_info().type:
                case fs.FileType.Directory:
                    self.filesystem.delete_dir(self.filesystem_path)
                case fs.FileType.File:
                    self.filesystem.delete_file(self.filesystem_path)

    def delete_old_versions(self) -> None:
        """On a versioned bucket, permanently delete the noncurrent versions and delete markers at or below here.

        Raises:
            NightshelfError: If any of them may remain.
        """
        if self.on_s3:
            from nightshelf.storage import s3_versions

            self._check_leases()
            s3_versions.delete_old_versions(self.path)

    def delete_staged_files(self) -> None:
        """Delete the temporary files that killed processes left below this directory in `stage_file`."""
        for entry in self._list_entries(recursive=True):
            if _STAGED_FILE_PATTERN.fullmatch(entry.base_name):
                self._from_filesystem_path(entry.path).delete()

    def _check_leases(self) -> None:
        """Raise `LeaseLostError` if this process has lost a lease that guards this path."""
        from nightshelf.storage.leases import find_held_leases

        for lease in find_held_leases(self.path):
            lease.renew_if_stale()

    def _list_entries(self, recursive: bool) -> list[fs.FileInfo]:
        selector = fs.FileSelector(self.filesystem_path, allow_not_found=True, recursive=recursive)
        return sorted(self.filesystem.get_file_info(selector), key=lambda entry: entry.path)

    def _from_filesystem_path(self, path: str) -> Self:
        """Return the location of `path` on this location's filesystem."""
        return type(self)(_S3_SCHEME + path if self.on_s3 else path)
