"""Choose the number of physical cores to use, given SMT and efficiency cores.

A kernel is split into equal parts, so it finishes when the slowest core does. SMT siblings share
the vector units that the kernels saturate, so they count as one core.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from pathlib import Path

# An efficiency core's vector throughput relative to a performance core's. This is an estimate:
# it has half as many vector units, or units of half the width, at about 2/3 of the clock rate.
EFFICIENCY_CORE_SPEED = 1 / 3


def choose_core_count(speeds: list[float]) -> int:
    """Return the smallest n for which the n fastest cores finish n equal parts in minimal time."""
    descending = sorted(speeds, reverse=True)
    return max(range(1, len(speeds) + 1), key=lambda count: count * descending[count - 1])


def get_core_speeds() -> list[float]:
    """Return the relative speed of each physical core that this process may run on."""
    if sys.platform == "win32":
        speeds = parse_windows_core_speeds(_query_windows_cores())
    elif sys.platform == "darwin":
        speeds = compute_macos_core_speeds()
    elif sys.platform == "linux":
        speeds = read_linux_core_speeds(os.sched_getaffinity(0), Path("/sys/devices"))
    else:
        speeds = []
    return speeds or [1.0] * (os.cpu_count() or 1)


def read_linux_core_speeds(cpus: set[int], devices_directory: Path) -> list[float]:
    """Read the cores of the logical processors `cpus` from sysfs, any of which may be missing."""

    def read_attribute(name: str, default: str) -> str:
        try:
            return (devices_directory / name).read_text().strip()
        except OSError:
            return default

    efficiency_cpus: set[int] = set()  # Intel lists them as ranges, such as "12-19,22"
    for cpu_range in filter(None, read_attribute("cpu_atom/cpus", "").split(",")):
        first_cpu, _, last_cpu = cpu_range.partition("-")
        efficiency_cpus.update(range(int(first_cpu), int(last_cpu or first_cpu) + 1))
    speeds = {}
    for cpu in cpus:
        core = read_attribute(f"system/cpu/cpu{cpu}/topology/thread_siblings_list", str(cpu))
        capacity = int(read_attribute(f"system/cpu/cpu{cpu}/cpu_capacity", "1024")) / 1024
        speeds[core] = EFFICIENCY_CORE_SPEED if cpu in efficiency_cpus else capacity
    return list(speeds.values())


def compute_macos_core_speeds() -> list[float]:
    core_count = read_sysctl("hw.physicalcpu")
    performance_count = read_sysctl("hw.perflevel0.physicalcpu") or core_count  # macOS 12 and later
    return [1.0] * performance_count + [EFFICIENCY_CORE_SPEED] * (core_count - performance_count)


def read_sysctl(name: str) -> int:
    """Return an int32 value from macOS's sysctl, or 0 if `name` is not defined."""
    value, size = ctypes.c_int32(0), ctypes.c_size_t(4)
    ctypes.CDLL(None).sysctlbyname(
        name.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    )
    return value.value


def parse_windows_core_speeds(records: bytes) -> list[float]:
    """Parse SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX records, one for each physical core."""
    efficiency_classes, offset = [], 0  # the highest class is the fastest
    while offset < len(records):
        _, record_size, _, efficiency_class = struct.unpack_from("<IIBB", records, offset)
        efficiency_classes.append(efficiency_class)
        offset += record_size
    highest_class = max(efficiency_classes, default=0)
    return [1.0 if c == highest_class else EFFICIENCY_CORE_SPEED for c in efficiency_classes]


if sys.platform == "win32":

    def _query_windows_cores() -> bytes:
        query = ctypes.windll.kernel32.GetLogicalProcessorInformationEx
        relation_processor_core, size = 0, ctypes.c_uint32(0)
        query(relation_processor_core, None, ctypes.byref(size))  # only sets `size`
        buffer = ctypes.create_string_buffer(size.value)
        succeeded = query(relation_processor_core, buffer, ctypes.byref(size))
        return buffer.raw[: size.value] if succeeded else b""
