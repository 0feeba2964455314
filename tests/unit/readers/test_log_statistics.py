from tests.support.event_logs import create_rows


def test_repeat_fraction_ignores_a_crawler(log):
    rows = create_rows(range(1, 100)) + create_rows([1], time="2011-04-02")
    log.write_rows(rows + [f"crawler,x,{1_301_700_000 + second}" for second in range(2000)])
    assert log.create_profile().summary.repeat_share == 0.01


def test_repeat_fraction_counts_rows_with_the_same_time_once(log):
    log.write_rows(["a,x,2011-04-03", "a,x,2011-04-03", "a,x,2011-04-04"])
    assert log.create_profile().summary.repeat_share == 0.5
