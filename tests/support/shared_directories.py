"""Fixture directories that are expensive to build, and so are built by only one of the parallel workers."""

import os
import shutil

from filelock import FileLock


def copy_shared_directory(tmp_path_factory, name, build):
    """Return this worker's copy of a directory that `build(directory)` fills once per test session."""
    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent
    directory = session_directory / f"shared-{name}"
    completion_marker = directory.with_suffix(".done")
    with FileLock(directory.with_suffix(".lock")):
        if not completion_marker.exists():
            directory.mkdir()  # fails if another worker's build has failed
            build(directory)
            completion_marker.touch()
    return shutil.copytree(directory, tmp_path_factory.mktemp(name), symlinks=True, dirs_exist_ok=True)
