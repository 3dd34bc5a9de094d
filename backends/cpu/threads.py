"""Launch kernels on a thread pool. Its compiled part is kernels/workers.py."""

from __future__ import annotations

import ctypes
import os
import sys
import threading
from typing import Any

import numpy as np

from tinyrnn import backend
from tinyrnn_backends.cpu import host
from tinyrnn_backends.cpu.cache import Kernel, load_kernel

MAX_THREADS = 256
SPIN_TIMEOUT = 0.002  # seconds for which an idle worker polls for a job before it sleeps
CORE_COUNT = host.count_usable_cores()
ndarray = np.ndarray


def choose_thread_count(serial_nanoseconds: float) -> int:
    """Return the thread count for a job, from its estimated time on one thread."""
    if serial_nanoseconds < 8000:
        return 1
    return min(backend.num_threads or CORE_COUNT, MAX_THREADS, int(serial_nanoseconds) // 4000)


def pack_job(
    kernel: Kernel, thread_count: int, phase_count: int, *arguments: Any, serial_parity: int = -1
) -> bytes:
    """Serialize a kernel call. The caller must keep the arrays alive until the job has run."""
    values = [id(value) if type(value) is ndarray else value for value in arguments]
    return kernel.job_layout.pack(
        kernel.address, thread_count, phase_count, serial_parity, len(values), *values
    )


def get_clock() -> tuple[int | None, int]:
    """Return the address of the system's monotonic clock function, and its ticks per second."""
    if sys.platform == "win32":
        kernel32, frequency = ctypes.windll.kernel32, ctypes.c_int64()
        kernel32.QueryPerformanceFrequency(ctypes.byref(frequency))
        return ctypes.cast(kernel32.QueryPerformanceCounter, ctypes.c_void_p).value, frequency.value
    return ctypes.cast(ctypes.CDLL(None).clock_gettime, ctypes.c_void_p).value, 10**9


class ThreadPool:
    def __init__(self) -> None:
        word, dtype = ctypes.c_int64, np.dtype("float32")
        self.serve_tasks = ctypes.CFUNCTYPE(None, word, word, word, word, word)(
            load_kernel("workers.serve_tasks", dtype).address
        )
        self.run_jobs = ctypes.CFUNCTYPE(None, word, word, word, ctypes.c_char_p, word, word)(
            load_kernel("workers.run_jobs", dtype).address
        )
        if sys.platform == "win32":
            yield_function = ctypes.windll.kernel32.SwitchToThread
        else:
            yield_function = ctypes.CDLL(None).sched_yield
        self.yield_address = ctypes.cast(yield_function, ctypes.c_void_p).value
        self.clock_address, ticks_per_second = get_clock()
        self.timeout_ticks = round(SPIN_TIMEOUT * ticks_per_second)
        self.reset()
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self.reset)  # threads don't survive a fork

    def reset(self) -> None:
        self.memory = np.zeros(16 * (MAX_THREADS + 1), np.int64)
        self.task_slots = -(-self.memory.ctypes.data // 128) * 128
        self.lock = threading.Lock()
        self.worker_count = 0
        self.wake_locks: dict[int, threading.Lock] = {}

    def run_worker(self, thread_index: int) -> None:
        wake_lock = threading.Lock()
        wake_lock.acquire()
        while True:
            self.serve_tasks(
                self.task_slots,
                thread_index,
                self.yield_address,
                self.clock_address,
                self.timeout_ticks,
            )
            self.wake_locks[thread_index] = wake_lock
            wake_lock.acquire()

    def run(
        self, jobs: bytes, thread_count: int, job_count: int = 1, repeat_count: int = 1
    ) -> None:
        """Run `jobs` on up to `thread_count` threads, or serially if the pool is in use."""
        if thread_count == 1 or self.lock.locked():
            self.run_jobs(self.task_slots, 0, self.yield_address, jobs, job_count, repeat_count)
            return
        with self.lock:
            while self.worker_count < thread_count - 1:
                self.worker_count += 1
                name = f"tinyrnn-{self.worker_count}"
                threading.Thread(
                    None, self.run_worker, name, (self.worker_count,), daemon=True
                ).start()
            if self.wake_locks:
                for thread_index in range(1, thread_count):
                    if wake_lock := self.wake_locks.pop(thread_index, None):
                        wake_lock.release()
            self.run_jobs(self.task_slots, 1, self.yield_address, jobs, job_count, repeat_count)


pool = ThreadPool()


def launch_kernel(kernel: Kernel, thread_count: int, *arguments: Any) -> None:
    pool.run(pack_job(kernel, thread_count, 1, *arguments), thread_count)
