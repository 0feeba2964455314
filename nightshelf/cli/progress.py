"""Prints a line for each finished step and, on a terminal, a progress bar for the running one."""

from typing import override

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn
from rich.text import Text

from nightshelf.pipeline.callbacks import PipelineCallback
from nightshelf.schemas.step_results import StepResult


class StepProgress(PipelineCallback):
    def __init__(self, console: Console) -> None:
        self.bars = Progress(
            TextColumn("  {task.description:<16}"),
            TimeElapsedColumn(),
            BarColumn(bar_width=20),
            TextColumn("{task.fields[detail]}", style="dim"),
            console=console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self._task = TaskID(0)

    @override
    def on_step_start(self, step: str) -> None:
        self._task = self.bars.add_task(_format_title(step), total=None, detail="")

    @override
    def on_progress(self, detail: str, done: int, total: int) -> None:
        # One short of full, or the bar would count as finished and stop its clock between epochs.
        self.bars.update(self._task, completed=done, total=total + 1, detail=detail)

    @override
    def on_step_end(self, step: str, result: StepResult) -> None:
        self.bars.remove_task(self._task)
        line = Text(f"  {_format_title(step):<16}")
        if result.skipped:
            line.append("not needed", "dim")
        else:
            line.append(f"{result.seconds:7.1f} s")
        if result.error:
            line.append("  failed", "red")
        if result.warnings:
            line.append("  with a warning", "yellow")
        if result.status_text:
            line.append(f"  {result.status_text}")
        self.bars.console.print(line)


def _format_title(step: str) -> str:
    return step.replace("/", " ")
