"""A deployment's log and workspace, for tests that run steps in this process."""

import os

from nightshelf.pipeline.run_setup import begin_run, resume_run
from nightshelf.pipeline.runner import run_step
from nightshelf.pipeline.step_specs import STEPS
from nightshelf.registry.store import Registry
from nightshelf.schemas.settings import Settings
from nightshelf.storage.workspace import Workspace
from tests.support.commands import DATE, read_lists
from tests.support.deployment import Deployment


class SparkDeployment(Deployment):
    def __init__(self, directory):
        self.log = directory / "log.csv"
        self.root = directory / "it's a 100% #1 shop?"

    def build_settings(self, **changes):
        paths = {"events": str(self.log), "workspace": str(self.root)}
        return Settings(**paths | {"closed_dates": [DATE]} | changes)  # the log ends before that day

    def begin_run(self, date=DATE, tracking_uri=None, **changes):
        return begin_run(self.build_settings(**changes), date, tracking_uri)

    def resume_run(self, **changes):
        return resume_run(self.build_settings(**changes), DATE, None)

    @property
    def tracking_uri(self):
        return Registry(Workspace.open(self.root), "nightshelf", None).client.tracking_uri

    @property
    def lists(self):
        return read_lists(os.path.realpath(self.root / "latest/top_n").replace("?", "[?]"))


def run_steps(context, first, last="publish"):
    names = [step.name for step in STEPS]
    for name in names[names.index(first) : names.index(last) + 1]:
        run_step(context, name)
