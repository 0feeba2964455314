import datetime as dt

import pytest

from nightshelf.schemas.errors import NightshelfError
from tests.support.event_logs import EventLog, run_ingest_kernel

DATE = dt.date(2011, 4, 4)
EVENT_ROWS = ["a,x,2011-04-02", "b,y,2011-04-03"]


@pytest.fixture
def log(tmp_path):
    return EventLog(tmp_path)


@pytest.mark.parametrize(
    "rows",
    [EVENT_ROWS[:1], [*EVENT_ROWS, EVENT_ROWS[0]], ["a,y,2011-04-02", "b,x,2011-04-03"], [EVENT_ROWS[0], 'b,"y']],
)
def test_ingest_kernel_fails_if_a_file_changed_after_profiling(log, rows):
    log.write_rows(EVENT_ROWS)
    profile = log.create_profile(DATE)
    log.write_rows(rows)
    with pytest.raises(NightshelfError, match="Rerun"):
        run_ingest_kernel(log.create_settings(), profile)


def test_ingest_kernel_accepts_reordered_rows_and_rows_appended_after_the_cutoff(log):
    log.write_rows(EVENT_ROWS)
    profile = log.create_profile(DATE)
    log.write_rows([*reversed(EVENT_ROWS), f"c,x,{DATE}"])
    assert len(run_ingest_kernel(log.create_settings(), profile)) == len(EVENT_ROWS)
