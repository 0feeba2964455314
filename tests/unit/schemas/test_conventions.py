from hypothesis import given
from hypothesis import strategies as st

from nightshelf.schemas.conventions import IdSpelling, list_id_spellings


@given(
    st.text("01.- a", max_size=5),
    st.builds(IdSpelling, decimal_suffix=st.sampled_from(["strip", "keep"]), quoted_space=st.just("strip")),
)
def test_list_id_spellings_includes_every_normalization(text, spelling):
    assert spelling.normalize_id(text) in list_id_spellings(text)
