import datetime as dt

import pytest

from nightshelf.readers.event_types import assign_type_roles, list_removal_types, list_return_types
from nightshelf.readers.log_profile import profile_log
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.event_roles import DEFAULT_ROLES, EventRole
from nightshelf.schemas.messages import list_log_messages
from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import parse_settings
from tests.support.event_logs import ingest_tables
from tests.support.input_files import write_file

SHOP_LOG = """user_id,item_id,timestamp,event_type,weight
a,viewed,2011-04-01,View,
a,carted,2011-04-01,add_to_cart,1
a,removed,2011-04-01,remove_from_cart,1
a,decremented,2011-04-01,add_to_cart,-1
a,bought,2011-04-01,purchase,3
a,untyped,2011-04-01,,1
a,refunded,2011-04-02,refund,
a,negative,2011-04-02,purchase,-2
a,later,2011-04-09,refund,1
"""


@pytest.fixture
def ingest_log(tmp_path):
    def ingest_log(**overrides):
        settings = Settings(events=str(write_file(tmp_path / "log.csv", SHOP_LOG)), **overrides)
        profile = profile_log(settings, dt.date(2011, 4, 3))
        events, returns = ingest_tables(settings, profile)
        roles = {row["item_id"]: row["roles"] for row in events}
        return roles, {row["item_id"]: row["quantity"] for row in returns}, profile.summary

    return ingest_log


@pytest.mark.parametrize(
    "name",
    [
        "purchase",
        "buy",
        "order",
        "transaction",
        "order completed",
        "placed order",
        "ordered product",
        "in_app_purchase",
    ],
)
def test_assign_type_roles_recognizes_a_purchase(name):
    type_names = [name, "view", "begin_checkout", "view_order_page"]
    assert assign_type_roles(type_names, type_names, Settings()).non_consuming_types == sorted(type_names[1:])


def test_assign_type_roles_reads_every_type_alike_without_purchases():
    assert not assign_type_roles(["view", "cart"], ["view", "cart"], Settings()).differ_by_type


def test_list_return_types_matches_only_whole_names():
    returns = ["refund", "order refunded", "return", "cancelled order"]
    assert list_return_types([*returns, "purchase", "returning_visit", "view_return_policy"], Settings()) == returns


def test_list_return_types_finds_none_in_a_log_without_purchases():
    assert list_return_types(["borrow", "return"], Settings()) == []


def test_list_removal_types_matches_only_whole_names():
    removals = ["remove_from_cart", "product removed", "cart_remove", "removefromwishlist"]
    assert list_removal_types([*removals, "add_to_cart", "cart", "remover_view"], Settings()) == removals


def test_ingest_gives_each_type_its_usual_roles(ingest_log):
    roles, _, _ = ingest_log()
    assert roles == {"viewed": 0, "carted": EventRole.INTENT, "bought": DEFAULT_ROLES, "untyped": DEFAULT_ROLES}


def test_ingest_stores_refunds_and_negative_purchases_before_the_date_as_returns(ingest_log):
    _, returns, _ = ingest_log()
    assert returns == {"refunded": None, "negative": 2}


def test_ingest_follows_the_settings_over_the_usual_names(ingest_log):
    roles, returns, _ = ingest_log(consumed_types=["VIEW"], target_types=["remove_from_cart"], return_types=[])
    assert roles["viewed"] == EventRole.CONSUMED
    assert roles["removed"] == EventRole.TARGET
    assert roles["refunded"] == 0
    assert returns == {}


def test_log_messages_say_how_each_type_is_read(ingest_log):
    _, _, summary = ingest_log()
    (message,) = [text for text in list_log_messages(summary, Settings()) if text.startswith("Event types")]
    for description in ("purchase (target; excludes", "view (evidence)", "refund (cancels", "from_cart (dropped)"):
        assert description in message


def test_profile_log_rejects_a_misspelled_type(ingest_log):
    with pytest.raises(InputError, match=r"consumed_types.*purchse.*purchase"):
        ingest_log(consumed_types=["purchse"])


def test_settings_reject_a_type_that_is_both_a_return_and_a_purchase():
    with pytest.raises(InputError, match="return_types"):
        parse_settings({"consumed_types": ["sale"], "return_types": ["Sale"]})
