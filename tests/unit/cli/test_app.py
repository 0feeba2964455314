import subprocess
import sys
from importlib.metadata import version

from typer.testing import CliRunner

from nightshelf.cli.app import app


def test_version_flag_prints_the_installed_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"nightshelf {version('nightshelf')}\n"


def test_app_imports_no_slow_library():
    script = "import sys, nightshelf.cli.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60).split()
    assert not {"duckdb", "mlflow", "numpy", "pyarrow", "pydantic", "pyspark", "torch"} & set(modules)
