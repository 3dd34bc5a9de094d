"""Command-line output: results go to stdout, and messages to stderr."""

from __future__ import annotations

import contextlib
import errno
import os
import sys
from typing import Any, TextIO

CLOSED_PIPE_ERRNOS = (errno.EPIPE, errno.EINVAL)  # Windows reports EINVAL


class MessageStream:
    """`sys.stderr`, except that a write error is ignored.

    A closed terminal or pipe must not abort a training run before it has saved its model.
    """

    def write(self, text: str) -> None:
        try:
            if sys.stderr is not None:  # if it was closed at start-up, print would use stdout
                print(text, end="", file=sys.stderr, flush=True)
        except OSError:
            _redirect_to_null(sys.stderr)

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.stderr, name)


MESSAGE_STREAM = MessageStream()


def log_message(message: str) -> None:
    MESSAGE_STREAM.write(f"{message}\n")


def write_output(text: str) -> None:
    """Write `text` to stdout. Exits with status 0 if the reader, such as `head`, has closed it."""
    try:
        print(text, end="", flush=True)
    except OSError as error:
        _redirect_to_null(sys.stdout)
        if error.errno in CLOSED_PIPE_ERRNOS:
            sys.exit(0)
        raise


def _redirect_to_null(stream: TextIO) -> None:
    """Otherwise the buffered text fails again in each later flush, and at interpreter exit."""
    with contextlib.suppress(OSError), open(os.devnull, "wb") as null_device:
        os.dup2(null_device.fileno(), stream.fileno())
