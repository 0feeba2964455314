import csv
import io
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.event_logs import Event, ingest_path

IDS = st.text(
    st.characters(exclude_categories=["C", "Z"], include_characters=' \n",;'), min_size=1, max_size=6
).map(lambda text: f"<{text}>")


@settings(max_examples=25)
@given(st.lists(st.tuples(IDS, IDS), min_size=1, max_size=5))
def test_ingest_preserves_any_text_as_an_id(pairs):
    text = io.StringIO()
    csv.writer(text).writerows([("user_id", "item_id"), *pairs])
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "log.csv").write_text(text.getvalue(), newline="")
        assert ingest_path(directory).events == sorted(Event(*pair) for pair in pairs)
