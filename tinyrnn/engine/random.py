"""Random numbers. They are drawn on the host, so one seed gives one run on every backend."""

from __future__ import annotations

import os
import sys
import threading

import numpy as np

_thread = threading.local()


def manual_seed(seed: int) -> None:
    """Seed this thread's generator, which draws initial weights, dropout masks and data order."""
    _thread.generator = np.random.default_rng(seed)


def get_generator() -> np.random.Generator:
    if not hasattr(_thread, "generator"):
        _thread.generator = np.random.default_rng()
        _thread.unseeded_stream = _get_stream_id()
    current: np.random.Generator = _thread.generator
    return current


def _get_stream_id() -> int:
    """PCG64's increment, which the seed determines and no draw changes."""
    return int(_thread.generator.bit_generator.state["state"]["inc"])


def _reseed_after_fork() -> None:
    """A forked process inherits the generator. Unless it was seeded, it must not repeat it."""
    if hasattr(_thread, "unseeded_stream") and _thread.unseeded_stream == _get_stream_id():
        _thread.generator.bit_generator.state = np.random.default_rng().bit_generator.state
        _thread.unseeded_stream = _get_stream_id()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_reseed_after_fork)
