import pytest

from nightshelf.storage import s3_connection
from tests.support.s3_proxy import run_s3_proxy


def _clear_connection_caches():
    for function in vars(s3_connection).values():
        if hasattr(function, "cache_clear"):
            function.cache_clear()


@pytest.fixture
def reconnect(s3, monkeypatch):
    """A function that sets environment variables, and makes this process connect to S3 with them."""

    def reconnect_with(**environment):
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        _clear_connection_caches()

    yield reconnect_with
    _clear_connection_caches()


@pytest.fixture
def s3_proxy(s3, reconnect):
    """A proxy through which this process connects to S3 during the test."""
    with run_s3_proxy(s3["AWS_ENDPOINT_URL"]) as proxy:
        reconnect(AWS_ENDPOINT_URL=proxy.url)
        yield proxy
