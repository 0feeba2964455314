"""The interface through which the pipeline reports progress."""

from nightshelf.schemas.step_results import StepResult


class PipelineCallback:
    """Receives a run's progress. This base class ignores it."""

    def on_step_start(self, step: str) -> None:
        """Handle the start of `step`, which is named like `score` or `train/comet`."""

    def on_progress(self, detail: str, done: int, total: int) -> None:
        """Handle the completion of `done` of the `total` parts of the work that `detail` describes."""

    def on_step_end(self, step: str, result: StepResult) -> None:
        """Handle the end of `step`, whose `result` holds its `seconds`."""
