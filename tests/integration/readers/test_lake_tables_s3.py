import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tests.support.input_files import ROWS, read_rows
from tests.support.services import create_s3_client

pytestmark = pytest.mark.long

EVENTS = pa.table(
    {"user_id": ["ann", "bob", "eve"], "item_id": ["007", "8", "9"], "event_type": ["add to cart", "view", "view"]}
)


@pytest.fixture(scope="module")
def lake_url(s3, tmp_path_factory):
    """The URL of a prefix that holds the partitioned Delta table `events`, from which one user was deleted."""
    directory = tmp_path_factory.mktemp("lake")
    write_deltalake(directory / "events", EVENTS, partition_by=["event_type"])
    DeltaTable(directory / "events").delete("user_id = 'eve'")
    client = create_s3_client(s3)
    for file in directory.rglob("*.*"):
        client.upload_file(str(file), "shop", f"lake/{file.relative_to(directory)}")
    return "s3://shop/lake"


@pytest.mark.parametrize("suffix", ["", "/events", "/events/*/*.parquet"])
def test_delta_table_reads_from_s3(lake_url, suffix):
    assert read_rows(lake_url + suffix) == ROWS
