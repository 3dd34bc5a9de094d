"""Tests that need the fake CuPy: launch counts, mutated kernels and unusable devices."""

import re
import sys

import numpy as np
import pytest
from numpy_comparison import check_against_numpy

import tinyrnn as tr
from tinyrnn import backend, cli, lm, nn
from tinyrnn.backend import BackendUnavailable
from tinyrnn.lm import training
from tinyrnn_backends.cuda import CupyBackend, device


@pytest.fixture
def cupy(gpu):
    if gpu.xp.__version__ != "fake":
        pytest.skip("needs the fake CuPy")
    return gpu.xp


def test_launch_and_synchronization_counts_are_independent_of_sequence_length(cupy, monkeypatch):
    step_counts, learn = [], training.learn

    def count_step(*arguments):
        before = cupy.counts.launches, cupy.counts.synchronizations
        loss = learn(*arguments)
        assert cupy.counts.synchronizations == before[1]
        loss.item()
        step_counts.append(
            (cupy.counts.launches - before[0], cupy.counts.synchronizations - before[1])
        )
        return loss

    monkeypatch.setattr(training, "learn", count_step)
    text = "".join(np.random.default_rng(0).choice(list("abcdefgh"), 9000))
    for T in (3, 50):
        lm.train(text=text, seq_length=T, steps=2, val_fraction=0, backend="cupy", progress=False)
    print("launches and synchronizations:", step_counts)
    launches, synchronizations = step_counts[1]  # the first step also allocates Adam's state
    assert step_counts[3] == step_counts[1] and launches <= 60 and synchronizations == 1


@pytest.fixture
def mutate(cupy, gpu, monkeypatch, tmp_path):
    def mutate_source(file, start, old, new):
        texts = {
            name: device._read_source(name) for name in ("common.cu", "loops.cu", "training.cu")
        }
        before, after = texts[file][:start], texts[file][start:]
        assert old in after
        texts[file] = before + after.replace(old, new, 1)
        original = device._read_source
        monkeypatch.setattr(device, "_read_source", lambda name: texts.get(name) or original(name))
        monkeypatch.setattr(gpu.device, "_kernels", {})
        monkeypatch.setenv("FAKE_CUPY_BUILD_DIRECTORY", str(tmp_path))

    return mutate_source


BARRIERS = [
    (file, match.start())
    for file in ("common.cu", "loops.cu", "optimizer.cu", "training.cu")
    for match in re.finditer("__syncthreads", device._read_source(file))
]


@pytest.mark.parametrize(("file", "start"), BARRIERS)
def test_a_missing_barrier_is_detected(mutate, file, start):
    mutate(file, start, "__syncthreads();", "")
    with pytest.raises((AssertionError, RuntimeError)):
        check_against_numpy("normed", 70, 3)


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("common.cu", "j < (n); j += blockDim.x", "j <= (n); j += blockDim.x"),
        ("common.cu", "unsigned w = 1", "unsigned w = 0"),
        ("loops.cu", "k < shared_rows; k++", "k < shared_rows - 1; k++"),
        ("loops.cu", "int k = shared_rows; k < n", "int k = shared_rows + 1; k < n"),
        ("loops.cu", "c < width; c += blockDim.x", "c <= width; c += blockDim.x"),
        ("loops.cu", "t < lengths[b]", "t <= lengths[b]"),
        ("loops.cu", "upstream[index * H + j]", "upstream[index * H + j + 1]"),
    ],
)
def test_an_off_by_one_index_is_detected(mutate, file, old, new):
    mutate(file, 0, old, new)
    with pytest.raises((AssertionError, RuntimeError)):
        check_against_numpy("normed", 70, 3)


def test_the_self_test_detects_an_incorrect_kernel(mutate, capsys):
    mutate("loops.cu", 0, "int k = shared_rows; k < n", "int k = shared_rows + 1; k < n")
    assert cli.main(["backends"]) == 0
    assert re.search("cupy +unavailable: its self-test failed", capsys.readouterr().out)


def test_backends_names_the_device(cupy, capsys):
    assert cli.main(["backends"]) == 0
    assert re.search(r"cupy +works: \w+ in emulation", capsys.readouterr().out)


@pytest.mark.parametrize(
    "failure",
    ["not installed", "no NVIDIA driver", "no device", "incompatible", "can't compute"],
)
def test_an_unusable_device_reports_the_cause_and_auto_skips_it(cupy, failure, monkeypatch):
    runtime = cupy.cuda.runtime

    def fail(*_):
        raise runtime.CUDARuntimeError(100 if failure == "no device" else 35, "CUDA error")

    if failure == "not installed":
        monkeypatch.setitem(sys.modules, "cupy", None)
    elif failure == "no NVIDIA driver":
        monkeypatch.setattr(runtime, "driverGetVersion", lambda: 0)
    elif failure == "can't compute":
        monkeypatch.setattr(cupy, "matmul", fail)
    else:
        monkeypatch.setattr(runtime, "getDeviceCount", fail)
    with pytest.raises(BackendUnavailable, match=failure):
        CupyBackend()
    monkeypatch.setattr(backend, "_loaded_backends", {})
    assert backend.get_backend("auto").name != "cupy"


def test_out_of_memory_error_names_the_settings_to_lower(cupy, monkeypatch):
    monkeypatch.setitem(cupy.cuda.device, "totalGlobalMem", 1 << 20)
    with pytest.raises(MemoryError, match="lower the batch size or the sequence length"):
        nn.LSTM(2, 64).to("cupy")(tr.zeros(100, 50, 2))
    with pytest.raises(MemoryError, match="--batch-size"):
        lm.train(text="hello " * 1000, backend="cupy", progress=False)


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8", "bool"])
def test_scatter_add_accepts_dtypes_that_cupy_cannot_add_atomically(cupy, dtype):
    total, source = np.array([-5, 0, 1]).astype(dtype), np.array([-1, -2, 7]).astype(dtype)
    index = np.array([0, 0, 2])
    x, ids, values = (tr.tensor(array, backend="cupy") for array in (total, index, source))
    actual = x.scatter_add(0, ids, values).numpy()
    np.add.at(total, index, source)
    np.testing.assert_array_equal(actual, total, strict=True)


def test_the_fake_rejects_invalid_calls(cupy):
    x = cupy.ones(3, np.float32)
    kernel = cupy.RawKernel(
        'extern "C" __global__ void put(float* x, float v) { x[threadIdx.x] = v; }', "put"
    )
    for invalid_call in (
        lambda: x + np.ones(3),
        lambda: np.asarray(x),
        lambda: cupy.errstate,
        lambda: cupy.add.at(cupy.arange(3), cupy.arange(3), 1),  # int64
        lambda: kernel((1,), (32,), (x, 1.0)),  # a double
        lambda: kernel((1,), (32,), (x, np.float32(1))),  # out of bounds
        lambda: kernel((1,), (2048,), (x, np.float32(1))),
        lambda: kernel((1,), (32,), (x, np.float32(1)), shared_mem=50_000),
    ):
        with pytest.raises((TypeError, AttributeError, RuntimeError)):
            invalid_call()
    assert cupy.asnumpy(cupy.arange(3)[cupy.asarray([4])]).tolist() == [1]
