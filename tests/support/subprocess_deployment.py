"""A deployment whose commands run as subprocesses, so that tests can kill them or change their environment."""

import re

from nightshelf.storage.location import Location
from tests.support.commands import (
    PROGRAM,
    assert_every_user_has_new_items,
    run_program,
    wait_until,
    write_generated_log,
)
from tests.support.services import run_daemon

ROW_COUNT = 1200  # 120 users with 10 items each
_SETTINGS = """
name = "{name}"
events = "{events}"
workspace = "{workspace}"
models = ["ease", "conet", "blend"]
accept = ["volume"]
compare_every_days = 2
spark.master = "local[1]"
recipes.conet.warm_start.epochs = 2
"""
_FINISHED_STEP_PATTERN = re.compile(r"(?m)^  .* (\d+\.\d s(?!  done before)|not needed$)")


class SubprocessDeployment:
    def __init__(self, directory, workspace, name="nightshelf"):
        """Write a settings file and an event log to `directory`. For a workspace on S3, upload the log too."""
        self.directory = directory
        self.root = Location.from_path(workspace)
        self.log_path = write_generated_log(directory / "log.csv")
        self.output_path = directory / "output.log"
        events = Location.from_path(self.log_path)
        if self.root.on_s3:
            events = Location.from_path(f"s3://shop/events/{name}")
            (events / "log.csv").write_bytes(self.log_path.read_bytes())
        (directory / "nightshelf.toml").write_text(_SETTINGS.format(name=name, events=events, workspace=workspace))

    def run_command(self, *arguments, **environment):
        """Run a command, and return its `CompletedProcess`."""
        return run_program(*arguments, cwd=self.directory, **environment)

    def run(self, date, **environment):
        """Run the pipeline, assert that it succeeds, and return its `CompletedProcess`."""
        result = self.run_command("run", "--date", date, **environment)
        assert result.returncode == 0, result.stderr
        return result

    def start_run(self, date, **environment):
        """Return a context manager that runs the pipeline in the background, and kills it at the end."""
        return run_daemon([PROGRAM, "run", "--date", str(date)], self.output_path, **environment)

    def read_manifest(self):
        return (self.root / "latest/run.json").read_json()

    def find_run_id(self, date):
        """Return the id of the last run that began for `date`, or None."""
        pointer = (self.root / f"open/{date}.json").read_json_or_none()
        return pointer and pointer["run_id"]

    def read_step_result(self, date, step):
        """Return a step's stored result in the last run for `date`, or None."""
        return (self.root / f"runs/{self.find_run_id(date)}/steps/{step}.json").read_json_or_none()

    def wait_for_step(self, date, step):
        """Wait until `step` has a stored result. A model's training stores one when it starts."""
        wait_until(lambda: self.read_step_result(date, step), 300)

    def count_finished_steps(self):
        """Count the steps that all background runs have finished."""
        return len(_FINISHED_STEP_PATTERN.findall(self.output_path.read_text())) if self.output_path.exists() else 0

    def list_published_dates(self):
        return [pointer.name.removeprefix("date=") for pointer in (self.root / "top_n").list_children()]

    def assert_lists_are_complete(self):
        assert_every_user_has_new_items(self.root / "latest/top_n", self.log_path)
