import pytest

from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings


def test_profile_log_names_a_column_that_is_empty_in_every_row(tmp_path):
    (tmp_path / "log.csv").write_text("user_id,item_id,timestamp\na,x,\nb,y,\n")
    with pytest.raises(InputError, match="'timestamp' is empty in every row"):
        profile_log(Settings(events=str(tmp_path / "log.csv")))


def test_profile_log_rejects_repeats_without_a_time_column(log):
    log.write_rows(["a,x"], header="user_id,item_id")
    with pytest.raises(InputError, match="repeats needs the events' times"):
        log.create_profile(repeats=True)
