import shutil
import sys

import pytest

from tests.compatibility.fixtures import extract_deployment, read_expected


@pytest.fixture(scope="session")
def released_deployment(tmp_path_factory):
    """The files as the released version wrote them. Tests don't write to them."""
    return extract_deployment(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="session")
def expected(released_deployment):
    return read_expected(released_deployment)


@pytest.fixture(autouse=True)
def _restore_import_path(monkeypatch):
    """Loading an MLflow model puts its code on `sys.path`, which Spark's workers and later imports would use."""
    monkeypatch.setattr(sys, "path", sys.path.copy())


@pytest.fixture
def deployment_copy(released_deployment, tmp_path, monkeypatch):
    """A copy to change, as the current directory."""
    copy = shutil.copytree(released_deployment, tmp_path / "shop", symlinks=True)
    monkeypatch.chdir(copy)
    return copy
