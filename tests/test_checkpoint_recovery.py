"""Model files after kills, corruption and fuzzing; released formats; and memory limits."""

import contextlib
import io
import json
import os
import random
import shutil
import subprocess
import sys
import time
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import lm
from tinyrnn.lm import memory

FORMATS = Path(__file__).with_name("formats")
TEXT, MODEL = FORMATS / "text.txt", FORMATS / "format-1.npz"
# Each file's results when it was written: its loss on the text, and that of five more steps.
# These files are never regenerated. A new format adds one.
RELEASED_MODEL_LOSSES = {"format-1.npz": (2.18562, 2.38354)}


@pytest.mark.parametrize("name", RELEASED_MODEL_LOSSES)
def test_file_of_every_released_format_opens_and_resumes(name, backend, tmp_path):
    copy = shutil.copy(FORMATS / name, tmp_path)
    loss = lm.evaluate(copy, TEXT, backend=backend).loss
    model = lm.train(TEXT, copy, resume=True, steps=205, backend=backend, progress=False)
    assert (loss, model.history[-1].training_loss) == pytest.approx(
        RELEASED_MODEL_LOSSES[name], abs=1e-4
    )


def test_resume_after_random_kills_is_bit_identical(tmp_path):
    """CI sets TINYRNN_KILLS to 100."""
    kill_count, rng = int(os.environ.get("TINYRNN_KILLS", 8)), random.Random(0)
    # Saving at every step puts most of the kills in the middle of a save.
    start = "import sys; from tinyrnn import cli, lm; lm.training.SAVE_INTERVAL = 0; cli.main()"
    options = "--hidden 8 --batch-size 4 --seq-length 10 --dropout 0.2 --threads 1 --steps"
    base_command = [sys.executable, "-c", start, "train", TEXT, *options.split()]
    out, uninterrupted, steps = tmp_path / "killed.npz", tmp_path / "uninterrupted.npz", [0]
    for _ in range(kill_count):
        command = [*base_command, "1000000", "--out", out, *["--resume"] * out.exists()]
        with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
            while not out.exists() or process.stderr.read(1) not in b"%":  # until the bar shows
                assert process.poll() is None
            time.sleep(rng.uniform(0, 0.06))
            process.kill()
        assert lm.load(out).vocabulary.tokens
        steps.append(json.loads(str(tr.load(out)["header"]))["step"])
    assert steps == sorted(steps) and steps[-1] > steps[1]
    base_command[2] = "from tinyrnn import cli; raise SystemExit(cli.main())"
    for arguments in (["--out", out, "--resume"], ["--out", uninterrupted]):
        subprocess.run(
            [*base_command, str(steps[-1] + 7), *arguments], check=True, capture_output=True
        )
    np.testing.assert_equal(tr.load(out), tr.load(uninterrupted))


def try_all_operations(path):
    """Sample, evaluate and resume. Only errors that the CLI prints as one line are allowed."""
    with contextlib.suppress(ValueError, FloatingPointError):
        lm.sample(path, length=3, backend="numpy")
        lm.evaluate(path, TEXT, backend="numpy")
        lm.train(TEXT, path, resume=True, steps=201, backend="numpy", progress=False)
        return True
    return False


def test_corrupt_bytes_raise_or_load_the_same_model(tmp_path):
    rng, original, path = random.Random(0), MODEL.read_bytes(), tmp_path / "m.npz"
    weights, error_count = lm.load(MODEL).state_dict(), 0
    for _ in range(200):
        data, offset = bytearray(original), rng.randrange(len(original))
        data[offset : offset + rng.choice([1, 1, 4, 10**6])] = rng.randbytes(rng.choice([0, 1, 4]))
        path.write_bytes(data)
        try:
            actual = lm.load(path).state_dict()
        except ValueError:
            error_count += 1
        else:
            assert all((actual[name] == weights[name]).numpy().all() for name in weights)
    assert error_count > 100


def test_fuzzed_fields_raise_or_load_in_bounded_memory(tmp_path):
    arrays, path, rng = tr.load(MODEL), tmp_path / "m.npz", random.Random(0)
    header = json.loads(str(arrays["header"]))
    invalid_values = [
        None,
        True,
        -1,
        0,
        10**5,
        10**400,
        float("nan"),
        "",
        "ab",
        [],
        [[1]],
        {"a": 1},
        ["\ud800"],
    ]
    invalid_arrays = [
        np.zeros(()),
        np.zeros((0, 10**6)),
        np.zeros((2, 1, 8)),
        np.array("x"),
        np.array([1e300]),
    ]
    cases = [
        {"header": json.dumps(header | {key: value})} for key in header for value in invalid_values
    ]
    for key in header["settings"]:
        settings = [header["settings"] | {key: value} for value in invalid_values]
        cases += [{"header": json.dumps(header | {"settings": variant})} for variant in settings]
    cases += [{name: array} for name in arrays for array in invalid_arrays]
    cases = [
        {"header": "[" * 10**5},
        *rng.sample(cases, int(os.environ.get("TINYRNN_FUZZ", 120))),
    ]
    tracemalloc.start()
    try:
        succeeded = []
        for case in cases:
            np.savez(path, **arrays | case)
            succeeded.append(try_all_operations(path))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert any(succeeded) and not all(succeeded)


class PicklePayload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


def test_file_cannot_execute_code_or_exhaust_memory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("pickle.npz", header=np.array([PicklePayload()]))
    np.savez_compressed("bomb.npz", header=np.zeros(10**8, np.uint8))
    npy_header = {"descr": "<f4", "fortran_order": False, "shape": (10**9,)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), npy_header)
    with zipfile.ZipFile("claim.npz", "w") as archive:
        archive.writestr("header.npy", header.getvalue())
    for name, message in {
        "pickle": "pickle",
        "bomb": "would decompress",
        "claim": "declares",
    }.items():
        with pytest.raises(ValueError, match=message):
            tr.load(f"{name}.npz")
    assert not os.path.exists("executed")


@pytest.mark.parametrize(
    ("settings", "flag"),
    [
        ({"hidden": 10**6}, "--hidden"),
        ({"layers": 10**9}, "--layers"),
        ({"batch_size": 1000, "seq_length": 1000}, "--batch-size or --seq-length"),
    ],
)
def test_oversized_run_is_refused_before_training(settings, flag, backend, tmp_path, monkeypatch):
    (tmp_path / "limit").write_text("2000000000\n")
    monkeypatch.setattr(memory, "CONTAINER_LIMITS", [tmp_path / "limit"])
    if backend == "cupy" and "batch_size" in settings:
        pytest.skip("a GPU raises its own out-of-memory error")
    with pytest.raises(MemoryError, match=f"there are 2,000: lower.*{flag}"):
        lm.train(text="abcd" * 300_000, backend=backend, progress=False, **settings)


@pytest.mark.parametrize("cell", ["rnn", "gru", "lstm"])
def test_count_of_weights_is_exact(cell):
    settings = lm.Settings(cell, layers=3, hidden=7, embedding=5)
    weights = lm.LanguageModel(lm.Vocabulary("abcd"), settings).state_dict().values()
    assert memory.count_weights(settings, 4) == sum(w.numpy().size for w in weights)


def test_only_the_first_write_to_a_row_copies_the_whole_tensor():
    x = tr.zeros(4000, 256)
    x[3] += 2  # copies the array, which others may hold, to a private buffer
    tracemalloc.start()
    try:
        for t in (0, 1, 0):
            x[t] += 2
        assert tracemalloc.get_traced_memory()[1] < 100_000  # x has 4 MB
    finally:
        tracemalloc.stop()
    assert x[:4, 0].tolist() == [4, 2, 0, 2]
