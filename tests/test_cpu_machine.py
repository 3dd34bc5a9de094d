"""The compiled backend with concurrent processes, cache directories, containers and other CPUs."""

import os
import platform
import struct
import subprocess
import sys
import time

import pytest

pytest.importorskip("numba")

from tinyrnn_backends.cpu import host, threads, topology

# Run with -c, so the cell has no source file, as in a notebook.
CELL_PROGRAM = """
import sys, numpy as np, tinyrnn as tr
class CustomCell(tr.nn.Cell):
    def update(self, x, h, state):
        return (tr.{activation}(x[0] + h[0]),)
layer, x = tr.nn.Recurrent(CustomCell, 3, 37), tr.randn(5, 9, 3)
expected = layer(x)[0].numpy()
np.testing.assert_allclose(layer.to("numba")(x)[0].numpy(), expected, atol=1e-5)
print("compiled" if "numba" in sys.modules else "cached")
"""


def start_process(program, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-W", "error", "-c", program]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def wait_for_output(process):
    output, _ = process.communicate(timeout=300)
    assert process.returncode == 0
    return output.strip()


def test_cache_with_a_race_an_edit_and_corruption(tmp_path):
    def start_cell(activation):
        return start_process(CELL_PROGRAM.format(activation=activation), TINYRNN_CACHE_DIR=tmp_path)

    assert "compiled" in [
        wait_for_output(process) for process in [start_cell("tanh"), start_cell("tanh")]
    ]
    assert wait_for_output(start_cell("tanh")) == "cached"
    cached_files = set(tmp_path.iterdir())
    assert wait_for_output(start_cell("sigmoid")) == "compiled"
    (new_file,) = set(tmp_path.iterdir()) - cached_files
    new_file.write_bytes(new_file.read_bytes()[:-100])
    assert wait_for_output(start_cell("sigmoid")) == "compiled"
    assert wait_for_output(start_cell("sigmoid")) == "cached"


def test_cache_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()  # no directory can be made under it, even by root
    process = start_process(
        CELL_PROGRAM.format(activation="tanh"), TINYRNN_CACHE_DIR=tmp_path / "file" / "cache"
    )
    assert wait_for_output(process) == "compiled"


GRADIENT_PROGRAM = """
import numpy as np, tinyrnn as tr
from tinyrnn_backends.cpu import host
gradients = []
for backend in ("numpy", "numba"):
    tr.manual_seed(0)
    layer = tr.nn.LSTM(21, 43).to(backend)
    logits = layer(tr.randn(9, 23, 21))[0].reshape(-1, 43)
    tr.nn.functional.cross_entropy(logits, np.arange(207) % 43, reduction="sum").backward()
    gradients.append([p.grad.numpy() for p in layer.parameters()])
for a, b in zip(*gradients):
    np.testing.assert_allclose(a, b, atol=1e-4)
print(host.VECTOR_BYTES)
"""


@pytest.mark.parametrize(
    ("name", "features", "width"), [("x86-64", "+sse2", 16), ("haswell", "+avx,+avx2,+fma", 32)]
)
def test_narrower_vectors(name, features, width):
    if platform.machine() not in ("x86_64", "AMD64") or width >= host.VECTOR_BYTES:
        pytest.skip("needs an x86 processor with wider vectors")
    assert wait_for_output(
        start_process(GRADIENT_PROGRAM, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    ) == str(width)


FORK_PROGRAM = """
import os, warnings, tinyrnn as tr
warnings.simplefilter("ignore", DeprecationWarning)
tr.set_num_threads(2)
layer, x = tr.nn.LSTM(8, 64).to("numba"), tr.randn(20, 32, 8)
expected = layer(x)[0].sum().item()
if os.fork() == 0:
    os._exit(layer(x)[0].sum().item() != expected)
print(os.wait()[1])
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_starts_its_own_threads():
    assert wait_for_output(start_process(FORK_PROGRAM)) == "0"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({}, 8),
    ],
)
def test_thread_count_respects_the_cgroup_quota(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(topology, "get_core_speeds", lambda: [1.0] * 8)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert host.count_usable_cores(tmp_path) == expected


@pytest.mark.parametrize("timeout", [0.02, 0.3])
def test_an_idle_worker_spins_until_its_timeout(timeout, monkeypatch):
    monkeypatch.setattr(threads, "SPIN_TIMEOUT", timeout)
    pool = threads.ThreadPool()
    start_time = time.perf_counter()
    pool.serve_tasks(pool.task_slots, 1, pool.yield_address, pool.clock_address, pool.timeout_ticks)
    assert 0.99 * timeout < time.perf_counter() - start_time < timeout + 2


# performance cores, logical processors in each, efficiency cores, expected thread count
PROCESSORS = [(8, 1, 0, 8), (8, 2, 0, 8), (4, 1, 4, 4), (6, 2, 8, 6), (4, 1, 8, 4), (2, 2, 8, 10)]
for_each_processor = pytest.mark.parametrize(
    ("performance_count", "smt_width", "efficiency_count", "expected"), PROCESSORS
)


def write_cpu_attribute(devices_directory, cpu, name, value):
    path = devices_directory / f"system/cpu/cpu{cpu}" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"{value}\n")


def count_linux_cores(cpus, devices_directory):
    return topology.choose_core_count(topology.read_linux_core_speeds(set(cpus), devices_directory))


@for_each_processor
def test_thread_count_on_linux(performance_count, smt_width, efficiency_count, expected, tmp_path):
    first_efficiency_cpu = performance_count * smt_width
    cpu_count = first_efficiency_cpu + efficiency_count
    for cpu in range(cpu_count):
        first_cpu = cpu - cpu % smt_width
        siblings = f"{first_cpu}-{first_cpu + smt_width - 1}" if cpu < first_efficiency_cpu else cpu
        write_cpu_attribute(tmp_path, cpu, "topology/thread_siblings_list", siblings)
    if efficiency_count:
        (tmp_path / "cpu_atom").mkdir()
        cpu_list = f"{first_efficiency_cpu},{first_efficiency_cpu + 1}-{cpu_count - 1}\n"
        (tmp_path / "cpu_atom/cpus").write_text(cpu_list)
    assert count_linux_cores(range(cpu_count), tmp_path) == expected
    assert count_linux_cores(range(2), tmp_path) == 2 // smt_width  # under an affinity mask


@pytest.mark.parametrize(
    ("capacities", "expected"),
    [([414] * 4 + [1024] * 4, 4), ([300] * 4 + [870] * 3 + [1024], 4), ([1009, 1024] * 3, 6)],
)
def test_thread_count_follows_linux_cpu_capacity(capacities, expected, tmp_path):
    for cpu, capacity in enumerate(capacities):
        write_cpu_attribute(tmp_path, cpu, "cpu_capacity", capacity)
    assert count_linux_cores(range(len(capacities)), tmp_path) == expected


def test_every_processor_is_used_without_sysfs(tmp_path):
    assert count_linux_cores({0, 2, 5}, tmp_path) == 3


@for_each_processor
def test_thread_count_on_windows(performance_count, smt_width, efficiency_count, expected):
    def pack_core(has_smt, efficiency_class):
        return struct.pack("<IIBB38x", 0, 48, has_smt, efficiency_class)

    records = pack_core(smt_width > 1, efficiency_count > 0) * performance_count
    records += pack_core(False, 0) * efficiency_count
    assert topology.choose_core_count(topology.parse_windows_core_speeds(records)) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ({"hw.physicalcpu": 10, "hw.perflevel0.physicalcpu": 4}, 4),
        ({"hw.physicalcpu": 6, "hw.logicalcpu": 12}, 6),
    ],
)
def test_thread_count_on_macos(values, expected, monkeypatch):
    monkeypatch.setattr(topology, "read_sysctl", lambda name: values.get(name, 0))
    assert topology.choose_core_count(topology.compute_macos_core_speeds()) == expected


def test_the_system_reports_its_cores(monkeypatch):
    logical_count = os.cpu_count()
    monkeypatch.setattr(os, "cpu_count", lambda: logical_count + 1)  # detects the fallback
    assert 1 <= len(topology.get_core_speeds()) <= logical_count
