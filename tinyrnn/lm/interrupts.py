"""Defer termination signals to the end of a training step, when the run can be saved."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator

TERMINATION_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")


def list_termination_signals() -> list[int]:
    """Return those that this platform has and this process does not ignore, as under `nohup`."""
    numbers = [getattr(signal, name) for name in TERMINATION_SIGNALS if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Yield a list that collects termination signals, and deliver the first when the block ends."""
    pending_signals: list[int] = []
    is_main_thread = threading.current_thread() is threading.main_thread()
    previous_handlers = {
        number: signal.signal(number, lambda number, _: pending_signals.append(number))
        for number in (list_termination_signals() if is_main_thread else ())
    }
    try:
        yield pending_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if pending_signals:
        signal.raise_signal(pending_signals[0])
