import datetime as dt
import shutil
from pathlib import Path

import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.storage.pin_state import PinState
from nightshelf.storage.publishing import complete_publishing, publish_release, roll_back
from nightshelf.storage.workspace import Workspace
from tests.support.manifests import build_manifest


class RecordingHooks:
    def __init__(self):
        self.champions = []
        self.withdrawn = []

    def set_champion(self, manifest):
        self.champions.append(manifest)

    def mark_withdrawn(self, manifest):
        self.withdrawn.append(manifest)


class UnreachableHooks:
    def set_champion(self, manifest):
        raise ConnectionError


@pytest.fixture
def hooks():
    return RecordingHooks()


@pytest.fixture
def workspace(tmp_path):
    workspace = Workspace.open(tmp_path / "shop")
    workspace.create()
    return workspace


def create_release(workspace, day, content):
    run = workspace.create_run(dt.date(2011, 6, day))
    (run.get_release_table(content).directory / f"{run.id}-{content}-0.parquet").write_bytes(content.encode())
    return build_manifest(run.date, run_id=run.id, release=content)


def read_published_content(workspace):
    root = Path(workspace.root.path)
    files = [*root.glob("latest/top_n/*"), *root.glob("top_n/*/*")]
    return {str(file.parent.relative_to(root)): file.read_text() for file in files}


def test_publish_release_replaces_the_release_of_the_same_date(workspace, hooks):
    for content in ("first", "second"):
        assert publish_release(workspace, create_release(workspace, 2, content), hooks)
    assert read_published_content(workspace) == {"latest/top_n": "second", "top_n/date=2011-06-02": "second"}
    assert workspace.read_latest_manifest() == hooks.champions[-1]


def test_publish_release_of_a_backfill_leaves_latest_and_the_champion(workspace, hooks):
    publish_release(workspace, create_release(workspace, 2, "new"), hooks)
    assert not publish_release(workspace, create_release(workspace, 1, "old"), hooks)
    assert read_published_content(workspace) == {
        "latest/top_n": "new",
        "top_n/date=2011-06-02": "new",
        "top_n/date=2011-06-01": "old",
    }
    assert [manifest.release for manifest in hooks.champions] == ["new"]


def test_complete_publishing_applies_an_interrupted_publication_once(workspace, hooks):
    manifest = create_release(workspace, 2, "lists")
    with pytest.raises(ConnectionError):
        publish_release(workspace, manifest, UnreachableHooks())
    for _ in range(2):
        complete_publishing(workspace, hooks)
    assert hooks.champions == [manifest.with_previous(None)]


def test_roll_back_withdraws_the_latest_date_and_pins_the_restored_version(workspace, hooks):
    for day, content in ((1, "old"), (2, "new")):
        publish_release(workspace, create_release(workspace, day, content), hooks)
    roll_back(workspace, hooks)
    assert read_published_content(workspace) == {"latest/top_n": "old", "top_n/date=2011-06-01": "old"}
    assert [manifest.release for manifest in hooks.withdrawn] == ["new"]
    assert hooks.champions[-1].release == "old"
    assert PinState.load(workspace).pinned_version == "1"


@pytest.mark.parametrize("keep_symlinks", [True, False])
def test_publish_release_in_a_copy_leaves_the_original(workspace, hooks, tmp_path, keep_symlinks):
    publish_release(workspace, create_release(workspace, 2, "original"), hooks)
    copy = Workspace.open(shutil.copytree(workspace.root.path, tmp_path / "copy", symlinks=keep_symlinks))
    publish_release(copy, create_release(copy, 2, "copied"), hooks)
    assert set(read_published_content(copy).values()) == {"copied"}
    assert set(read_published_content(workspace).values()) == {"original"}


def test_location_create_leaves_the_old_file_if_the_write_fails(workspace):
    file = workspace.root / "notes" / "file"
    file.write_bytes(b"old")
    with pytest.raises(OSError, match="disk full"), file.create() as stream:  # noqa: PT012
        stream.write(b"ne")
        raise OSError("disk full")
    assert [path.read_bytes() for path in Path(file.path).parent.iterdir()] == [b"old"]


def test_workspace_open_refuses_a_newer_format(workspace):
    (workspace.root / "workspace.json").write_json({"format": 99})
    with pytest.raises(InputError, match="newer nightshelf"):
        Workspace.open(workspace.root.path)
