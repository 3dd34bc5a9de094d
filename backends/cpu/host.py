"""The host processor: its LLVM target, vector width, tile sizes and usable core count."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path

from llvmlite import binding as llvm

from tinyrnn_backends.cpu import topology

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

TRIPLE: str = llvm.get_process_triple()
# Numba's environment variables override the processor, which is how other vector widths are tested.
NAME: str = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
IS_X86 = TRIPLE.startswith("x86_64")
IS_ARM = TRIPLE.startswith(("aarch64", "arm64"))
# Not available on every platform.
_detected_features = llvm.get_host_cpu_features().flatten() if IS_X86 else ""
FEATURES: str = os.environ.get("NUMBA_CPU_FEATURES", _detected_features)

_feature_set = set(FEATURES.split(","))
VECTOR_BYTES = 64 if "+avx512f" in _feature_set else 32 if "+avx2" in _feature_set else 16
_register_count = 16 if IS_X86 and VECTOR_BYTES < 64 else 32

# A matrix multiplication accumulates an output tile in three quarters of the vector registers.
TILE_ROWS, TILE_VECTORS = 6, _register_count // 8
PANEL_BYTES = TILE_VECTORS * VECTOR_BYTES

# Elements between buffers that different threads write. The hardware prefetcher reads to the end of
# a page, and would otherwise evict another core's cache lines.
FALSE_SHARING_PADDING = 1024


def create_target_machine() -> llvm.TargetMachine:
    target = llvm.Target.from_triple(TRIPLE)
    reloc = "static" if IS_X86 else "default"
    return target.create_target_machine(NAME, FEATURES, opt=3, reloc=reloc, jit=True)


def count_usable_cores(cgroup_root: Path = Path("/sys/fs/cgroup")) -> int:
    """Return the default thread count: topology.py's choice, capped by the cgroup's CPU quota."""
    core_count = topology.choose_core_count(topology.get_core_speeds())
    # The files of cgroup v2, then v1.
    quota_files = [
        ["cpu.max"],
        ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"],
    ]
    with contextlib.suppress(OSError):
        process_cgroup = Path(Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip())
        quota_files += [
            [str(directory / "cpu.max")] for directory in (process_cgroup, *process_cgroup.parents)
        ]
    for names in quota_files:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((cgroup_root / n).read_text() for n in names).split())
            if quota > 0:
                core_count = min(core_count, math.ceil(quota / period))
    return core_count
