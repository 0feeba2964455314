"""Paths on S3 resolve as paths on a local disk do."""

import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.storage.location import Location


@pytest.fixture(scope="module")
def log_directory(s3):
    directory = Location.from_path("s3://shop/logs/")
    for key in ("a.csv", "2011/b.csv", "2011/c.txt", ".hidden.csv"):
        (directory / key).write_bytes(b"")
    return directory


@pytest.mark.parametrize(
    ("pattern", "expected_names"),
    [
        ("", ["b.csv", "c.txt", "a.csv"]),
        ("*.csv", ["a.csv"]),
        ("**/*.csv", ["b.csv", "a.csv"]),
        ("20*", ["b.csv", "c.txt"]),
        ("none", []),
    ],
)
def test_expand_glob_returns_the_matching_visible_files(log_directory, pattern, expected_names):
    files = Location.from_path(f"{log_directory}/{pattern}").expand_glob()
    assert [file.name for file in files] == expected_names


@pytest.mark.usefixtures("s3")
def test_exists_names_a_missing_bucket():
    with pytest.raises(InputError, match="no S3 bucket 'elsewhere'"):
        Location.from_path("s3://elsewhere/log.csv").exists()
