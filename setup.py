"""Adds an entry point for each built-in model, so that a new one needs no line in setup.cfg."""

import re
from pathlib import Path

from setuptools import Distribution, setup


def list_model_entry_points():
    """Return an entry point for each module of nightshelf/models that assigns `SPEC`."""
    return [
        f"{file.stem} = nightshelf.models.{file.stem}:SPEC"
        for file in sorted(Path(__file__).parent.glob("nightshelf/models/[a-z]*.py"))
        if re.search(r"^SPEC(:.*)? = ", file.read_text(encoding="utf-8"), re.MULTILINE)
    ]


class DistributionWithModels(Distribution):
    # Passing `entry_points` to `setup` would replace those of setup.cfg.
    def parse_config_files(self, *args, **kwargs):
        super().parse_config_files(*args, **kwargs)
        self.entry_points = {**self.entry_points, "nightshelf.models": list_model_entry_points()}


setup(distclass=DistributionWithModels)
