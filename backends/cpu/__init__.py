"""The "numba" backend: NumPy arrays, with the expensive operations compiled to SIMD code.

recurrence, operations, training, generation    allocate arrays and launch kernels
codegen                                         renders a traced cell as Python for Numba
kernels/                                        the code that Numba compiles
cache, threads, memory, matmul, host, topology  the runtime support for those
"""

from __future__ import annotations

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Index
from tinyrnn.backend import Backend, BackendUnavailable, TokenModel
from tinyrnn.scan import FusionError, ScanGradients, ScanInputs, ScanOutputs


class NumbaBackend(Backend):
    name = "numba"
    compiles_cells = gathers_inputs = True
    saved_floats_per_unit = 8

    def __init__(self) -> None:
        try:
            if importlib.util.find_spec("numba") is None:
                raise ImportError("Numba is not installed")
            from tinyrnn_backends.cpu import (
                generation,
                matmul,
                operations,
                recurrence,
                training,
                weights,
            )
        except Exception as error:  # the import compiles and loads the first kernel
            raise BackendUnavailable(
                f'the "numba" backend can\'t run ({error}): '
                "pip install -U --only-binary :all: numba threadpoolctl"
            ) from error
        self.operations = operations.REPLACEMENTS
        self._generation, self._matmul = generation, matmul
        self._recurrence, self._training, self._weights = recurrence, training, weights

    def describe(self) -> str:
        from tinyrnn_backends.cpu import host, threads

        count = threads.choose_thread_count(1e18)
        return f"{count} thread{'s' * (count > 1)}, {host.VECTOR_BYTES * 8}-bit vectors"

    def matmul(self, a: Array, b: Array) -> Array:
        return self._matmul.matmul(a, b)

    def project_inputs(self, x: Array, W_ih: Array, b_ih: Array) -> Array:
        row_stride = self._recurrence.compute_row_stride(len(W_ih))
        return self._weights.multiply_by_weight(x, W_ih, True, b_ih, row_stride)

    def multiply_by_weight(self, x: Array, W: Array) -> Array:
        return self._weights.multiply_by_weight(x, W, False)

    def clear_padding(self, x: Array, lengths: Array) -> Array:
        return x if np.isfinite(x).all() else super().clear_padding(x, lengths)

    def scan_forward(self, inputs: ScanInputs) -> ScanOutputs:
        return self._recurrence.scan_forward(inputs)

    def scan_backward(
        self,
        saved: Any,
        grad_output: Array | None,
        grad_final_state: Sequence[Array | None],
        sum_by_id: bool,
    ) -> ScanGradients:
        return self._recurrence.scan_backward(saved, grad_output, grad_final_state, sum_by_id)

    def generate_tokens(
        self, model: TokenModel, token: int, uniforms: Array, options: tuple[float, int, float]
    ) -> tuple[list[int], Sequence[Array]]:
        return self._generation.generate_tokens(model, token, uniforms, options)

    def scatter_add(self, total: Array, index: Index, values: Array) -> None:
        if self._training.is_row_scatter(total, index, values):
            self._training.scatter_rows(total, index[0], values)
        else:
            super().scatter_add(total, index, values)

    def sum_squares(self, arrays: Sequence[Array]) -> Array:
        total = self._training.sum_squares(arrays)  # accumulated in the arrays' own dtype
        return np.array(total) if 1e-20 < total < 1e30 else super().sum_squares(arrays)

    def scale_arrays(self, arrays: Sequence[Array], factor: Array) -> list[Array]:
        if factor == 1:
            return list(arrays)
        if not 1e-30 < factor < 1e30:  # it is not representable in float32
            return super().scale_arrays(arrays, factor)
        return [self._training.scale_array(array, float(factor)) for array in arrays]

    def apply_updates(
        self, update: Callable[..., Sequence[Array]], step: int, records: Sequence[Sequence[Array]]
    ) -> list[Sequence[Array]]:
        if len(records[0]) == 2 and sum(record[0].size for record in records) < 50_000:
            return super().apply_updates(update, step, records)  # plain SGD: tracing costs more
        try:
            return self._training.apply_updates(update, step, records)
        except FusionError:  # a user's optimizer that is not pointwise
            return super().apply_updates(update, step, records)
