"""Time each library in its own process, in interleaved rounds, so noise affects all equally."""

from __future__ import annotations

import importlib
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from workloads import Workload

ROUND_COUNT, ROUND_SECONDS = 5, 0.25
TASK_FACTORIES = {"training": "make_training_step", "sampling": "make_sampler"}
LIBRARIES = {  # the module, and its `device` argument
    "numba": ("with_tinyrnn", "numba"),
    "numpy": ("with_tinyrnn", "numpy"),
    "cupy": ("with_tinyrnn", "cupy"),
    "torch": ("with_torch", "cpu"),
    "cudnn": ("with_torch", "cuda"),
    "jax": ("with_jax", "cpu"),
}


class Result(NamedTuple):
    seconds: float  # the median time of a call
    peak_megabytes: float  # the process's peak resident memory


def get_peak_megabytes(process: int | str = "self") -> float:
    if sys.platform != "linux":
        return math.nan
    with open(f"/proc/{process}/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) / 1024


def _make_blas_matmul(workload: Workload) -> Callable[[], Any]:
    a, out = np.ones((2, workload.hidden_size, workload.hidden_size), "float32")
    b = a.copy()
    return lambda: np.matmul(a, b, out)


def _run_worker(pipe: Any, library: str, task: str, workload: Workload, thread_count: int) -> None:
    if library == "blas":
        call = _make_blas_matmul(workload)
    else:
        module, device = LIBRARIES[library]
        make_call = getattr(importlib.import_module(module), TASK_FACTORIES[task])
        call = make_call(workload, device, thread_count)
    generator = np.random.default_rng(1)

    def time_call() -> tuple[float, Any]:
        data = workload.make_batch(generator) if task == "training" else ()
        start = time.perf_counter()
        result = call(*data)
        return time.perf_counter() - start, result

    warmup_results = [time_call()[1] for _ in range(3)]  # these compile, and warm the caches
    pipe.send(warmup_results if task == "training" else [])
    while pipe.recv():
        times: list[float] = []
        deadline = time.perf_counter() + ROUND_SECONDS
        while len(times) < 2 or time.perf_counter() < deadline:
            times.append(time_call()[0])
        pipe.send(statistics.median(times))
    pipe.send(get_peak_megabytes())


def compare_libraries(
    task: str, entries: list[tuple[str, Workload]], thread_count: int
) -> list[Result]:
    """Time each (library, workload). Entries with equal workloads must have equal losses."""
    os.environ["OPENBLAS_NUM_THREADS"] = str(thread_count)
    context, pipes, processes = multiprocessing.get_context("spawn"), [], []
    expected_losses: dict[Workload, Any] = {}
    for library, workload in entries:
        parent_pipe, child_pipe = context.Pipe()
        worker_task = "matmul" if library == "blas" else task
        worker_arguments = (child_pipe, library, worker_task, workload, thread_count)
        processes.append(context.Process(target=_run_worker, args=worker_arguments, daemon=True))
        processes[-1].start()
        child_pipe.close()
        pipes.append(parent_pipe)
        losses = parent_pipe.recv()
        expected = expected_losses.setdefault(workload, losses)
        if not np.allclose(losses, expected, rtol=2e-5, atol=0):
            sys.exit(f"{workload.name}: {library} has losses {losses}, expected {expected}")
    times: list[list[float]] = [[] for _ in entries]
    for _ in range(ROUND_COUNT):
        for pipe, round_times in zip(pipes, times):
            time.sleep(0.15)  # until the previous worker's threads stop spinning
            pipe.send(True)
            round_times.append(pipe.recv())
    results = []
    for pipe, round_times, process in zip(pipes, times, processes):
        pipe.send(False)
        results.append(Result(statistics.median(round_times), pipe.recv()))
        process.join()
    return results
