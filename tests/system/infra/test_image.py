"""Replays the Dockerfile without a container engine: below a scratch root, as root and then as a non-root user."""

import configparser
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
IMAGE_USER = "nightshelf"
USER_ID = 65534  # nobody
IMAGE_PATH = re.compile(r"(?<![\w}/.])/(?=home|opt|src|var)")
PYTHON = Path(sys.executable).resolve()  # a link to it may lie in root's home
# This environment already has what the installers would add.
STUBS = {
    "airflow": f'PYTHONPATH="{sysconfig.get_path("purelib")}" exec "{PYTHON}" -m airflow "$@"',
    "apt-get": "",
    "pip": "",
    "uv": "",
    "useradd": f'install --directory --mode 700 --owner {USER_ID} "$(dirname "$0")/../home/{IMAGE_USER}"',
}


@dataclass
class Image:
    root: Path
    working_directory: Path
    environment: dict[str, str] = field(default_factory=dict)
    user_id: int = 0

    def relocate_paths(self, text):
        return IMAGE_PATH.sub(f"{self.root}/", text)

    def run_script(self, script):
        result = subprocess.run(
            ["sh", "-c", script],
            cwd=self.working_directory,
            env=self.environment | {"PATH": f"{self.root}/stubs:{os.defpath}"},
            user=self.user_id,
            group=self.user_id,
            extra_groups=[],
            umask=0o022,
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    def apply_instruction(self, keyword, argument):
        argument = self.relocate_paths(argument)
        match keyword:
            case "ARG" | "ENV":
                self.environment |= dict(pair.split("=", 1) for pair in shlex.split(argument))
            case "COPY":
                shutil.copytree(ROOT / "dags", Path(argument.split()[-1], "dags"))  # the rest is for `uv`
            case "RUN":
                self.run_script(argument.replace(f"--owner {IMAGE_USER}", f"--owner {USER_ID}"))
            case "USER":
                assert argument == IMAGE_USER
                self.user_id = USER_ID
                self.environment["HOME"] = self.relocate_paths(f"/home/{IMAGE_USER}")
            case "WORKDIR":
                self.working_directory = Path(argument)
            case _:
                assert keyword in ("FROM", "CMD")


@pytest.fixture(scope="module")
def image():
    if os.geteuid():
        pytest.skip("only root can change to another user")
    with tempfile.TemporaryDirectory() as directory:  # other users can't read pytest's tmp_path
        root = Path(directory)
        root.chmod(0o755)
        image = Image(root, working_directory=root)
        for name in ("home", "stubs"):
            (root / name).mkdir()
            (root / name).chmod(0o755)
        for name, script in STUBS.items():
            (root / "stubs" / name).write_text(f"#!/bin/sh\n{script}\n")
            (root / "stubs" / name).chmod(0o755)
        dockerfile = (ROOT / "infra/Dockerfile").read_text().replace("\\\n", " ")
        for keyword, argument in re.findall(r"(?m)^([A-Z]+) (.*)", dockerfile):
            image.apply_instruction(keyword, argument)
        yield image


def test_image_lets_its_non_root_user_write_airflows_home_and_read_the_dag(image):
    assert image.user_id == USER_ID
    image.run_script('touch "$AIRFLOW_HOME/file" && cat "$AIRFLOW__CORE__DAGS_FOLDER/nightly.py"')


def test_image_owns_the_mount_point_of_each_of_its_volumes(image):
    mount_points = re.findall(rf"- [\w-]+:(/home/{IMAGE_USER}\S*)", (ROOT / "infra/compose.yaml").read_text())
    assert {Path(image.relocate_paths(path)).stat().st_uid for path in mount_points} == {USER_ID}


@pytest.mark.long
def test_image_migrates_airflows_database_as_its_user(image):
    probe = ["test", "-x", PYTHON, "-a", "-r", sysconfig.get_path("purelib")]
    if subprocess.run(probe, user=USER_ID, group=USER_ID, extra_groups=[]).returncode:
        pytest.skip("other users can't run this Python")
    image.run_script("airflow db migrate && airflow dags reserialize && airflow dags unpause nightshelf_nightly")


def test_dockerignore_admits_every_file_that_the_build_reads():
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    package_directories = re.findall(r"= (\w+)", config["options"]["package_dir"])
    build_files = ["README.md", "constraints.txt", "pyproject.toml", *(path.name for path in ROOT.glob("setup.*"))]
    admitted_paths = re.findall(r"(?m)^!(.*)", (ROOT / ".dockerignore").read_text())
    assert set(admitted_paths) == {*package_directories, *build_files}
