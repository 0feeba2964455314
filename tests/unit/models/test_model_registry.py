import subprocess
import sys
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import pytest

from nightshelf.models.model_registry import (
    UnknownModelError,
    get_model_spec,
    get_model_traits,
    list_baseline_names,
    list_model_names,
    list_plugin_names,
    refresh_models,
)
from nightshelf.schemas.errors import InputError
from nightshelf.schemas.settings import Settings

NETWORK_NAMES = ["deepicf", "conet", "convncf", "comet"]
PLUGIN_MODULE = "registry_test_plugin"
PLUGIN_SOURCE = """
from dataclasses import dataclass
from nightshelf.models.spec import ModelSpec
from nightshelf.models.trending import Trending
from nightshelf.schemas.model_configs import ModelConfig

@dataclass(frozen=True, kw_only=True)
class Config(ModelConfig):
    name = "custom"

SPEC = ModelSpec(name="custom", {traits}config_class=Config, presets={{"default": Config()}}, builder=Trending)
"""


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install(name="custom", traits="", source=None):
        (tmp_path / f"{PLUGIN_MODULE}.py").write_text(source or PLUGIN_SOURCE.format(traits=traits))
        metadata_directory = tmp_path / f"{PLUGIN_MODULE}-1.0.dist-info"
        metadata_directory.mkdir()
        (metadata_directory / "METADATA").write_text(f"Name: {PLUGIN_MODULE}\nVersion: 1.0\n")
        (metadata_directory / "entry_points.txt").write_text(
            f"[nightshelf.models]\n{name} = {PLUGIN_MODULE}:SPEC\n"
        )
        monkeypatch.syspath_prepend(tmp_path)
        refresh_models()

    yield install
    sys.modules.pop(PLUGIN_MODULE, None)
    refresh_models()


def test_list_model_names_orders_by_simplicity():
    expected_names = ["trending", "buy_again", "ease", *NETWORK_NAMES, "blend"]
    assert [name for name in list_model_names() if name in expected_names] == expected_names


def test_list_baseline_names_includes_popularity_and_no_network():
    assert {"popularity", "trending", "buy_again", "ease"} <= set(list_baseline_names())
    assert set(list_baseline_names()).isdisjoint(NETWORK_NAMES)


@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_network_spec_has_paper_and_default_presets(name):
    assert set(get_model_spec(name).presets) == {"paper", "default"}


def test_get_model_spec_suggests_similar_name():
    with pytest.raises(UnknownModelError, match="deepicf"):
        get_model_spec("deepcif")


def test_registry_lists_built_ins_from_archive_without_any_package(tmp_path):
    package_directory = Path(str(files("nightshelf")))
    sources = [*package_directory.glob("models/*.py"), *(package_directory / "schemas").glob("*.py")]
    with ZipFile(tmp_path / "code.zip", "w", strict_timestamps=False) as archive:
        for source in (package_directory / "__init__.py", *sources):
            archive.write(source, source.relative_to(package_directory.parent))
    script = "from nightshelf.models.model_registry import list_model_names; print(*list_model_names())"
    environment = {"PYTHONPATH": str(tmp_path / "code.zip")}
    output = subprocess.check_output([sys.executable, "-S", "-P", "-c", script], env=environment, text=True)
    assert output.split() == [name for name in list_model_names() if name not in list_plugin_names()]


def test_plugin_competes_by_default_before_the_blend(install_plugin):
    install_plugin(traits="tie_break_rank=5000, ")
    assert Settings().list_compared_models()[-2:] == ["custom", "blend"]


def test_plugin_with_literal_traits_is_not_imported(install_plugin):
    install_plugin(traits="tie_break_rank=1, requires_repeats=True, ")
    assert list_model_names()[0] == "custom"
    assert "custom" not in Settings().list_selectable_models()
    assert PLUGIN_MODULE not in sys.modules


def test_plugin_with_computed_traits_is_imported(install_plugin):
    install_plugin(traits="tie_break_rank=len('abc'), ")
    assert get_model_traits("custom").tie_break_rank == 3


def test_broken_plugin_fails_only_when_used(install_plugin):
    install_plugin(source="import a_missing_dependency")
    assert "custom" in list_plugin_names()
    with pytest.raises(InputError, match="a_missing_dependency"):
        get_model_spec("custom")


def test_plugin_must_have_name_of_its_entry_point(install_plugin):
    install_plugin(name="other")
    with pytest.raises(InputError, match="'custom'"):
        get_model_spec("other")


@pytest.mark.parametrize("name", ["ease", "popularity", "My.Model"])
def test_plugin_with_taken_or_invalid_name_is_rejected(install_plugin, name):
    install_plugin(name=name)
    with pytest.raises(InputError, match=PLUGIN_MODULE):
        list_model_names()


def test_loading_settings_does_not_import_torch():
    script = """
import sys
from nightshelf.schemas.settings_file import load_settings
load_settings(recipes={"comet": {"dimensions": 8}}).list_compared_models()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
