"""Progress output, all of which is written to stderr."""

from __future__ import annotations

import time
from typing import Any

from tinyrnn.backend import get_backend
from tinyrnn.console import MESSAGE_STREAM, log_message


def make_bar(iterable: Any = None, **options: Any) -> Any:
    from tqdm import tqdm  # slow to import, and sampling does not need it

    return tqdm(iterable, file=MESSAGE_STREAM, mininterval=0.5, dynamic_ncols=True, **options)


def describe_backend(name: str) -> str:
    backend = get_backend(name)
    return f"backend: {backend.name} ({backend.describe()})"


class Progress:
    """A bar with the loss and the speed, and messages above it. Silent unless `enabled`."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._bar: Any = None
        self._restart_clock()

    def log_message(self, message: str) -> None:
        if self.enabled:
            self.log_warning(message)

    def log_warning(self, message: str) -> None:
        """Write `message` even if progress output is disabled."""
        if self._bar is None:
            log_message(message)
        else:
            self._bar.write(message, file=MESSAGE_STREAM)
        self._restart_clock()  # the speed excludes validation and saving

    def record_step(self, step: int, total: int, token_count: int) -> None:
        """Record a completed step. The bar starts after the first, which may include compiling."""
        self._token_count += token_count
        if self._bar is not None:
            self._bar.update()
        elif self.enabled:
            layout = "{percentage:3.0f}%|{bar}| {n}/{total} [{elapsed}<{remaining}{postfix}]"
            self._bar = make_bar(initial=step, total=total, bar_format=layout)

    def show_loss(self, loss: float, unit: str) -> None:
        if self._bar is not None:
            speed = self._token_count / (time.perf_counter() - self._start_time)
            self._bar.set_postfix_str(f"loss {loss:.3f}, {speed:,.0f} {unit}s/s", refresh=False)
        self._restart_clock()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _restart_clock(self) -> None:
        self._token_count, self._start_time = 0, time.perf_counter()
