"""The fake device. FAKE_CUPY_DEVICE selects its limits."""

import os
import types

DEVICES = {  # multiprocessors, opt-in shared memory per block, L2 cache, global memory
    "T4": (40, 64 << 10, 4 << 20, 15 << 30),
    "H100": (132, 227 << 10, 50 << 20, 79 << 30),
}
KEYS = "multiProcessorCount", "sharedMemPerBlockOptin", "l2CacheSize", "totalGlobalMem"
name = os.environ.get("FAKE_CUPY_DEVICE", "T4")
device = dict(zip(KEYS, DEVICES[name]), name=f"{name} in emulation".encode())
device["sharedMemPerBlock"] = 48 << 10


class CUDARuntimeError(RuntimeError):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class OutOfMemoryError(MemoryError):
    pass


memory = types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError)
runtime = types.SimpleNamespace(
    CUDARuntimeError=CUDARuntimeError,
    driverGetVersion=lambda: 12040,
    getDeviceCount=lambda: 1,
    getDevice=lambda: 0,
    getDeviceProperties=lambda number: device,
)
