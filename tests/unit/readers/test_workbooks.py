import datetime as dt

import openpyxl
import pytest

from nightshelf.schemas.errors import InputError
from tests.support.event_logs import HEADER, SAMPLE_EVENTS, create_utc_time, ingest_path


@pytest.fixture
def workbook():
    """A sheet of notes, then one sheet for each of `SAMPLE_EVENTS`, with a title and an empty first column."""
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "none"])
    naive_time = create_utc_time(2011, 4, 3, 10).replace(tzinfo=None)
    for row in (["zoë ", "007", naive_time], ["bob", 7, dt.date(2011, 4, 25)]):
        sheet = workbook.create_sheet()
        for cells in (["Orders"], [], HEADER.split(","), [], row):
            sheet.append([None, *cells])
    return workbook


def test_load_workbook_reads_every_sheet_that_has_the_header(workbook, tmp_path):
    workbook.save(tmp_path / "log.xlsx")
    (tmp_path / "~$log.xlsx").write_text("Excel's lock file")
    assert ingest_path(tmp_path).events == SAMPLE_EVENTS


def test_load_workbook_rejects_a_continuation_sheet_without_a_header(workbook, tmp_path):
    workbook.create_sheet().append([None, "eve", 9, "2011-04-26"])
    workbook.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="lacks its header"):
        ingest_path(tmp_path)


def test_load_workbook_rejects_a_sheet_with_too_many_cells(workbook, tmp_path):
    workbook.active["XFD1048576"] = "the last cell"
    workbook.save(tmp_path / "log.xlsx")
    with pytest.raises(InputError, match="spans over 100,000,000 cells"):
        ingest_path(tmp_path)
