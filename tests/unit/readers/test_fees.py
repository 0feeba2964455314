from tests.support.event_logs import HEADER

PRODUCTS = {str(50000 + number): f"Mug {number}" for number in range(20)}


def test_find_fees_uses_the_title_and_the_id_shape(log):
    fees = {
        "POST": "POSTAGE",
        "M": "Manual",
        "C2": "CARRIAGE",
        "50100": "Next Day Carriage",
        "SHIP-001": "Delivery",
    }
    similar_products = {
        "50101": "Baby carriage",
        "50102": "Manual",
        "50103": "Special Delivery",
        "50104B": "Postage stamp album",
        "PADS": "Pads to match all cushions",
        "TAX": "Toffee",
    }
    rows = [f"a,{item},2011-04-03,{title}" for item, title in (PRODUCTS | fees | similar_products).items()]
    log.write_rows(rows, header=f"{HEADER},Description")
    assert log.create_profile(block_fees=True).summary.fees == fees


def test_find_fees_uses_the_id_without_titles(log):
    log.write_rows([f"a,{item},2011-04-03" for item in (*PRODUCTS, "POST", "BANK CHARGES", "COFFEE", "PADS")])
    assert list(log.create_profile(block_fees=True).summary.fees) == ["BANK CHARGES", "POST"]


def test_find_fees_uses_the_catalogue_title(log, tmp_path):
    log.write_rows(["a,1,2011-04-03", "a,2,2011-04-03"])
    (tmp_path / "items.csv").write_text("id,title\n1,Mug\n2,Shipping fee\n")
    assert log.create_profile(block_fees=True, catalogue=str(tmp_path / "items.csv")).summary.fees == {
        "2": "Shipping fee"
    }
