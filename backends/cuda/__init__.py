"""The "cupy" backend: CuPy arrays on an NVIDIA GPU.

A launch costs more than the arithmetic of a small step, so the aim is few launches and no
host synchronization.

recurrence, operations, training    allocate arrays and launch kernels
codegen                             renders a traced cell or optimizer as CUDA C
*.cu                                the kernels that call it, which CuPy compiles with NVRTC
device, error_flag                  device discovery and launches; deferred errors
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tinyrnn.arrays import Array, Index
from tinyrnn.backend import Backend, BackendUnavailable, TokenModel, get_backend
from tinyrnn.scan import FusionError, ScanGradients, ScanInputs, ScanOutputs
from tinyrnn_backends.cuda import operations, recurrence, training
from tinyrnn_backends.cuda.device import Device
from tinyrnn_backends.cuda.error_flag import DeviceErrorFlag


class CupyBackend(Backend):
    name = "cupy"
    on_host = False

    def __init__(self) -> None:
        self.device = Device()
        self.xp = self.device.cupy
        self.error_flag = DeviceErrorFlag(self.device)
        self.operations = operations.make_replacements(self.device, self.error_flag)

    def describe(self) -> str:
        return f"{self.device.name}, CuPy {self.device.cupy.__version__}"

    def self_test(self) -> None:
        from tinyrnn_backends.self_test import compare_with_numpy

        compare_with_numpy(self.name)

    def from_host(self, array: Array) -> Array:
        return self.xp.asarray(array)

    def to_host(self, array: Array) -> Array:
        values = self.xp.asnumpy(array)
        self.error_flag.raise_if_set()
        return values

    def project_inputs(self, x: Array, W_ih: Array, b_ih: Array) -> Array:
        projection: Array = self.device.make_contiguous(self.xp.matmul(x, W_ih.T))
        projection += b_ih
        return projection

    def scan_forward(self, inputs: ScanInputs) -> ScanOutputs:
        return recurrence.scan_forward(self.device, inputs)

    def scan_backward(
        self,
        saved: Any,
        grad_output: Array | None,
        grad_final_state: Sequence[Array | None],
        sum_by_id: bool,
    ) -> ScanGradients:
        return recurrence.scan_backward(saved, grad_output, grad_final_state)

    def generate_tokens(
        self, model: TokenModel, token: int, uniforms: Array, options: tuple[float, int, float]
    ) -> tuple[list[int], Sequence[Array]]:
        """Sample on the CPU: with a batch of one, launch latency dominates on a GPU."""
        try:
            host = get_backend("numba")
        except BackendUnavailable as error:
            raise FusionError("there is no compiled CPU backend") from error
        host_model = TokenModel(
            self.to_host(model.embedding),
            [(step, list(map(self.to_host, arrays))) for step, arrays in model.layers],
            self.to_host(model.output_weight),
            self.to_host(model.output_bias),
            list(map(self.to_host, model.state)),
        )
        tokens, state = host.generate_tokens(host_model, token, uniforms, options)
        return tokens, list(map(self.from_host, state))

    def scatter_add(self, total: Array, index: Index, values: Array) -> None:
        training.scatter_add(self.device, total, index, values)

    def sum_squares(self, arrays: Sequence[Array]) -> Array:
        return training.sum_squares(self.device, arrays)

    def scale_arrays(self, arrays: Sequence[Array], factor: Array) -> list[Array]:
        return training.scale_arrays(self.device, arrays, factor)

    def apply_updates(
        self, update: Callable[..., Sequence[Array]], step: int, records: Sequence[Sequence[Array]]
    ) -> list[Sequence[Array]]:
        return training.apply_updates(self.device, self.error_flag.buffer, update, step, records)

    def check_range(self, ids: Array, count: int, what: str, ignore: int | None) -> Array:
        return self.error_flag.check_range(ids, count, what, ignore)

    def check_finite(self, grad: Array) -> None:
        self.error_flag.check_finite(grad)
