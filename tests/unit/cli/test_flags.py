import pytest

from nightshelf.cli.flags import extract_setting_flags


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"top_n": 5, "date": "today"}, {"top_n": 5}),
        ({"name": "ingest", "gate": True}, {}),
        ({"models": "EASE, comet,"}, {"models": ["ease", "comet"]}),
        ({"missing_ids": "NULL,0"}, {"missing_ids": ["NULL", "0"]}),
        ({"missing_ids": ""}, {"missing_ids": []}),
        ({"missing_ids": None}, {"missing_ids": None}),
        ({"accept": ("volume,log_size", "turnover")}, {"accept": ["volume", "log_size", "turnover"]}),
        ({"accept": ()}, {"accept": None}),
        ({"no_train": True, "compare": True}, {"train": False, "compare_every_days": 1}),
    ],
)
def test_extract_setting_flags_maps_flags_to_settings(flags, expected):
    assert extract_setting_flags(flags) == expected
