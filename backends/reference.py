"""The "numpy" backend: the core's own code on NumPy arrays. The reference for the others."""

from __future__ import annotations

import numpy as np

from tinyrnn.backend import Backend
from tinyrnn.scan import ScanInputs, ScanOutputs
from tinyrnn_backends.compiler.tracing import trace_scan


class NumpyBackend(Backend):
    name = "numpy"

    def describe(self) -> str:
        return f"NumPy {np.__version__}"

    def scan_forward(self, inputs: ScanInputs) -> ScanOutputs:
        trace_scan(inputs)  # so that a cell that can't be compiled warns on every backend
        return super().scan_forward(inputs)
