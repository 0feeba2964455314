"""Redirects the output of libraries and subprocesses from the terminal to a log file."""

import datetime as dt
import logging
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, TextIO

from nightshelf.pipeline.termination import Terminated, handle_termination
from nightshelf.schemas.errors import NightshelfError
from nightshelf.storage.location import Location


@contextmanager
def redirect_output(log: Location) -> Iterator[TextIO]:
    """Append standard output and error to `log`, and yield the original standard error.

    The file descriptors are redirected, so the JVM and its Python workers inherit the log. SIGTERM saves it too.
    """
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    with ExitStack() as stack:
        terminal = stack.enter_context(os.fdopen(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace"))
        file, save_log = stack.enter_context(_open_log(log))
        for descriptor, stream in ((1, sys.stdout), (2, sys.stderr)):
            stream.flush()
            original_descriptor = os.dup(descriptor)
            stack.callback(os.close, original_descriptor)
            stack.callback(os.dup2, original_descriptor, descriptor)
            stack.callback(stream.flush)
            os.dup2(file.fileno(), descriptor)
        try:
            with handle_termination(on_timeout=save_log):
                yield terminal
        except Terminated as termination:
            logging.getLogger(__name__).exception("Received %s", termination.signal_name)
            with suppress(OSError):  # SIGHUP means that the terminal was closed
                message = f"Stopped by {termination.signal_name}. Finished steps are kept.\n"
                os.write(terminal.fileno(), message.encode())
            raise


@contextmanager
def _open_log(log: Location) -> Iterator[tuple[IO[bytes], Callable[[], None]]]:
    """Yield the file to write, and a function that stores what it holds so far."""
    if not log.on_s3:
        Path(log.path).parent.mkdir(exist_ok=True)
        with Path(log.path).open("ab") as file:
            yield file, file.flush
        return
    name = f"{dt.datetime.now(dt.UTC):%Y%m%dT%H%M%S.%f}.log"
    with tempfile.TemporaryFile() as temporary_file:

        def upload_log() -> None:
            descriptor = temporary_file.fileno()  # the JVM shares its offset, which pread doesn't change
            with suppress(OSError, NightshelfError):  # the command may be failing because S3 is unavailable
                (log / name).write_bytes(os.pread(descriptor, os.fstat(descriptor).st_size, 0))

        try:
            yield temporary_file, upload_log
        finally:
            upload_log()
