import os
import sys
from unittest.mock import patch

import pytest
from hypothesis import settings

from nightshelf.pipeline.environment import disable_telemetry

# No request leaves the host, and no test logs to a developer's own MLflow server.
disable_telemetry()
os.environ.update(AWS_EC2_METADATA_DISABLED="true", SPARK_LOCAL_IP="127.0.0.1")
os.environ["OMP_NUM_THREADS"] = "1"  # test files run in parallel, and torch's idle threads spin
# In a main module with no file, as in a parallel worker, importing Great Expectations makes PySpark call exit(0).
vars(sys.modules["__main__"]).setdefault("__file__", __file__)
for variable in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):
    os.environ.pop(variable, None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

_SLOWEST_FIRST = (
    "tests/system/",
    "tests/integration/pipeline/",
    "tests/integration/rules/",
    "tests/compatibility/",
    "tests/integration/",
)


@pytest.fixture(scope="session")
def spark():
    from nightshelf.jobs.session import start_spark
    from nightshelf.schemas.settings import SparkSettings

    session = start_spark(SparkSettings(master="local[1]"), "tests", row_count=0)  # other workers need a core
    yield session
    session.stop()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    """The variables of an S3 server, which are also set in this process. nightshelf caches its connection."""
    from tests.support.services import run_s3_server

    with run_s3_server(tmp_path_factory.mktemp("s3")) as environment, patch.dict(os.environ, environment):
        yield environment


@pytest.fixture
def versioned_bucket(s3):
    """The Location of a new bucket with versioning enabled."""
    from nightshelf.storage.location import Location
    from tests.support.services import create_versioned_bucket

    return Location.from_path(create_versioned_bucket(s3))


@pytest.fixture(scope="session")
def tracking_url(s3, tmp_path_factory):
    """The URL of an MLflow server whose clients store their artifacts on S3."""
    from tests.support.services import run_mlflow_server

    options = ["--no-serve-artifacts", "--default-artifact-root=s3://shop/mlflow"]
    with run_mlflow_server(tmp_path_factory.mktemp("mlflow"), *options) as url:
        yield url


def pytest_collection_modifyitems(items):
    """Schedule the slow files first, so that parallel workers finish together on the many short files."""

    def get_rank(item):
        ranks = (rank for rank, prefix in enumerate(_SLOWEST_FIRST) if item.nodeid.startswith(prefix))
        return next(ranks, len(_SLOWEST_FIRST))

    items.sort(key=get_rank)
