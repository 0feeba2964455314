import pytest

from nightshelf.schemas.settings import Settings, SettingScope, list_setting_keys


@pytest.mark.parametrize("scope", SettingScope)
def test_list_setting_keys_finds_a_key_for_every_scope(scope):
    assert list_setting_keys(scope)


def test_list_setting_keys_returns_only_the_keys_of_the_scope():
    assert list_setting_keys(SettingScope.PATH) == ("workspace", "events", "catalogue", "users")


@pytest.mark.parametrize("scope", [SettingScope.COMPARISON, SettingScope.INGEST, SettingScope.LIST_SHAPE])
def test_resume_safe_settings_invalidate_nothing(scope):
    assert not set(list_setting_keys(SettingScope.RESUME_SAFE)) & set(list_setting_keys(scope))


def test_with_generated_log_resets_only_the_settings_of_the_users_files():
    settings = Settings(user_column="customer", catalogue="items.csv", top_n=5).with_generated_log("log.parquet")
    assert settings == Settings(events="log.parquet", top_n=5, missing_ids=(), generated_log=True)


def test_dump_for_manifest_omits_spark_properties():
    settings = Settings(spark={"executor.memory": "4G"})
    assert settings.dump_for_manifest()["spark"] == {"master": "local[*]", "memory": "2g"}


def test_get_model_config_applies_overrides_to_the_preset():
    overrides = {"preset": "paper", "pooling": "attention", "warm_start": False, "training": {"epochs": 3}}
    config = Settings(recipes={"deepicf": overrides}).get_model_config("deepicf")
    assert config.pooling == "attention"
    assert config.warm_start is None
    assert config.training.epochs == 3
    assert config.dimensions == 16
    assert config.training.negatives == 4


def test_get_model_config_adds_a_warm_start_to_a_preset_without_one():
    overrides = {"preset": "paper", "warm_start": {"max_steps": False}}
    warm_start = Settings(recipes={"conet": overrides}).get_model_config("conet").warm_start
    assert warm_start.loss == "log"
    assert warm_start.max_steps is None
