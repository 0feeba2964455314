"""The public datasets of `benchmark`: their files, download URLs and checksums."""

import hashlib
import shutil
import tempfile
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

from nightshelf.datasets.splits import (
    Split,
    TimeFormat,
    read_fixed_split,
    read_leave_last_out_split,
    read_leave_one_out_split,
)
from nightshelf.schemas.errors import InputError, NightshelfError

_GITHUB_URL = "https://raw.githubusercontent.com"
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class PublicDataset:
    """A published train-test split.

    Attributes:
        read_split: Takes the paths of `file_names`, followed by those of the `optional_file_names` that exist.
        checksum: The expected result of `compute_checksum`.
        base_url: The URL of the directory that holds the files, or None if they cannot be downloaded.
        top_n: The list length at which results on this dataset are usually reported.
    """

    file_names: tuple[str, ...]
    read_split: Callable[..., Split]
    checksum: str
    base_url: str | None = None
    optional_file_names: tuple[str, ...] = ()
    top_n: int = 10

    def read(self, directory: Path) -> Split:
        """Read the split from `directory`, in which each file may be gzipped.

        Raises:
            InputError: A file is missing or unreadable, or the checksum differs.
        """
        paths = []
        for name in (*self.file_names, *self.optional_file_names):
            matches = sorted(directory.glob(f"{name}*"))
            if matches:
                paths.append(matches[0])
            elif name in self.file_names:
                advice = "Pass --download, or name" if self.base_url else "Name"
                raise InputError(f"There is no {directory / name}. {advice} its directory with --data.")
        try:
            split = self.read_split(*paths)
        except (OSError, EOFError, ValueError, KeyError) as error:
            raise InputError(f"Can't read the files in {directory}: {error}") from None
        if compute_checksum(split) != self.checksum:
            raise InputError(f"The files in {directory} are not the published split: their checksum differs.")
        return split

    def download_files(self, directory: Path) -> None:
        """Download the files if `directory` is missing or empty. They appear there only after verification.

        Raises:
            NightshelfError: The download failed, or its checksum differs.
        """
        if any(directory.glob("*")) or not self.base_url:
            return
        try:
            directory.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=directory.parent) as temporary_directory:
                staging_directory = Path(temporary_directory, directory.name)
                staging_directory.mkdir()
                for name in self.file_names:
                    with (
                        urllib.request.urlopen(f"{self.base_url}/{name}", timeout=_TIMEOUT_SECONDS) as response,
                        (staging_directory / name).open("wb") as file,
                    ):
                        shutil.copyfileobj(response, file)
                self.read(staging_directory)
                staging_directory.replace(directory)
        except OSError as error:
            raise NightshelfError(f"Can't download {self.base_url} to {directory}: {error}") from None
        except InputError:
            raise NightshelfError(
                f"The download from {self.base_url} failed its checksum and was deleted."
            ) from None


def compute_checksum(split: Split) -> str:
    """Return the SHA-256 of the sorted pairs. Copies of a dataset differ in order and in format."""
    negative_lines = sorted(" ".join([user, *items]) for user, items in (split.negatives or {}).items())
    sections = [_format_pairs(split.events), _format_pairs(split.targets), "\n".join(negative_lines)]
    return hashlib.sha256("\n\n".join(sections).encode()).hexdigest()


def _format_pairs(pairs: pd.DataFrame) -> str:
    return "\n".join(sorted(pairs["user_id"] + " " + pairs["item_id"]))


def _define_ncf_dataset(
    file_stem: str, time_format: TimeFormat, checksum: str, base_url: str | None = None
) -> PublicDataset:
    file_names = (f"{file_stem}.train.rating", f"{file_stem}.test.negative")
    return PublicDataset(file_names, partial(read_leave_one_out_split, time_format=time_format), checksum, base_url)


PUBLIC_DATASETS = {
    "ml-1m-ncf": _define_ncf_dataset(
        "ml-1m",
        time_format="order",
        checksum="b7fe58fd140ed4fb128e79cb2adf954c2b536bccb34861bff76d2b1b460f9367",
        base_url=f"{_GITHUB_URL}/hexiangnan/neural_collaborative_filtering/master/Data",
    ),
    "ml-100k-conet": _define_ncf_dataset(
        "100k", time_format="unix", checksum="3f07cd45cc390124b96b0a7836946cbb1c8f9b37c116693975ba38042699869e"
    ),
    "lastfm-deepcf": _define_ncf_dataset(
        "lastfm",
        time_format=None,
        checksum="b55b0f1dc88241b901f9277f66225a87db3139ca90ed3578d64d71c00e833fe8",
        base_url=f"{_GITHUB_URL}/familyld/DeepCF/master/Data",
    ),
    "amazon-beauty": PublicDataset(
        ("Beauty.txt",),
        read_leave_last_out_split,
        checksum="acc64e924c19855342d85cc6cd115b91d3aabc5aab9b536e32e56896365d6d8f",
        base_url=f"{_GITHUB_URL}/RUCAIBox/CIKM2020-S3Rec/master/data",
    ),
    "gowalla": PublicDataset(
        ("train.txt", "test.txt"),
        lambda train_path, test_path, *extra_paths: read_fixed_split([train_path, *extra_paths], test_path),
        checksum="d1a60caf8a914444e1197cc011c31615e24c1d503e8f3c0cb8d00b5ef495aafe",
        base_url=f"{_GITHUB_URL}/kuandeng/LightGCN/master/Data/gowalla",
        optional_file_names=("valid.txt",),  # some copies store a part of the training pairs there
        top_n=20,
    ),
}
