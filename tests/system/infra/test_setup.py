"""`infra/setup.sh`, with stubs for the installers. The real ones run at the start of every CI job."""

import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]


@dataclass
class SetupResult:
    exit_status: int
    stderr: str
    installer_calls: list[str]


@pytest.fixture
def run_setup(tmp_path):
    """A function that runs the script on a host with a Java of `java_version` and with `installers`."""
    for name in (".python-version", "pyproject.toml", "setup.cfg", "setup.py", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    bin_directory = tmp_path / "bin"
    bin_directory.mkdir()
    for program in ("cat", "cksum", "grep", "mkdir"):
        (bin_directory / program).symlink_to(shutil.which(program))

    def run_script(java_version, *installers):
        stubs = {installer: f'mkdir -p .venv; echo "{installer} $*" >>calls' for installer in installers}
        stubs["java"] = f"echo '  java.specification.version = {java_version}' >&2"
        for name, script in stubs.items():
            (bin_directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (bin_directory / name).chmod(0o755)
        (tmp_path / "calls").write_text("")
        command = ["/bin/sh", ROOT / "infra/setup.sh"]
        result = subprocess.run(command, cwd=tmp_path, env={"PATH": bin_directory}, capture_output=True, text=True)
        return SetupResult(result.returncode, result.stderr, (tmp_path / "calls").read_text().splitlines())

    return run_script


def test_setup_installs_from_the_lock_file(run_setup):
    venv_call, install_call = run_setup(17, "uv", "micromamba").installer_calls
    assert "--python 3.14" in venv_call
    assert "--constraints constraints.txt" in install_call


def test_setup_installs_nothing_when_repeated(run_setup):
    run_setup(17, "uv", "micromamba")
    assert run_setup(17, "uv", "micromamba").installer_calls == []


@pytest.mark.parametrize("conda", ["conda", "micromamba"])
def test_setup_installs_java_in_the_environment_if_the_hosts_is_too_old(run_setup, tmp_path, conda):
    last_call = run_setup(11, "uv", conda).installer_calls[-1]
    assert last_call.startswith(f"{conda} create")
    assert f"--prefix {tmp_path}/.venv/java" in last_call


def test_setup_fails_before_installing_if_java_cannot_be_installed(run_setup):
    result = run_setup(1.8, "uv")
    assert result.exit_status == 2
    assert result.installer_calls == []
    assert "sudo apt install" in result.stderr
