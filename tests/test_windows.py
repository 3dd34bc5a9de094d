"""Behaviour that differs on Windows: tested for real there, and against a mock elsewhere."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import cli, files, lm
from tinyrnn.lm import training
from tinyrnn.teach import handout

IS_WINDOWS = sys.platform == "win32"
TEXT = "the quick brown fox jumps over the lazy dog\n" * 12
OPTIONS = {"hidden": 8, "layers": 1, "batch_size": 4, "seq_length": 8, "backend": "numpy"}
HOLD_FILE_SCRIPT = "import sys; file = open(sys.argv[1]); print(flush=True); sys.stdin.read()"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Run in `tmp_path`, and restore the signal handlers that `tinyrnn train` installs."""
    monkeypatch.chdir(tmp_path)
    numbers = [getattr(signal, name, signal.SIGTERM) for name in ("SIGTERM", "SIGHUP", "SIGBREAK")]
    handlers = {number: signal.getsignal(number) for number in numbers}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def open_in_another_process(monkeypatch):
    """A function that opens a file in a child process, and returns a function that closes it.

    On Windows, an open file cannot be replaced. The mock raises the same exception.
    """
    owner_processes, replace = {}, os.replace

    def replace_unless_open(source, destination):
        owner_process = owner_processes.get(os.path.realpath(destination))
        if owner_process is not None and owner_process.poll() is None:
            raise PermissionError(errno.EACCES, "Access is denied", source, None, destination)
        replace(source, destination)

    def open_file(path):
        command = [sys.executable, "-S", "-c", HOLD_FILE_SCRIPT, path]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        owner_processes[os.path.realpath(path)] = owner_process = stack.enter_context(
            subprocess.Popen(command, **pipes)
        )
        assert owner_process.stdout.readline()
        return owner_process.communicate

    if not IS_WINDOWS:
        monkeypatch.setattr(os, "replace", replace_unless_open)
    with contextlib.ExitStack() as stack:
        yield open_file


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(files, "REPLACE_TIMEOUT", 0.05, raising=False)


def train_model(out="model.npz", **options):
    return lm.train(out=out, **{"text": TEXT, "progress": False} | OPTIONS | options)


def read_step(path):
    return json.loads(str(tr.load(path)["header"]))["step"]


def call_before_step(monkeypatch, step, callback):
    learn = training.learn

    def learn_with_callback(run, inputs, targets):
        if run.step == step:
            callback()
        return learn(run, inputs, targets)

    monkeypatch.setattr(training, "learn", learn_with_callback)


def list_recovery_files():
    return list(Path().glob("model.npz.*"))


def test_save_retries_until_the_file_is_closed(open_in_another_process):
    tr.save({"old": [1]}, "weights.npz")
    timer = threading.Timer(0.1, open_in_another_process("weights.npz"))
    timer.start()
    try:
        tr.save({"new": [2]}, "weights.npz")
    finally:
        timer.join()
    assert list(tr.load("weights.npz")) == ["new"] and os.listdir() == ["weights.npz"]


def test_training_continues_after_failed_periodic_saves(
    open_in_another_process, short_timeout, monkeypatch, capsys
):
    train_model("uninterrupted.npz", steps=6)
    train_model(steps=1)
    close_file = open_in_another_process("model.npz")

    def check_checkpoints_and_close_file():
        assert read_step("model.npz") == 1
        assert [read_step(path) for path in list_recovery_files()] == [4]
        close_file()

    monkeypatch.setattr(training, "SAVE_INTERVAL", -1)
    call_before_step(monkeypatch, 5, check_checkpoints_and_close_file)
    train_model(steps=6, resume=True)
    assert capsys.readouterr().err.count("failed, and training continues") == 3
    assert sorted(os.listdir()) == ["model.npz", "uninterrupted.npz"]
    actual, expected = tr.load("model.npz"), tr.load("uninterrupted.npz")
    np.testing.assert_array_equal(actual["latest.output.weight"], expected["latest.output.weight"])


def test_failed_final_save_keeps_and_names_the_checkpoint(open_in_another_process, short_timeout):
    train_model(steps=1)
    open_in_another_process("model.npz")
    with pytest.raises(OSError, match="another process may have it open") as excinfo:
        train_model(steps=3, resume=True)
    (recovery_path,) = list_recovery_files()
    assert recovery_path.name in str(excinfo.value) and recovery_path.suffix == ".npz"
    assert (read_step("model.npz"), read_step(recovery_path)) == (1, 3)


def test_second_run_with_the_same_output_is_refused(monkeypatch):
    def start_second_run():
        with pytest.raises(OSError, match=r"another training run is writing model\.npz"):
            train_model(steps=1)

    call_before_step(monkeypatch, 2, start_second_run)
    train_model(steps=3)
    assert read_step("model.npz") == 3 and os.listdir() == ["model.npz"]


@pytest.fixture
def unwritable_directory(monkeypatch):
    """A directory in which creating a file fails although `os.access` reports it as writable.

    That is the effect of a Windows ACL. It is mocked where the ACL has no effect, as under Wine.
    """
    directory = Path("unwritable").absolute()
    directory.mkdir()
    if IS_WINDOWS:
        subprocess.run(["icacls", directory, "/deny", "*S-1-1-0:(WD,AD)"], capture_output=True)
    with contextlib.suppress(PermissionError):
        (directory / "probe").touch()
    is_mocked, attempts, open_descriptor = (directory / "probe").exists(), [], os.open

    def open_unless_denied(path, *args, **kwargs):
        if Path(path).absolute().is_relative_to(directory):
            attempts.append(path)
            assert len(attempts) == 1, "file creation was retried after a PermissionError"
            if is_mocked:
                raise PermissionError(errno.EACCES, "Permission denied", path)
        return open_descriptor(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", open_unless_denied)
        yield directory
    if IS_WINDOWS:
        subprocess.run(["icacls", directory, "/remove:d", "*S-1-1-0"], capture_output=True)


@pytest.mark.parametrize(
    "command",
    [
        "train text.txt --out unwritable/m.npz",
        "inspect m.npz text.txt --out unwritable/r.html",
        "grade assignment submissions --out unwritable/scores.csv",
    ],
)
def test_unwritable_directory_is_an_immediate_error(command, unwritable_directory, capsys):
    assert cli.main(command.split()) == 1
    assert "cannot be written (" in capsys.readouterr().err


def test_assign_to_an_unwritable_directory_is_an_error(unwritable_directory, monkeypatch):
    monkeypatch.setattr(handout, "validate_assignment", lambda assignment: 1)  # slow and unrelated
    assignment = Path("assignment").resolve()
    assignment.mkdir()
    (assignment / "README.md").touch()
    monkeypatch.setattr(handout, "Assignment", lambda path: SimpleNamespace(directory=path))
    with pytest.raises(PermissionError, match="cannot be written"):
        handout.assign(assignment, unwritable_directory)


def write_source_files(names):
    """Write the files, and return the text that they form in the given order."""
    for name in reversed(names):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"int main() {{}} // {names.index(name)}\n", "utf-8")
    return "".join(Path(name).read_text("utf-8") for name in names)


@pytest.mark.parametrize("argument", ["src[1]/*/*.c", "src[1]/*/?.c", "src[1]/*", "src[1]"])
def test_wildcards_and_directories_have_one_order_on_every_platform(argument):
    names = ["Z/z.c", "a/B.c", "a/_.c", "a/a.c", "a0/a.c", "f/a.c", "e\u0301/a.c"]
    text = write_source_files([f"src[1]/{name}" for name in names])
    train_model("expected.npz", text=text, steps=1)
    train_model("actual.npz", files=argument, text=None, steps=1)
    np.testing.assert_equal(tr.load("actual.npz"), tr.load("expected.npz"))


def test_each_command_expands_wildcards(capsys):
    text = write_source_files(["src/a.c", "src/b.c"])
    Path("src/notes.txt").write_text("excluded")
    pattern = os.path.join("src", "*.c")
    for command in [
        f"train {pattern} --out m.npz --hidden 4 --steps 1",
        f"inspect m.npz {pattern}",
        f"eval m.npz {pattern} --json",
    ]:
        assert cli.main([*command.split(), "--backend", "numpy"]) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["tokens"] == len(text) - 1
    assert cli.main(["eval", "m.npz", "src/*.h", "--backend", "numpy"]) == 1
    assert "src/*.h: no file matches" in capsys.readouterr().err
    assert cli.main(["train", pattern, "--out", "src/a.c", "--overwrite"]) == 1
    assert "is the input file" in capsys.readouterr().err


EINVAL_PIPE_SCRIPT = """
import errno, io, sys

class WindowsPipe(io.FileIO):
    def write(self, data):
        try:
            return super().write(data)
        except BrokenPipeError:
            raise OSError(errno.EINVAL, "Invalid argument") from None

if sys.platform != "win32":
    sys.stdout = io.TextIOWrapper(io.BufferedWriter(WindowsPipe(1, "w", closefd=False)))
from tinyrnn.cli import main
sys.exit(main())
"""


def test_closed_pipe_exits_without_an_error():
    train_model(steps=1)
    arguments = ["sample", "model.npz", "--length", "1000000000", "--backend", "numpy"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", EINVAL_PIPE_SCRIPT, *arguments]
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.read(1)
        process.stdout.close()
        messages = process.stderr.read().decode().splitlines()
    assert process.returncode == 0 and messages == [f"backend: numpy (NumPy {np.__version__})"]
