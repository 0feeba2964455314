"""Turns SIGTERM and SIGHUP into an exception, so that logs, MLflow runs and leases are closed."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 20  # Kubernetes sends SIGKILL after 30

_received_signals: list[signal.Signals] = []


class Terminated(SystemExit):
    """A signal requested termination. The exit status is 128 plus the signal's number, as in a shell."""

    def __init__(self, received_signal: signal.Signals) -> None:
        super().__init__(128 + received_signal)
        self.signal_name = received_signal.name


def raise_if_terminated() -> None:
    """Raise `Terminated` if a signal was received.

    Call this wherever errors are tolerated, because a library may have replaced `Terminated` with its own error.
    """
    if _received_signals:
        raise Terminated(_received_signals[0])


@contextmanager
def handle_termination(on_timeout: Callable[[], None]) -> Iterator[None]:
    """Raise `Terminated` in the block when a signal asks the process to end, and end Spark's JVM.

    If the process still runs after the grace period, as in a long native call, another thread calls `on_timeout`
    and exits. A signal that is ignored (`nohup`) or already has a handler is not handled.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        number for number in _SIGNALS if is_main_thread and signal.getsignal(number) == signal.SIG_DFL
    ]
    with ExitStack() as stack:
        if handled_signals:
            stack.enter_context(_run_watchdog(handled_signals, on_timeout))
            stack.callback(_restore_defaults, handled_signals)
        for number in handled_signals:
            signal.signal(number, _handle_signal)
        try:
            yield
        finally:
            raise_if_terminated()


def _handle_signal(number: int, _: FrameType | None) -> None:
    if _received_signals:  # a repeated signal must not interrupt the cleanup
        return
    _received_signals.append(signal.Signals(number))
    _stop_jvm()  # first, because cleanup code that calls Spark would wait for the running job
    raise_if_terminated()


def _restore_defaults(handled_signals: list[signal.Signals]) -> None:
    for number in handled_signals:
        signal.signal(number, signal.SIG_IGN if _received_signals else signal.SIG_DFL)


@contextmanager
def _run_watchdog(handled_signals: list[signal.Signals], on_timeout: Callable[[], None]) -> Iterator[None]:
    """Run a thread that enforces the grace period.

    Python runs a handler only between bytecodes, but writes the signal's number to the wakeup pipe immediately.
    """

    def wait_for_signal() -> None:
        with os.fdopen(read_descriptor, "rb", buffering=0) as pipe:
            while data := pipe.read(1):
                if data[0] in handled_signals:
                    _exit_after_grace_period(data[0], on_timeout)

    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(write_descriptor, False)
    previous_descriptor = signal.set_wakeup_fd(write_descriptor)
    threading.Thread(target=wait_for_signal, daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous_descriptor)
        os.close(write_descriptor)


def _exit_after_grace_period(signal_number: int, on_timeout: Callable[[], None]) -> None:
    time.sleep(_GRACE_SECONDS)
    try:
        on_timeout()
    finally:
        os._exit(128 + signal_number)  # the JVM exits when its standard input closes


def _stop_jvm() -> None:
    """Stop Spark's JVM, without importing PySpark into a step that doesn't use it."""
    if stop_jvm := getattr(sys.modules.get("nightshelf.jobs.session"), "stop_jvm", None):
        stop_jvm()
