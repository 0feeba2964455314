import pytest

from nightshelf.models.blend import BlendConfig
from nightshelf.models.ease import EaseConfig
from nightshelf.models.model_registry import dump_model_config, parse_model_config
from nightshelf.models.trending import TrendingConfig

CONFIG = BlendConfig.from_weights({TrendingConfig(): 0.25, EaseConfig(l2=(30.0,)): 0.75})
FORMAT_1_VALUES = {
    **dict.fromkeys(["trend_weight", "novelty_weight", "had_weight"], "auto"),
    **dict.fromkeys(["often_weight", "lately_weight", "loyalty_weight"], "auto"),
    "weights": {"trending": 0.25, "ease": 0.75},
    "trending": {},
    "buy_again": None,
    "ease": {"l2": (30.0,), "max_items": 8192},
    **dict.fromkeys(["deepicf", "conet", "convncf", "comet"]),
}


def test_blend_config_dumps_format_1():
    assert list(dump_model_config(CONFIG).items()) == list(FORMAT_1_VALUES.items())


def test_blend_config_parses_format_1():
    assert parse_model_config("blend", FORMAT_1_VALUES) == CONFIG


def test_blend_config_rejects_weight_without_member():
    with pytest.raises(ValueError, match="members"):
        parse_model_config("blend", FORMAT_1_VALUES | {"ease": None})
