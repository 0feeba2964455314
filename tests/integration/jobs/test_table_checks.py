from nightshelf.jobs.table_checks import validate_tables
from nightshelf.schemas.tables import EVENTS, NEGATIVES


def test_validate_tables_fails_an_empty_table(spark):
    events = spark.createDataFrame([], "user_id string, item_id string, time timestamp, strength float")
    results = validate_tables({EVENTS: events}, {"cutoff": 0, "timed": True})
    (failure,) = [result for result in results if not result.passed]
    assert failure.table == "events"
    assert failure.column == "*"
    assert failure.rule == "has 1 or more rows"


def test_validate_tables_names_the_table_column_and_rule_of_a_failure(spark):
    schema = "cut byte, draw short, user_index int, item_index int, negatives array<int>"
    negatives = spark.createDataFrame([(2, 0, 0, 1, [0, 1])], schema)
    results = validate_tables({NEGATIVES: negatives}, {"users": 1, "items": 2})
    assert [str(result) for result in results if not result.passed] == [
        "table negatives, column negatives, rule “never holds the positive”: broken by 1 row"
    ]
