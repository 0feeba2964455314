import pyarrow as pa
import pytest

from nightshelf.readers.id_matching import LogIds
from nightshelf.readers.metadata_tables import read_metadata_tables
from nightshelf.schemas.conventions import IdSpelling
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings
from nightshelf.storage.erasure import ForgottenUsers


@pytest.fixture
def read_catalogue(tmp_path):
    def read_catalogue(text, **overrides):
        (tmp_path / "items.csv").write_text(text, encoding="cp1252")
        metadata_tables = read_metadata_tables(Settings(catalogue=str(tmp_path), **overrides), ForgottenUsers())
        return [
            tuple(row.values())
            for row in metadata_tables.catalogue.drop_columns(["price", "attributes"]).to_pylist()
        ]

    return read_catalogue


@pytest.fixture
def join_file(tmp_path):
    def join_file(text, log_ids, key="catalogue", decimal_suffix="strip", **overrides):
        (tmp_path / "file.csv").write_text(text)
        ids = LogIds(pa.table({"id": log_ids}), IdSpelling(decimal_suffix=decimal_suffix))
        return read_metadata_tables(Settings(**{key: str(tmp_path)}, **overrides), ForgottenUsers(), lambda _: ids)

    return join_file


def test_catalogue_reads_a_typical_export(read_catalogue):
    text = "Our range\nSKU;Name;Category;In stock\n007;Café set;Kitchen;Yes\n"
    text += "7;Mug;;0\n7;Mug;;12\n8;;Toys;out of stock\n9;Hat;;\n"
    assert read_catalogue(text, item_column="SKU") == [
        ("007", "Café set", "Kitchen", True),
        ("7", "Mug", None, True),
        ("8", None, "Toys", False),
        ("9", "Hat", None, False),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("12.5", 12.5),
        ("£1,299.00", 1299),
        ("1.299,5 €", 1299.5),
        ("$1,299", 1299),
        ("10 - 20", 10),
        ("-5 USD", None),
        ("free", None),
        ("0", None),
    ],
)
def test_catalogue_reads_a_price_as_people_write_it(join_file, text, expected):
    assert join_file(f"item_id;Price\n7;{text}\n", ["7"]).catalogue["price"].to_pylist() == [expected]


def test_catalogue_reads_its_other_columns_as_attributes(join_file):
    text = "item_id,title,category,stock,Brand,Tags\n7,Mug,Home > Kitchen,3,Acme,red|gift\n8,Hat,,1,,acme\n"
    assert join_file(text, ["7"]).catalogue["attributes"].to_pylist() == [
        ["0=acme", "1=gift", "1=red", "category=home", "category=kitchen"],
        ["1=acme"],
    ]


def test_catalogue_reads_numbered_columns(read_catalogue):
    assert read_catalogue("0|\n1|Toy Story\n", catalogue_columns={"item": 1, "title": 2}) == [
        ("0", None, None, None),
        ("1", "Toy Story", None, None),
    ]


@pytest.mark.parametrize(
    ("text", "overrides", "cause"),
    [
        ("code,title\n1,a\n", {}, "no column 'item_id'.*'code'.*catalogue_columns.item"),
        ("item_id\n1\n", {"category_cap": 2}, "no column 'category'"),
        ("item_id,available\n1,soon\n", {}, "'available' has 'soon'"),
        ("item_id,title\n1,Salt, coarse\n", {}, "can't be split into its columns"),
        ("item_id,title\n", {}, "has no rows"),
    ],
)
def test_catalogue_is_rejected_if_items_would_be_lost(read_catalogue, text, overrides, cause):
    with pytest.raises(InputError, match=cause):
        read_catalogue(text, **overrides)


def test_user_table_normalizes_ids_and_omits_forgotten_users(tmp_path):
    (tmp_path / "users.csv").write_text("user_id\n17850.0\n\n12.0\n12.0\n5.0\n")
    forgotten = ForgottenUsers(salt="s", digests=[ForgottenUsers(salt="s").compute_digest("5")])
    users = read_metadata_tables(Settings(users=str(tmp_path)), forgotten).users
    assert users["user_id"].to_pylist() == ["12", "17850"]


@pytest.mark.parametrize(("key", "column"), [("catalogue", "item_id"), ("users", "user_id")])
@pytest.mark.parametrize(("log_id", "file_id"), [("0101", "101"), ("101", "00101"), ("ab-1", "AB1")])
def test_metadata_table_is_rejected_if_ids_differ_only_in_spelling(join_file, key, column, log_id, file_id):
    with pytest.raises(InputError, match=f"matches 1 of the log's 2 .*'{log_id}'.*'{file_id}'"):
        join_file(f"{column}\n{file_id}\n2104\n", [log_id, "2104"], key)


def test_accept_allows_ids_that_differ_in_spelling(join_file):
    assert join_file("item_id\n101\n", ["0101"], accept=["id_spelling"]).matches["catalogue"].matched_ids == 0


def test_catalogue_may_omit_an_item_that_resembles_another(join_file):
    assert join_file("item_id\n7\n", ["7", "007"]).matches["catalogue"].matched_ids == 1


@pytest.mark.parametrize(("decimal_suffix", "log_id"), [("strip", "7"), ("keep", "7.0")])
@pytest.mark.parametrize("file_id", ["7", "7.0"])
def test_catalogue_spells_ids_as_the_log_is_stored(join_file, decimal_suffix, log_id, file_id):
    catalogue = join_file(f"item_id\n{file_id}\nPOST\n", [log_id], decimal_suffix=decimal_suffix).catalogue
    assert catalogue["item_id"].to_pylist() == [log_id, "POST"]


def test_catalogue_joins_on_the_column_that_matches_the_log(join_file):
    text = "ID,SKU,Name,Categories,Parent\n1,,Mug,Kitchen,\n2,A1,Blue mug,,id:1\n3,B,Mat,Home,\n4,B1,,,B\n"
    assert [tuple(row.values())[:3] for row in join_file(text, ["A1", "B1"]).catalogue.to_pylist()] == [
        ("A1", "Blue mug", "Kitchen"),
        ("B", "Mat", "Home"),
        ("B1", "Mat", "Home"),
    ]


def test_catalogue_does_not_join_on_row_numbers(join_file):
    assert join_file("id,item_id\n1,3\n2,8\n3,9\n", ["1", "2", "3"]).matches["catalogue"].column == "item_id"


def test_variants_take_the_title_and_category_of_their_product(read_catalogue):
    text = "Handle,Title,Type,Variant SKU\nhat,Hat,Clothes,1\nhat,,,2\npen,Pen,,3\n"
    assert read_catalogue(text, catalogue_columns={"item": "Variant SKU", "category": "Type"}) == [
        ("1", "Hat", "Clothes", None),
        ("2", "Hat", "Clothes", None),
        ("3", "Pen", None, None),
    ]


def test_catalogue_counts_orderable_items_as_available_and_one_unreadable_value_as_not(read_catalogue):
    text = "id,availability\n1,preorder\n2,backorder\n3,https://schema.org/InStock\n4,out_of_stock\n5,call us\n"
    assert [available for *_, available in read_catalogue(text)] == [True, True, True, False, False]


@pytest.mark.parametrize("separator", ["^", ","])
def test_catalogue_may_or_may_not_share_the_separator_of_the_log(join_file, separator):
    metadata_tables = join_file(
        f"7{separator}Mug\n", ["7"], separator="^", catalogue_columns={"item": 1, "title": 2}
    )
    assert metadata_tables.catalogue["title"].to_pylist() == ["Mug"]
