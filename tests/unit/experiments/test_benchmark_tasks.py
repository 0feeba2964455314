import datetime as dt

import pyarrow.csv
import pytest

from nightshelf.datasets.public import PUBLIC_DATASETS, PublicDataset, compute_checksum
from nightshelf.datasets.shop import generate_shop
from nightshelf.datasets.splits import read_leave_last_out_split
from nightshelf.experiments.benchmark_tasks import create_log_task, create_public_task
from nightshelf.experiments.labels import format_data_label
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """Register a public dataset named `tiny`, and return the directory that holds it."""
    path = tmp_path / "tiny/lines"
    path.parent.mkdir()
    path.write_text("ann x y z\n")
    checksum = compute_checksum(read_leave_last_out_split(path))
    monkeypatch.setitem(PUBLIC_DATASETS, "tiny", PublicDataset(("lines",), read_leave_last_out_split, checksum))
    return tmp_path


def test_create_public_task_resets_the_event_weights(data_directory):
    settings = Settings(weights="strength", event_types={"view": 1, "purchase": 5})
    task = create_public_task(settings, "tiny", data_directory, download=False)
    assert format_data_label("tiny", task.settings) == "tiny"


def test_create_public_task_rejects_only_models_that_need_repeats(data_directory):
    with pytest.raises(InputError, match="buy_again"):
        create_public_task(Settings(repeats=True, models=["buy_again"]), "tiny", data_directory, download=False)


def test_create_public_task_splits_in_utc(data_directory):
    task = create_public_task(Settings(time_zone="Asia/Tokyo"), "tiny", data_directory, download=False)
    (split,) = task.splits.values()
    assert split.events["timestamp"].max() < task.settings.get_cutoff_time(split.date)


def test_create_log_task_requires_14_days_of_targets(tmp_path):
    end_date = dt.date(2011, 6, 1)
    log_path = tmp_path / "log.csv"
    pyarrow.csv.write_csv(generate_shop(end_date, user_count=120, item_count=60), log_path)
    settings = Settings(events=str(log_path))
    assert create_log_task(settings, [end_date - dt.timedelta(14)]).splits
    with pytest.raises(InputError, match="2011-05-18"):
        create_log_task(settings, [end_date - dt.timedelta(13)])
