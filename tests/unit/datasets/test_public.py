import functools
import gzip
import threading
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nightshelf.datasets.public import PUBLIC_DATASETS, compute_checksum
from nightshelf.datasets.splits import PAIR_COLUMNS, read_leave_last_out_split
from nightshelf.schemas.errors import InputError, NightshelfError

SEQUENCES = "ann x y z\nbob y x\n"
REAL_DATA_DIRECTORY = Path(__file__).parents[4] / "shared/data"


@pytest.fixture
def served_file(tmp_path):
    path = tmp_path / "server/Beauty.txt"
    path.parent.mkdir()
    path.write_text(SEQUENCES)
    return path


@pytest.fixture
def dataset(served_file):
    """A dataset in the format of amazon-beauty, on a local HTTP server."""
    handler = functools.partial(SimpleHTTPRequestHandler, directory=served_file.parent)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield replace(
            PUBLIC_DATASETS["amazon-beauty"],
            base_url=f"http://127.0.0.1:{server.server_port}",
            checksum=compute_checksum(read_leave_last_out_split(served_file)),
        )
        server.shutdown()


def test_download_keeps_and_reuses_verified_files(dataset, served_file, tmp_path):
    directory = tmp_path / "data/beauty"
    directory.mkdir(parents=True)
    dataset.download_files(directory)
    served_file.unlink()
    dataset.download_files(directory)
    assert dataset.read(directory).targets[PAIR_COLUMNS].values.tolist() == [["ann", "z"], ["bob", "x"]]


@pytest.mark.parametrize(("content", "message"), [(SEQUENCES[:-3], "checksum"), ("", "checksum"), (None, "404")])
def test_download_leaves_no_files_after_a_failure(dataset, served_file, tmp_path, content, message):
    if content is None:
        served_file.unlink()
    else:
        served_file.write_text(content)
    with pytest.raises(NightshelfError, match=message):
        dataset.download_files(tmp_path / "data/beauty")
    assert not list((tmp_path / "data").iterdir())


def test_read_suggests_downloading_missing_files(dataset, tmp_path):
    with pytest.raises(InputError, match="--download"):
        dataset.read(tmp_path)


def test_read_accepts_a_gzipped_copy_with_other_line_endings(dataset, tmp_path):
    (tmp_path / "Beauty.txt.gz").write_bytes(gzip.compress(SEQUENCES.replace("\n", "\r\n").encode()))
    assert len(dataset.read(tmp_path).events) == 3


def test_read_rejects_a_modified_copy(dataset, tmp_path):
    (tmp_path / "Beauty.txt.gz").write_bytes(gzip.compress(SEQUENCES.replace("z", "q").encode()))
    with pytest.raises(InputError, match="checksum"):
        dataset.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "user_count"), [("ml-100k-conet", 943), ("lastfm-deepcf", 1741), ("amazon-beauty", 22363)]
)
def test_read_verifies_the_real_datasets(name, user_count):
    if not (REAL_DATA_DIRECTORY / name).exists():
        pytest.skip(f"{name} may not be redistributed, and there is no copy beside the checkout")
    assert len(PUBLIC_DATASETS[name].read(REAL_DATA_DIRECTORY / name).targets) == user_count
