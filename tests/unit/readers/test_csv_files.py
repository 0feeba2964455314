import pytest

from tests.support.event_logs import HEADER, SAMPLE_EVENTS, SAMPLE_LOG, Event


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE_LOG,
        "\ufeff" + SAMPLE_LOG,
        SAMPLE_LOG.replace("\n", "\r\n"),
        SAMPLE_LOG.replace("\n", "\r"),
        SAMPLE_LOG.rstrip(),
        SAMPLE_LOG.replace(",", ";"),
        SAMPLE_LOG.replace(",", "\t"),
        SAMPLE_LOG.replace(",", ", "),
        SAMPLE_LOG.replace("\n", ",,\n"),
        SAMPLE_LOG.replace("\n", "\n\n") + ",,\n",
        "sep=,\n" + SAMPLE_LOG,
        "Orders, April\n\n" + SAMPLE_LOG,
        SAMPLE_LOG.replace("bob", f"{HEADER}\nbob"),
        SAMPLE_LOG.replace("bob", "\n" * 60 + f"\ufeff{HEADER}\nbob"),
        SAMPLE_LOG.replace(",timestamp", ',"Unit\nprice",timestamp').replace(",2011", ",,2011"),
        'user_id\titem_id\tname\ttimestamp\nzoë\t"007"\t"Weird\t2011-04-03 10:00\nbob\t7\t12"\t2011-04-25\n',
        'user_id\titem_id\tname\ttimestamp\nzoë\t007\t"two\nlines"\t2011-04-03 10:00\nbob\t7\t\t2011-04-25\n',
        SAMPLE_LOG.replace(HEADER, "User ID,ItemId,TIMESTAMP"),
        SAMPLE_LOG.replace("zoë", "zoë\xa0").replace("bob", "\u2003bob\t"),
    ],
)
def test_load_csv_reads_every_dialect_to_the_same_events(log, content):
    assert log.ingest_content(content).events == SAMPLE_EVENTS


def test_load_csv_accepts_a_quote_escaped_with_a_backslash(log):
    assert log.ingest_content('user_id,item_id\n"a","12\\" pie"\n').events == [Event("a", '12" pie')]


def test_load_csv_accepts_a_value_that_ends_with_a_backslash(log):
    assert log.ingest_content('user_id,item_id\n"a\\","12"" pie"\n').events == [Event("a\\", '12" pie')]
