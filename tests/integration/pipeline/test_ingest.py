"""The step `ingest` with Spark: what it stores agrees with the log profile, and its decisions reach later steps."""

import pytest

from nightshelf.jobs.ingest import LogChangedError
from nightshelf.pipeline.run_setup import begin_run, resume_run
from nightshelf.pipeline.runner import run_step
from nightshelf.schemas.settings_file import load_settings
from nightshelf.schemas.tables import CATALOGUE, EVENTS
from tests.support.commands import DATE

HEADER = "user_id,item_id,timestamp,description\n"
LOG = f"{HEADER}1.0,50001,2011-05-30,Mug\n2.0,50002,2011-05-31,Mat\n2.0,POST,2011-05-31,POSTAGE\n"


@pytest.fixture
def create_settings(tmp_path):
    (tmp_path / "log.csv").write_text(LOG)

    def create_settings(**flags):
        return load_settings(None, events=str(tmp_path / "log.csv"), workspace=str(tmp_path / "shop"), **flags)

    return create_settings


def test_ingest_stops_on_a_rewritten_log_and_the_retry_profiles_it_again(spark, create_settings, tmp_path):
    (tmp_path / "items.csv").write_text("ID,SKU,Name\n1,50001,Mug\n2,50002,Mat\n")
    settings = create_settings(catalogue=str(tmp_path / "items.csv"))
    context = begin_run(settings, DATE, None)
    (tmp_path / "log.csv").write_text(LOG.replace("1.0,", "3.0,"))
    with pytest.raises(LogChangedError):
        run_step(context, "ingest")
    retry = begin_run(settings, DATE, None)
    run_step(retry, "ingest")
    assert set(retry.run.get_table(EVENTS).read()["user_id"].to_pylist()) == {"2", "3"}
    assert retry.run.get_table(CATALOGUE).read()["item_id"].to_pylist() == ["50001", "50002"]


def test_begin_run_blocks_fees_without_a_settings_file(create_settings):
    assert begin_run(create_settings(), DATE, None).list_blocked_items() == ["POST"]


def test_begin_run_lists_fees_when_block_fees_is_off(create_settings):
    assert begin_run(create_settings(block_fees=False), DATE, None).list_blocked_items() == []


def test_begin_run_normalizes_blocked_ids_like_those_of_the_log(create_settings):
    assert begin_run(create_settings(blocked=["50001.0"]), DATE, None).list_blocked_items() == ["50001", "POST"]


def test_resume_run_keeps_the_fees_that_ingest_found(create_settings):
    begin_run(create_settings(), DATE, None)
    context = resume_run(create_settings(block_fees=False), DATE, None)
    assert context.settings.dump_for_manifest()["blocked"] == ["POST"]
