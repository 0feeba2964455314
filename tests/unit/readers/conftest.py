import pytest

from tests.support.event_logs import EventLog


@pytest.fixture
def log(tmp_path):
    return EventLog(tmp_path)
