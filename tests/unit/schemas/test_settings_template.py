import re
import tomllib

from nightshelf.schemas.settings import Settings
from nightshelf.schemas.settings_file import parse_settings
from nightshelf.schemas.settings_template import render_settings_template
from tests.support.manifests import LOG_SUMMARY


def test_render_settings_template_sets_only_the_changed_keys(tmp_path):
    text = render_settings_template(Settings(user_column="customer", seed=3), LOG_SUMMARY, tmp_path)
    assert tomllib.loads(text) == {"user_column": "customer", "seed": 3}


def test_render_settings_template_rebases_relative_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = render_settings_template(Settings(events="log.csv"), LOG_SUMMARY, tmp_path / "shop")
    assert tomllib.loads(text) == {"events": "../log.csv"}


def test_render_settings_template_has_valid_examples(tmp_path):
    text = render_settings_template(Settings(), LOG_SUMMARY, tmp_path)
    uncommented = re.sub(r"(?m)^# (\w+ = )", r"\1", text)
    assert parse_settings(tomllib.loads(uncommented)).category_cap == 3
