"""Holds the checkpoints of candidate models, so that a blend does not train its members again."""

from dataclasses import dataclass, field
from typing import Protocol

from nightshelf.models.checkpoint import Checkpoint
from nightshelf.schemas.tables import Cutoff
from nightshelf.storage.model_files import load_checkpoint, save_checkpoint
from nightshelf.storage.runs import RunDirectory


class CheckpointCache(Protocol):
    """At most one checkpoint for each model and cutoff."""

    def save(self, checkpoint: Checkpoint, cutoff: Cutoff) -> None:
        """Add `checkpoint`, which was trained on the events before `cutoff`."""

    def load(self, model_name: str, cutoff: Cutoff) -> Checkpoint | None:
        """Return the checkpoint of `model_name` at `cutoff`, or None if there is none."""


@dataclass(frozen=True)
class MemoryCheckpointCache:
    """A cache for an experiment that trains all models in one process."""

    _checkpoints: dict[tuple[str, Cutoff], Checkpoint] = field(default_factory=dict)

    def save(self, checkpoint: Checkpoint, cutoff: Cutoff) -> None:
        self._checkpoints[checkpoint.config.name, cutoff] = checkpoint

    def load(self, model_name: str, cutoff: Cutoff) -> Checkpoint | None:
        return self._checkpoints.get((model_name, cutoff))


@dataclass(frozen=True)
class RunCheckpointCache:
    """A cache in a run's directory, which the processes of its training steps share. Publishing deletes it.

    Attributes:
        read_only: Whether `save` does nothing.
    """

    run: RunDirectory
    read_only: bool = False

    def save(self, checkpoint: Checkpoint, cutoff: Cutoff) -> None:
        if not self.read_only:
            save_checkpoint(checkpoint, self.run.get_checkpoint_directory(checkpoint.config.name, cutoff))

    def load(self, model_name: str, cutoff: Cutoff) -> Checkpoint | None:
        directory = self.run.get_checkpoint_directory(model_name, cutoff)
        return load_checkpoint(directory) if directory.exists() else None
