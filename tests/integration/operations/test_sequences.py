"""Random sequences of commands, checked against a reference model after each."""

import datetime as dt
import json
import shutil
import tempfile
from dataclasses import dataclass

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from nightshelf.schemas.errors import InputError
from tests.support.sparkless_deployment import (
    FIRST_DATE,
    ITEM_IDS,
    USER_IDS,
    SparklessDeployment,
    get_date,
    patch_spark_steps,
)


@dataclass(frozen=True)
class Release:
    day: int
    run_id: str
    version: str
    blocked: frozenset[str]
    is_republish: bool = False


class Operations(RuleBasedStateMachine):
    def __init__(self, template_directory):
        super().__init__()
        self.scratch = tempfile.TemporaryDirectory()
        self.deployment = SparklessDeployment(
            shutil.copytree(template_directory, f"{self.scratch.name}/shop", symlinks=True)
        )
        self.deployment.update_settings(
            checks={"most_new_fallback": 1}
        )  # blocks leave this small log few items with evidence
        self.deployment.run_command("promote", "--release")
        self.published = {0: Release(0, self.deployment.summary["run_id"], "1", frozenset())}
        self.undo_stack = []
        self.withdrawn_run_ids = set()
        self.version_count = 1
        self.champion = "1"
        self.pinned_version = None
        self.aliased_version = None
        self.blocked = frozenset()
        self.forgotten = set()

    def teardown(self):
        self.scratch.cleanup()

    @property
    def latest(self):
        return self.published[max(self.published)]

    def find_rollback_target(self):
        earlier_days = sorted(self.published)[:-1]
        if self.undo_stack:
            return self.undo_stack[-1]
        return self.published[earlier_days[-1]] if earlier_days else None

    def list_versions(self):
        return sorted(
            str(version.version) for version in self.deployment.client.search_model_versions("name='nightshelf'")
        )

    def record_publication(self, release):
        if release.day == self.latest.day:
            self.undo_stack.append(self.latest)
        elif release.day > self.latest.day:
            self.undo_stack = []
        self.published[release.day] = release
        if release == self.latest:
            self.champion = self.pinned_version or release.version

    def run_day(self, day):
        version = self.pinned_version if day >= self.latest.day else None
        if version and self.get_training_day(version) > day:
            with pytest.raises(InputError, match="use events after that date"):
                self.deployment.run(day)
            return
        run_id = self.deployment.run(day)
        if version is None:
            self.version_count += 1
            version = str(self.version_count)
        self.record_publication(Release(day, run_id, version, self.blocked))

    def get_training_day(self, version):
        version_info = json.loads((self.deployment.root / f"versions/{version}.json").read_text())
        return (dt.date.fromisoformat(version_info["date"]) - FIRST_DATE).days

    @rule(day_count=st.integers(1, 2))
    def run(self, day_count):
        self.run_day(self.latest.day + day_count)

    @rule()
    def rerun(self):
        self.run_day(self.latest.day)

    @precondition(lambda self: self.latest.day > 0)
    @rule(day_count=st.integers(1, 2))
    def backfill(self, day_count):
        self.run_day(max(0, self.latest.day - day_count))

    @rule(item_id=st.sampled_from(ITEM_IDS[:3]))
    def republish(self, item_id):
        self.deployment.run_command("republish", "--unblock" if item_id in self.blocked else "--block", item_id)
        self.blocked ^= {item_id}
        run_id = self.deployment.summary["run_id"]
        is_champion_too_new = self.get_training_day(self.champion) > self.latest.day
        version = self.latest.version if is_champion_too_new else self.champion
        self.record_publication(Release(self.latest.day, run_id, version, self.blocked, is_republish=True))

    @rule()
    def rollback(self):
        target = self.find_rollback_target()
        if target is None:
            with pytest.raises(InputError):
                self.deployment.run_command("rollback")
            return
        self.deployment.run_command("rollback")
        withdrawn = self.published.pop(self.latest.day)
        self.withdrawn_run_ids.add(withdrawn.run_id)
        self.undo_stack = self.undo_stack[:-1]
        if not self.blocked <= target.blocked:
            run_id = self.deployment.summary["run_id"]
            assert run_id != target.run_id
            target = Release(target.day, run_id, target.version, target.blocked | self.blocked, target.is_republish)
        self.published[target.day] = target
        if not (withdrawn.is_republish and withdrawn.day == target.day and withdrawn.version == target.version):
            self.pinned_version = target.version
        self.champion = self.pinned_version or target.version

    @rule(index=st.integers(0, 5))
    def promote(self, index):
        versions = self.list_versions()
        self.champion = versions[index % len(versions)]
        self.pinned_version = self.champion
        self.deployment.run_command("promote", self.champion)

    @precondition(lambda self: self.pinned_version)
    @rule()
    def release_pin(self):
        self.deployment.run_command("promote", "--release")
        self.pinned_version = None

    @precondition(lambda self: not self.aliased_version)
    @rule()
    def set_alias(self):
        self.aliased_version = self.list_versions()[0]
        self.deployment.client.set_registered_model_alias("nightshelf", "reference", self.aliased_version)

    @rule(user_id=st.sampled_from(USER_IDS[:3]))
    def forget(self, user_id):
        self.deployment.run_command("forget", user_id)
        self.forgotten.add(user_id)

    @rule(date_count=st.integers(1, 2))
    def prune(self, date_count):
        self.deployment.run_command("prune", "--keep", date_count)
        kept_days = sorted(self.published)[-date_count:]
        target = self.find_rollback_target()
        self.published = {
            day: release for day, release in self.published.items() if day in kept_days or release == target
        }

    @invariant()
    def pointers_alias_and_history_agree(self):
        expected_runs = {str(get_date(day)): release.run_id for day, release in self.published.items()}
        assert self.deployment.read_published_runs() == expected_runs
        assert self.deployment.summary["run_id"] == self.latest.run_id
        assert set(self.deployment.read_table("top_n").model_version) == {self.latest.version}
        assert self.deployment.champion == self.champion
        statuses = self.deployment.read_history().set_index("run_id").status
        assert set(statuses[list(expected_runs.values())]) == {"published"}
        assert set(statuses.index[statuses == "withdrawn"]) == self.withdrawn_run_ids
        assert set(statuses[[release.run_id for release in self.undo_stack]]) <= {"replaced"}

    @invariant()
    def nothing_live_holds_a_blocked_item_or_a_forgotten_user(self):
        served = self.deployment.predict()
        assert not self.blocked & (self.deployment.list_live_items() | set(served.item_id))
        assert set(served[served.source == "model"].user_id) == set(USER_IDS) - self.forgotten
        for partition in (self.deployment.root / "top_n").iterdir():
            assert set(pd.read_parquet(partition).user_id) == set(USER_IDS) - self.forgotten
        for description in self.deployment.root.glob("mlartifacts/**/checkpoint.json"):
            assert not self.forgotten & set(json.loads(description.read_text())["user_ids"])

    @invariant()
    def nothing_that_a_rollback_or_an_alias_needs_is_deleted(self):
        releases = [*self.published.values(), *self.undo_stack]
        for release in releases:
            assert len(pd.read_parquet(self.deployment.root / "runs" / release.run_id / "tables/events"))
        for version in {self.champion, self.aliased_version, *(release.version for release in releases)} - {None}:
            artifact_uri = self.deployment.client.get_model_version_download_uri("nightshelf", version)
            model_id = artifact_uri.split("/")[-2]
            assert list(self.deployment.root.glob(f"mlartifacts/**/{model_id}/**/weights.safetensors"))


@pytest.mark.parametrize(("example_count", "step_count"), [(4, 15), pytest.param(20, 25, marks=pytest.mark.long)])
def test_operations_match_the_reference_model(published_deployment_directory, example_count, step_count):
    options = settings(max_examples=example_count, stateful_step_count=step_count, phases=[Phase.generate])
    with patch_spark_steps():
        run_state_machine_as_test(lambda: Operations(published_deployment_directory), settings=options)
