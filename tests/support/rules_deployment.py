"""A deployment that uses every business rule, and whose item titles look like scripts and spreadsheet formulas."""

import datetime as dt
from pathlib import Path

import pandas as pd

from nightshelf import api
from nightshelf.datasets.shop import generate_shop
from tests.support.commands import DATE

EARLIER_DATE = DATE - dt.timedelta(7)
LIST_LENGTH = 8
CATEGORY_CAP = 2
NEW_USER = "@newcomer"  # only in the user table
STALE_ITEM = "pets-01"  # has no recent event
UNCATALOGUED_ITEM = "music-01"
SCRIPT_TITLE = "<script>document.title='run'</script>"
FORMULA_TITLE = "=1+1"
_SETTINGS = f"""
events = "log.csv"
title_column = "name"
event_types = {{ view = 1, purchase = 4 }}
catalogue = "catalogue.csv"
users = "users.csv"
category_cap = {CATEGORY_CAP}
recent_days = 60
repeats = true
models = ["buy_again", "ease", "conet", "blend"]
compare_every_days = 30
accept = ["volume"]
"""


def get_category(item_id):
    return item_id.partition("-")[0]


def is_available(item_id):
    return not item_id.endswith("2")


def build_rules_deployment(directory):
    """Write the input files, and publish `EARLIER_DATE` and `DATE` with the most popular item blocked."""
    log = generate_shop(DATE, 150, 60).to_pandas()
    log["event_type"] = [("view", "purchase", "purchase", "wish")[index % 4] for index in range(len(log))]
    log = log[(log.item_id != STALE_ITEM) | (log.timestamp < "2011-03-01")]
    titles = [SCRIPT_TITLE + item_id if item_id < "h" else FORMULA_TITLE for item_id in log.item_id]
    log.assign(name=titles).to_csv(directory / "log.csv", index=False)

    catalogue = pd.DataFrame({"item_id": sorted(set(log.item_id) - {UNCATALOGUED_ITEM})})
    catalogue["category"] = catalogue.item_id.map(get_category)
    catalogue["available"] = catalogue.item_id.map(is_available)
    catalogue.to_csv(directory / "catalogue.csv", index=False)
    (directory / "users.csv").write_text(f"user_id\nc0001\n{NEW_USER}\n")
    (directory / "nightshelf.toml").write_text(_SETTINGS)
    for date in (EARLIER_DATE, DATE):
        api.run(config=directory / "nightshelf.toml", date=date, blocked=[log.item_id.mode()[0]], top_n=LIST_LENGTH)


def read_latest_table(name):
    """Read a published table of the deployment in the current directory."""
    return pd.read_parquet(Path("workspace/latest", name))


def list_recommended_items():
    """Return every item that a published table of the deployment in the current directory recommends."""
    return {
        *read_latest_table("top_n").item_id,
        *read_latest_table("trending").item_id,
        *read_latest_table("similar_items").similar_item_id,
    }
