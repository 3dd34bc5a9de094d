"""tinyrnn against PyTorch and JAX. docs/speed.md gives the method; the tables are Markdown."""

from __future__ import annotations

import argparse
import os
import platform
from collections.abc import Sequence
from importlib.metadata import version
from statistics import geometric_mean
from typing import Any

import commands
from cells import CUSTOM_CELLS
from interleaving import compare_libraries
from workloads import (
    BATCHED,
    CHAR_RNN,
    MIN_CHAR,
    Workload,
    make_custom_workloads,
    make_random_workloads,
)

from tinyrnn.backend import get_backend

LARGE_MATMUL = Workload("matmul", "rnn", 1, 2048, 1, 1, 1, 1)


def print_row(*cells: Any) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.3g}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def benchmark_training(
    workloads: Sequence[Workload], libraries: list[str], thread_count: int
) -> dict[str, float]:
    """Print a table of step times. Returns each workload's speed-up over the fastest baseline."""
    has_blas_baseline = libraries[0] != "cupy"
    names = [f"{library}, ms" for library in libraries]
    print_heading(
        "workload", "shape", *names, "speed-up", *["efficiency"] * has_blas_baseline, "peak MB"
    )
    speedups = {}
    for workload in workloads:
        entries = [(library, workload) for library in libraries]
        entries += [("blas", LARGE_MATMUL)] * has_blas_baseline
        results = compare_libraries("training", entries, thread_count)
        times = [result.seconds for result in results[: len(libraries)]]
        speedups[workload.name] = min(times[1:]) / times[0]
        blas_flop_rate = 2 * LARGE_MATMUL.hidden_size**3 / results[-1].seconds
        blas_seconds = workload.count_flops() / blas_flop_rate
        memory = " / ".join(f"{result.peak_megabytes:.0f}" for result in results[: len(libraries)])
        efficiency = [f"{blas_seconds / times[0]:.0%}"] * has_blas_baseline
        print_row(
            workload.name,
            workload.describe(),
            *map(format_milliseconds, times),
            f"{speedups[workload.name]:.2f}×",
            *efficiency,
            memory,
        )
    return speedups


def benchmark_custom_cells(library: str, baseline_library: str, thread_count: int) -> None:
    print_heading(
        "user-defined cell", "ms", "built-in, ms", "ratio", "PyTorch loop, ms", "speed-up"
    )
    for name in CUSTOM_CELLS:
        workload, built_in_workload = make_custom_workloads(name)
        entries = [(library, workload), (library, built_in_workload), (baseline_library, workload)]
        results = compare_libraries("training", entries, thread_count)
        custom_seconds, built_in_seconds, loop_seconds = (result.seconds for result in results)
        print_row(
            name,
            format_milliseconds(custom_seconds),
            format_milliseconds(built_in_seconds),
            f"{custom_seconds / built_in_seconds:.2f}×",
            format_milliseconds(loop_seconds),
            f"{loop_seconds / custom_seconds:.1f}×",
        )


def main() -> None:
    sections = ["fixed", "random", "cells", "numpy", "sampling", "epoch", "long"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(sections)}")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random shapes")
    parser.add_argument("--shapes", type=int, default=12, help="the number of random shapes")
    parser.add_argument("--text", help="the epoch's text file (default: 1.1 MB of Python's docs)")
    parser.add_argument("--threads", type=int, help="the thread count (default: every core)")
    parser.add_argument("--gpu", action="store_true", help="CuPy against PyTorch with cuDNN")
    args = parser.parse_args()
    if unknown_parts := set(args.parts) - set(sections):
        parser.error(f"unknown part {unknown_parts.pop()!r}: choose from {', '.join(sections)}")
    if args.gpu:
        run_gpu_benchmarks(
            args.parts or sections[:3], make_random_workloads(args.seed, args.shapes)
        )
    else:
        run_cpu_benchmarks(args.parts or sections, args)


def run_gpu_benchmarks(sections: list[str], random_workloads: list[Workload]) -> None:
    libraries = ["cupy", "cudnn"]
    print(f"{get_backend('cupy').describe()}, PyTorch {version('torch')}, no TF32")
    if "fixed" in sections:
        speedups = benchmark_training([MIN_CHAR, *BATCHED], libraries, 1)
        mean = geometric_mean(
            speedups[workload.name]
            for workload in [MIN_CHAR, *BATCHED]
            if workload.hidden_size <= 256
        )
        print(f"\nGeometric mean up to hidden size 256: {mean:.2f}×")
    if "cells" in sections:
        benchmark_custom_cells("cupy", "cudnn", 1)
    if "random" in sections:
        speedups = benchmark_training(random_workloads, libraries, 1)
        print(f"\nGeometric mean: {geometric_mean(speedups.values()):.2f}×")


def run_cpu_benchmarks(sections: list[str], args: argparse.Namespace) -> None:
    from tinyrnn_backends.cpu import host

    libraries, thread_count = ["numba", "torch", "jax"], args.threads or host.count_usable_cores()
    if hasattr(os, "sched_setaffinity"):  # the only limit that JAX obeys
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:thread_count])
    print(f"{platform.machine()} {host.NAME}, {get_backend('numba').describe()}")
    print(", ".join(f"{name} {version(name)}" for name in ("numpy", *libraries)))

    if "fixed" in sections:
        speedups = benchmark_training([MIN_CHAR, *BATCHED], libraries, thread_count)
        mean = geometric_mean(speedups[workload.name] for workload in BATCHED)
        print(f"\nGeometric mean, excluding min-char: {mean:.2f}×")
    if "random" in sections:
        speedups = benchmark_training(
            make_random_workloads(args.seed, args.shapes), libraries, thread_count
        )
        print(f"\nGeometric mean: {geometric_mean(speedups.values()):.2f}×")
    if "cells" in sections:
        benchmark_custom_cells(libraries[0], libraries[1], thread_count)
    if "numpy" in sections:
        benchmark_training([CHAR_RNN], ["numpy", "torch"], thread_count)
    for section, benchmark in {
        "sampling": commands.benchmark_sampling,
        "epoch": commands.benchmark_epoch,
        "long": commands.benchmark_long_sequences,
    }.items():
        if section in sections:
            table = benchmark(thread_count, args.text)
            print_heading(*next(table))
            for cells in table:
                print_row(*cells)


if __name__ == "__main__":
    main()
