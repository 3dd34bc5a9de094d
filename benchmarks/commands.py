"""Benchmarks of sampling, `tinyrnn train` and long sequences. Each yields a heading, then rows."""

from __future__ import annotations

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from interleaving import compare_libraries, get_peak_megabytes
from workloads import BATCHED, SAMPLING

Table = Iterator[tuple[Any, ...]]


def measure_wall_time(*arguments: Any) -> float:
    """The median time of a Python command, from its start to its exit."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def benchmark_sampling(thread_count: int, text: str | None) -> Table:
    from tinyrnn import lm

    yield "sampling", "µs per character", "speed-up over PyTorch"
    results = compare_libraries(
        "sampling", [(name, SAMPLING) for name in ("numba", "torch", "jax")], thread_count
    )
    tinyrnn_seconds, torch_seconds, jax_seconds = (
        result.seconds / SAMPLING.T for result in results
    )
    with tempfile.TemporaryDirectory() as directory:
        model_path, character_count = Path(directory) / "model.npz", 100_000
        lm.train(
            out=model_path, text="".join(map(chr, range(40, 105))) * 50, steps=1, progress=False
        )
        options = "--backend", "numba", "--threads", thread_count
        command = "-m", "tinyrnn", "sample", model_path, *options
        command_seconds = measure_wall_time(*command, "--length", character_count) / character_count
    for name, seconds in {
        "`lm.sample`": tinyrnn_seconds,
        f"`tinyrnn sample`, {character_count:,} characters, with start-up": command_seconds,
        "PyTorch": torch_seconds,
        "JAX": jax_seconds,
    }.items():
        yield name, f"{seconds * 1e6:.1f}", f"{torch_seconds / seconds:.1f}×"


def benchmark_epoch(thread_count: int, text: str | None) -> Table:
    from tinyrnn.lm.text import load_python_docs

    yield "one epoch of `tinyrnn train`", ""
    with tempfile.TemporaryDirectory() as directory:
        if text is None:
            text = f"{directory}/text.txt"
            Path(text).write_text((load_python_docs() * 9)[:1_115_394], "utf-8")
        command = [sys.executable, __file__, "train", text, "--epochs", "1", "--overwrite"]
        command += ["--out", f"{directory}/model.npz"]
        command += ["--backend", "numba", "--threads", str(thread_count)]
        for _ in range(2):  # the first run warms the cache
            launch_time = time.time()
            step_intervals, peak_megabytes = json.loads(
                subprocess.run(command, check=True, capture_output=True).stdout
            )
    step_seconds = sum(end - start for start, end in step_intervals[1:])
    total_seconds = step_intervals[-1][1] - step_intervals[0][1]
    yield "from the first step to the last", f"{total_seconds:.2f} s"
    yield "ratio of that to the time inside the steps", f"{total_seconds / step_seconds:.3f}×"
    yield "peak memory", f"{peak_megabytes:.0f} MB"
    yield "from launch to the end of the first step", f"{step_intervals[0][1] - launch_time:.2f} s"
    yield "`import torch`", f"{measure_wall_time('-c', 'import os, torch; os._exit(0)'):.2f} s"


def benchmark_long_sequences(thread_count: int, text: str | None) -> Table:
    yield "T, for lstm-small", "µs per time step", "peak MB"
    workloads = [replace(BATCHED[1], T=T) for T in (1_000, 10_000, 100_000)]
    entries = [("numba", workload) for workload in workloads]
    for workload, result in zip(workloads, compare_libraries("training", entries, thread_count)):
        microseconds = result.seconds / workload.T * 1e6
        yield f"{workload.T:,}", f"{microseconds:.1f}", f"{result.peak_megabytes:.0f}"


def run_instrumented_cli() -> None:
    """Run the command line, and print when each training step began and ended."""
    from tinyrnn import cli
    from tinyrnn.lm import training

    step_intervals, train_step = [], training.learn

    def time_train_step(*arguments: Any) -> Any:
        start, loss = time.time(), train_step(*arguments)
        step_intervals.append((start, time.time()))
        return loss

    vars(training)["learn"] = time_train_step
    cli.main()
    print(json.dumps([step_intervals, get_peak_megabytes()]))


if __name__ == "__main__":
    run_instrumented_cli()
