from nightshelf.experiments.labels import format_model_label
from nightshelf.models.model_registry import list_model_names, list_plugin_names
from nightshelf.schemas.settings import Settings


def test_format_model_label_appends_overrides():
    settings = Settings(recipes={"conet": {"training": {"epochs": 2}}})
    assert format_model_label("conet", settings) == "conet training.epochs=2"


def test_format_model_label_omits_the_default_candidates():
    built_in_names = [name for name in list_model_names() if name not in list_plugin_names()]
    assert format_model_label("blend", Settings(models=built_in_names)) == "blend"


def test_format_model_label_lists_other_candidates():
    settings = Settings(models=["ease", "conet", "blend"])
    assert format_model_label("champion", settings) == "champion of ease, conet"
