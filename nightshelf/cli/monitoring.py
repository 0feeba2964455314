"""Sets up the terminal and the log file while steps run."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from nightshelf.cli.formatting import format_path
from nightshelf.cli.output_redirection import redirect_output
from nightshelf.cli.progress import StepProgress
from nightshelf.cli.summaries import create_console
from nightshelf.pipeline.runner import describe_error
from nightshelf.pipeline.termination import raise_if_terminated
from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage.location import Location


@contextmanager
def monitor_steps(log: Location) -> Iterator[StepProgress]:
    """Show progress, send all other output to `log`, and turn a crash into one line that names the log."""
    with redirect_output(log) as terminal, _enable_info_logging():
        progress = StepProgress(create_console(terminal))
        try:
            with progress.bars:
                yield progress
        except Exception as error:
            raise_if_terminated()
            logging.getLogger(__name__).exception("The run stopped")
            if isinstance(error, NightshelfError):
                raise
            raise NightshelfError(f"The run stopped: {describe_error(error)}\nSee {format_path(log)}") from error


@contextmanager
def _enable_info_logging() -> Iterator[None]:
    """Log plans, row counts and epochs only while the output is redirected."""
    logger = logging.getLogger("nightshelf")
    previous_level = logger.level
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(previous_level)
