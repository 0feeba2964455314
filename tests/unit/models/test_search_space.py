from nightshelf.models.ease import EaseConfig
from nightshelf.models.model_registry import get_model_spec
from nightshelf.models.search_space import Choices, FloatRange, create_log_range_rule, resolve_search_space


def test_search_space_is_centered_on_config_in_field_order():
    search_space = {"max_items": Choices((10, 20)), "l2": create_log_range_rule(10)}
    ranges = resolve_search_space(search_space, EaseConfig(l2=(50.0, 1.0)))
    assert list(ranges.items()) == [("l2", FloatRange(5, 500, log=True)), ("max_items", Choices((10, 20)))]


def test_search_space_omits_disabled_stage():
    spec = get_model_spec("conet")
    assert "warm_start.learning_rate" in spec.get_search_space(spec.presets["default"])
    assert "warm_start.learning_rate" not in spec.get_search_space(spec.presets["paper"])


def test_search_within_factor_skips_zero():
    assert create_log_range_rule(8)(0.0) is None
