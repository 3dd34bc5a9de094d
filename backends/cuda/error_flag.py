"""Deferred errors from the GPU. Reading each check's result at once would synchronize the host.

Instead, a kernel records the invalid value in a flag and stays in bounds. While the flag is set the
optimizer changes nothing, and the host's next read of any value raises the error.
"""

from __future__ import annotations

import threading

import numpy as np

from tinyrnn.arrays import Array, DType
from tinyrnn.backend import NONFINITE_GRADIENT_MESSAGE
from tinyrnn_backends.cuda.device import Device

NONFINITE_CODE = 1  # the error code for a gradient; each higher code is an entry of `range_checks`


class DeviceErrorFlag(threading.local):
    """Each host thread has its own flag, so that one model's error doesn't stop another model."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.buffer: Array = device.cupy.zeros(3, np.int64)
        self.is_pending = False  # whether a check was launched since the flag was last read
        self.range_checks: list[tuple[str, bool]] = []

    def mark_pending(self) -> Array:
        """Return the flag's buffer for a kernel that may set it, and check it at the next read."""
        self.is_pending = True
        return self.buffer

    def raise_if_set(self) -> None:
        if not self.is_pending:
            return
        code, value, count = self.device.cupy.asnumpy(self.buffer).tolist()
        self.is_pending = False
        if code:
            self.buffer = self.device.cupy.zeros(3, np.int64)
            if code == NONFINITE_CODE:
                raise FloatingPointError(NONFINITE_GRADIENT_MESSAGE)
            what, allow_negative = self.range_checks[code - 2]
            raise IndexError(
                f"{what} {value} is out of range: it must be {-count * allow_negative} to "
                f"{count - 1}. It was detected on the GPU by an earlier operation, and "
                "no weights have changed since"
            )

    def check_range(
        self, ids: Array, count: int, what: str, ignore: int | None, allow_negative: bool = False
    ) -> Array:
        if (what, allow_negative) not in self.range_checks:
            self.range_checks.append((what, allow_negative))
        valid_ids: Array = self.device.cupy.empty(ids.shape, np.int64)
        limits = -count * allow_negative, int(count), 0 if ignore is None else int(ignore)
        code = 2 + self.range_checks.index((what, allow_negative))
        self._launch_check(
            "check_range", np.dtype("float32"), ids, *limits, valid_ids, self.mark_pending(), code
        )
        return valid_ids

    def check_finite(self, grad: Array) -> None:
        self._launch_check("check_finite", grad.dtype, grad, self.mark_pending(), NONFINITE_CODE)

    def _launch_check(self, name: str, dtype: DType, array: Array, *arguments: object) -> None:
        device = self.device
        if array.size:
            kernel = device.get_kernel("training.cu", name, dtype)
            block_count = device.choose_block_count(array.size)
            device.launch(
                kernel,
                (block_count,),
                256,
                0,
                array.size,
                device.make_contiguous(array),
                *arguments,
            )
