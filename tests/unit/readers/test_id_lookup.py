import pytest

from nightshelf.readers.id_lookup import normalize_id
from tests.support.event_logs import create_rows

INTEGER_USERS = ["10007", "10008", "10009"]
FLOAT_USERS = [f"{user}.0" for user in INTEGER_USERS]


@pytest.mark.parametrize("text", ["10008", "10008.0", " 10008.0 "])
@pytest.mark.parametrize("stored_users", [None, INTEGER_USERS, FLOAT_USERS])
def test_normalize_id_returns_the_stored_spelling(log, text, stored_users):
    log.write_rows(create_rows(FLOAT_USERS))
    log.publish_run(format_1_users=stored_users)
    assert normalize_id(log.workspace, "user", text) == (stored_users or INTEGER_USERS)[1]
