import datetime as dt

import pytest

from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings_file import load_settings, restore_settings, save_settings, validate_model_configs
from tests.support.manifests import LOG_SUMMARY, build_manifest

SPARK_TABLE = """
[spark]
executor.memory = "4G"
"spark.speculation.quantile" = 0.5
"memory.fraction" = 0.7
speculation = true
"""


@pytest.fixture
def load_text(tmp_path):
    def load_text(text, **flags):
        (tmp_path / "nightshelf.toml").write_text(text, newline="")
        return load_settings(tmp_path / "nightshelf.toml", **flags)

    return load_text


def test_load_settings_prefers_a_flag_to_the_file(load_text):
    assert load_text("\ufefftop_n = 5\r\n", top_n=7).top_n == 7


def test_load_settings_ignores_a_flag_that_is_none(load_text):
    assert load_text("seed = 3", seed=None).seed == 3


def test_load_settings_resolves_paths_relative_to_the_file(load_text, tmp_path):
    settings = load_text('events = "exports/*.csv"')
    assert settings.events == f"{tmp_path}/exports/*.csv"
    assert settings.workspace == f"{tmp_path}/workspace"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("topn = 5", "no setting topn .did you mean 'top_n'"),
        ("[tables]\ndraw = 5", "no setting tables.draw .did you mean 'draws'"),
        ("[tables]\ntop_n = 5", "put top_n above the first"),
        ("[recipes.comit]", "did you mean 'comet'"),
        ('models = ["deepcif"]', "did you mean 'deepicf'"),
        ("top_n = 0", "top_n: Input should be greater than or equal to 1"),
        ("top_n = true", "top_n"),
        ('time_zone = "Mars"', "time_zone"),
        ('encoding = "klingon"', "Setting encoding: no text encoding"),
        ("event_types.view = -1", "Setting event_types.view: "),
        ('user_column = 1\nitem_column = "sku"', "every column by name, or every column by number"),
        ("top_n = ", "not valid TOML.*line 1"),
    ],
)
def test_load_settings_names_the_invalid_key(load_text, text, message):
    with pytest.raises(InputError, match=message):
        load_text(text + "\n")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[recipes.comet.training]\nepoch = 5", "recipes.comet.training.epoch .did you mean 'epochs'"),
        ('[recipes.comet]\npreset = "big"', "no preset 'big'; choose paper or default"),
        ("[recipes.convncf]\ndimensions = 48", "recipes.convncf: dimensions must be a power of two"),
        ("[recipes.conet.training]\nlearning_rate = nan", "recipes.conet.training.learning_rate"),
        ('[recipes.comet]\npreset = "paper"\nhistory = "earlier"', "needs block_items = false"),
        ('[recipes.conet]\ntrend_weight = "high"', "recipes.conet.trend_weight: .* a valid number.* or 'auto'"),
        ("[recipes.conet.training]\nmax_steps = true", "recipes.conet.training.max_steps: .* valid integer"),
    ],
)
def test_validate_model_configs_names_the_invalid_key(load_text, text, message):
    settings = load_text(text)
    with pytest.raises(InputError, match=message):
        validate_model_configs(settings)


def test_save_settings_preserves_spark_properties_in_any_spelling(load_text, tmp_path):
    save_settings(load_text(SPARK_TABLE), tmp_path / "saved.toml")
    assert load_settings(tmp_path / "saved.toml").spark.get_spark_options() == {
        "spark.executor.memory": "4G",
        "spark.speculation.quantile": "0.5",
        "spark.memory.fraction": "0.7",
        "spark.speculation": "true",
    }


@pytest.mark.parametrize(("flags", "expected"), [({}, ("7", "POST")), ({"block_fees": False}, ("7",))])
def test_restore_settings_keeps_the_fees_unless_block_fees_is_off(flags, expected):
    recorded = load_settings(blocked=["7", "POST"]).dump_for_manifest()
    log_summary = LOG_SUMMARY.model_copy(update={"fees": {"POST": "POSTAGE"}})
    manifest = build_manifest(dt.date(2011, 6, 1), settings=recorded, flags=("blocked",), input=log_summary)
    assert restore_settings(manifest, None, **flags).blocked == expected
