import dataclasses
import inspect
import json
import os
import re
import shlex
import signal
import struct
import subprocess
import sys
import unicodedata
from pathlib import Path

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import cli, lm
from tinyrnn.backend import BackendUnavailable, get_backend
from tinyrnn.lm.interrupts import list_termination_signals

TEXT = "le café est prêt\nà côté du thé\n" * 20
SMALL_MODEL_OPTIONS = "--hidden 8 --embedding 4 --batch-size 4 --seq-length 8 --backend numpy"
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and pipes")


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Run a command beside text.txt and model.npz. Returns (exit status, stdout, stderr)."""

    def run_command(line):
        try:
            code = cli.main(shlex.split(line))
        except SystemExit as exit_error:
            code = exit_error.code
        return code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    handlers = {number: signal.getsignal(number) for number in list_termination_signals()}
    Path("text.txt").write_bytes(TEXT.encode())
    assert run_command(f"train text.txt --out model.npz --steps 3 {SMALL_MODEL_OPTIONS}")[0] == 0
    yield run_command
    for number, handler in handlers.items():
        signal.signal(number, handler)


def reset_signals():
    """A child process inherits ignored signals, as when the tests run under `nohup`."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


def start_process(line, **environment):
    return subprocess.Popen(
        [sys.executable, "-m", "tinyrnn", *shlex.split(line)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | environment,
        preexec_fn=reset_signals if os.name == "posix" else None,
    )


def serialize_arrays(path):
    return {name: array.tobytes() for name, array in tr.load(path).items()}


def assert_refused(result, cause):
    code, out, err = result
    assert code != 0 and out == ""
    assert err.count("\n") == 1 and re.search(cause, err), err


def test_train_sample_and_eval(run_command, backend):
    code, out, err = run_command(
        f"train text.txt --out new.npz --epochs 1 {SMALL_MODEL_OPTIONS} --backend {backend}"
    )
    assert (code, out) == (0, "")
    assert all(word in err for word in (f"backend: {backend}", "chars/s", "validation loss"))

    code, out, err = run_command(
        f"sample new.npz --prime café --length 30 --seed 1 --backend {backend}"
    )
    assert code == 0 and f"backend: {backend}" in err
    assert out == lm.sample("new.npz", "café", 30, seed=1, backend=backend) + "\n"
    assert out.startswith("café") and len(out) == 35

    code, out, err = run_command(f"eval new.npz text.txt --json --backend {backend}")
    result = json.loads(out)
    assert code == 0 and list(result) == ["loss", "bits", "perplexity", "tokens", "unknown"]
    assert (result["tokens"], result["unknown"]) == (len(TEXT) - 1, 0)
    assert (
        f"loss {result['loss']:.4f}" in run_command(f"eval new.npz text.txt --backend {backend}")[1]
    )


def test_default_backend_is_auto_and_is_named(run_command):
    assert f"backend: {get_backend('auto').name}" in run_command("sample model.npz --length 1")[2]


def test_each_flag_is_passed_to_its_function(run_command, monkeypatch):
    threads = []
    monkeypatch.setattr(tr, "set_num_threads", threads.append)
    expected = lm.Settings("gru", 1, 5, 3, 0.25, 2, 6, 0.01, 4, 2, 0.2, 7, 0.1, "cosine", 3, True)
    expected = dataclasses.replace(expected, embedding=5, tie_weights=True, forget_bias=1.0)
    expected = dataclasses.replace(expected, tokens="word", max_words=6)
    flags = " ".join(
        f"--{k.replace('_', '-')} {v}" for k, v in dataclasses.asdict(expected).items()
    )
    flags = re.sub(r" True| --\S+ False", "", flags)
    run_command(
        f"train text.txt text.txt --out model.npz --overwrite {flags} --threads 1 --backend numpy"
    )
    model = lm.load("model.npz", "numpy")
    assert model.settings == expected and threads == [1]
    for flags, options in [
        ("--top-k 5 --top-p 0.6 --temperature 2", {"top_k": 5, "top_p": 0.6, "temperature": 2}),
        ("--beam 3", {"beam": 3}),
    ]:
        out = run_command(f"sample model.npz --length 20 --seed 1 --backend numpy {flags}")[1]
        assert out == lm.sample(model, length=20, seed=1, **options) + "\n"


def test_help_states_the_real_defaults(run_command):
    defaults = {name: p.default for name, p in inspect.signature(lm.stream).parameters.items()}
    for command, values, names in [
        (
            "train",
            vars(lm.Settings()),
            [k for k, v in vars(lm.Settings()).items() if type(v) in (str, int, float)],
        ),
        ("sample", defaults, ["length", "temperature"]),
    ]:
        text = " ".join(run_command(f"{command} --help")[1].split())
        for name in names:
            documented_match = re.search(
                rf" --{name.replace('_', '-')} [A-Z]+ [^(]*\(default: (.*?)\)", text
            )
            assert documented_match[1] == str(values[name])
    assert "backends" in run_command("")[1]


def test_default_text_is_the_python_documentation(run_command):
    assert (
        run_command(f"train --out new.npz --steps 1 --val-fraction 0.001 {SMALL_MODEL_OPTIONS}")[0]
        == 0
    )
    assert set("def(): \n") < set(lm.load("new.npz", "numpy").vocabulary.tokens)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r"),
        unicodedata.normalize("NFD", TEXT),
    ],
    ids=["windows", "old mac", "decomposed"],
)
def test_newline_style_and_unicode_form_do_not_change_the_model(run_command, saved):
    Path("other.txt").write_bytes(saved.encode())
    run_command(f"train other.txt --out new.npz --steps 3 {SMALL_MODEL_OPTIONS}")
    assert serialize_arrays("new.npz") == serialize_arrays("model.npz")


def test_decomposed_prime_is_composed(run_command):
    assert (
        run_command("sample model.npz --prime cafe\u0301 --length 0 --backend numpy")[1] == "café\n"
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_needs_its_flag(run_command, encoding):
    Path("other.txt").write_bytes(TEXT.encode(encoding))
    train, score = (
        f"train other.txt --out new.npz --steps 3 {SMALL_MODEL_OPTIONS}",
        "eval model.npz other.txt",
    )
    assert_refused(run_command(train), "other.txt.*--encoding")
    assert_refused(run_command(score), "other.txt.*--encoding")
    run_command(f"{train} --encoding {encoding}")
    assert serialize_arrays("new.npz") == serialize_arrays("model.npz")
    assert (
        run_command(f"{score} --encoding {encoding}")[1]
        == run_command("eval model.npz text.txt")[1]
    )


@pytest.mark.parametrize("encoding", ["utf-8", "UTF8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_byte_order_mark_is_dropped_in_any_encoding(run_command, encoding):
    Path("directory").mkdir()
    Path("directory/other.txt").write_bytes(f"\ufeff{TEXT}".encode(encoding))
    for path in ("directory", "directory/other.txt"):
        run_command(
            f"train {path} --out new.npz --overwrite --steps 3 {SMALL_MODEL_OPTIONS} "
            f"--encoding {encoding}"
        )
        assert serialize_arrays("new.npz") == serialize_arrays("model.npz")


def test_vocabulary_in_any_script_round_trips(run_command, backend):
    text = '한글 עברית 😀\0\x85\u2028\\"\n' * 9
    Path("other.txt").write_bytes(text.encode())
    run_command(
        f"train other.txt --out new.npz --steps 2 {SMALL_MODEL_OPTIONS} --backend {backend}"
    )
    assert set(run_command(f"sample new.npz --length 400 --seed 0 --backend {backend}")[1]) == set(
        text
    )


def test_output_is_utf_8_in_any_locale(run_command):
    Path("other.txt").write_bytes("안녕하세요".encode())
    run_command(f"train other.txt --out new.npz --steps 1 {SMALL_MODEL_OPTIONS}")
    line = "sample new.npz --length 20 --backend numpy"
    with start_process(line, LC_ALL="C", PYTHONUTF8="0", PYTHONCOERCECLOCALE="0") as process:
        text = process.communicate()[0].decode().strip()
    assert len(text) == 20 and set(text) <= set("안녕하세요")


@pytest.mark.parametrize("text", ["hi", "aaa", "hello", TEXT[:51], TEXT])
def test_short_text_reduces_the_batch_and_logs_it(run_command, text, backend):
    Path("other.txt").write_bytes(text.encode())
    code, _, err = run_command(
        f"train other.txt --out new.npz --hidden 8 --steps 2 --backend {backend}"
    )
    assert code == 0 and "smaller batch and window" in err
    assert len(lm.sample("new.npz", length=5, backend=backend)) == 5


def test_fine_tuning_on_lines_from_a_directory(run_command):
    Path("directory").mkdir()
    Path("directory/names.txt").write_text("zed\n\nzoe \n")
    line = "train directory --out new.npz --init-from model.npz --lines --steps 40 --lr 0.1"
    code, _, err = run_command(f"{line} --backend numpy")
    assert code == 0 and "read 1 file" in err and "new characters (2): 'o' (U+006F), 'z'" in err
    assert sorted(run_command("sample new.npz --beam 2 --backend numpy")[1].split()) == [
        "zed",
        "zoe",
    ]
    assert (
        json.loads(run_command("eval new.npz directory directory --json --backend numpy")[1])[
            "tokens"
        ]
        == 16
    )


def test_eval_reports_unknown_tokens(run_command):
    Path("other.txt").write_bytes("le ж café жю".encode())
    code, out, err = run_command("eval model.npz other.txt --json --backend numpy")
    assert code == 0 and json.loads(out)["unknown"] == 3 and "'ж' (U+0436), 'ю'" in err


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train empty.txt --out new.npz", "empty.txt is empty"),
        ("train one.txt --out new.npz", "at least 2 characters"),
        ("train directory --out new.npz", "directory contains no text"),
        ("train blank.txt --out new.npz --lines", "every line.*blank"),
        ("train blank.txt --out new.npz --tokens word", "at least 2 words"),
        ("train long.txt --out new.npz --lines", "up to 2,000.*omit --lines"),
        ("train text.txt --out new.npz --lines --seq-length 5", "no --seq-length"),
        ("train text.txt --out new.npz --tokens syllable", "char, byte, word"),
        ("train text.txt --out new.npz --max-words 5", "--tokens word"),
        ("train text.txt --out new.npz --schedule linear", "constant, cosine"),
        ("train text.txt --out new.npz --weight-decay -1", "--weight-decay"),
        ("train text.txt --out new.npz --patience 1 --val-fraction 0", "--val-fraction"),
        ("train text.txt --out new.npz --locked-dropout", "--dropout"),
        ("train text.txt --out new.npz --tie-weights --embedding 3", "omit --embedding"),
        ("train text.txt --out new.npz --cell rnn --forget-bias 1", "--forget-bias"),
        ("train text.txt --out new.npz --init-from missing.npz", "missing.npz: No such file"),
        ("train text.txt --out new.npz --init-from model.npz --tokens word", "has --tokens char"),
        ("train missing.txt --out new.npz", "missing.txt: No such file"),
        ("train text.txt", "required: --out"),
        ("train text.txt --out model.npz", "exists.*--resume.*--overwrite"),
        ("train text.txt --out text.txt --overwrite", "is the input file"),
        ("train text.txt --out directory --overwrite", "must name a regular file"),
        ("train text.txt --out missing/new.npz", "new.npz: cannot be written"),
        ("train text.txt --out new.npz --resume", "no model at new.npz"),
        ("train text.txt --out truncated.npz --resume", "truncated"),
        ("train text.txt --out new.npz --encoding klingon", "klingon is not a text encoding"),
        ("train text.txt --out new.npz --cell transformer", "lstm, gru, rnn"),
        ("train text.txt --out new.npz --hidden 0", "--hidden"),
        ("train text.txt --out new.npz --hidden many", "--hidden"),
        ("train text.txt --out new.npz --embedding 1000000000000000", "out of memory.*--embedding"),
        ("train text.txt --out new.npz --steps 0", "--steps"),
        ("train text.txt --out new.npz --dropout 1", "--dropout"),
        ("train text.txt --out new.npz --lr nan", "--lr"),
        ("train text.txt --out new.npz --val-fraction 1", "--val-fraction"),
        ("train text.txt --out new.npz --threads 0", "threads"),
        ("train text.txt --out new.npz --backend cuda", "(?i)cupy"),
        ("sample model.npz --prime ж --backend numpy", "vocabulary lacks 'ж'"),
        ("sample model.npz --temperature -1", "--temperature"),
        ("sample model.npz --prime le --beam 20000000 --length 1", "--beam 20000000 needs .* MB"),
        ("sample model.npz --colour", "--colour"),
        ("sample missing.npz", "missing.npz: No such file"),
        ("sample truncated.npz", "truncated.npz.*truncated"),
        ("sample arrays.npz", "arrays.npz.*not a model"),
        ("eval text.txt model.npz", "text.txt is not a model"),
        ("eval model.npz empty.txt --backend numpy", "empty.txt is empty"),
        ("unknown-command", "invalid choice"),
    ],
)
def test_invalid_input_is_a_one_line_error_and_changes_no_file(run_command, line, cause):
    Path("empty.txt").touch()
    Path("one.txt").write_text("a")
    Path("blank.txt").write_text(" \n")
    Path("long.txt").write_text("a" * 3000)
    Path("directory").mkdir()
    Path("truncated.npz").write_bytes(Path("model.npz").read_bytes()[:-100])
    np.savez("arrays.npz", a=np.ones(3))
    original_files = {path: path.read_bytes() for path in Path().glob("*.*")}
    assert_refused(run_command(line), cause)
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == original_files


def test_divergence_is_the_last_line(run_command):
    code, _, err = run_command(f"train text.txt --out new.npz --lr 1e30 {SMALL_MODEL_OPTIONS}")
    assert code == 1 and re.match("tinyrnn: training diverged.*--lr", err.splitlines()[-1])
    assert not Path("new.npz").exists()


def test_backends_reports_availability(run_command, monkeypatch):
    def fail_self_test():
        raise BackendUnavailable("incorrect\nsum")

    code, out, _ = run_command("backends")
    assert code == 0 and re.search("^numpy +works: NumPy", out, re.M)
    assert "\nnumba" in out and "cupy" in out and f"auto chooses {get_backend('auto').name}" in out
    monkeypatch.setattr(get_backend("numpy"), "self_test", fail_self_test, raising=False)
    assert re.search("^numpy +unavailable: incorrect sum$", run_command("backends")[1], re.M)


@posix_only
def test_closed_pipe_ends_quietly(run_command):
    with start_process("sample model.npz --length 1000000000 --backend numpy") as process:
        process.stdout.read(1)
        process.stdout.close()
        assert process.stderr.read().decode() == f"backend: numpy (NumPy {np.__version__})\n"
    assert process.returncode == 0


@posix_only
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_interrupted_run_can_be_resumed(run_command, name):
    line = f"train text.txt --layers 1 --dropout 0.2 {SMALL_MODEL_OPTIONS}"
    with start_process(f"{line} --out new.npz --steps 1000000000") as process:
        validations = (text for text in process.stderr if b"validation loss" in text)
        next(validations), next(validations)  # by the second, the first has been saved
        process.send_signal(getattr(signal, name))
        err = process.stderr.read().decode()
    if name != "SIGKILL":
        assert process.returncode == 128 + getattr(signal, name)
        assert err.endswith("add --resume to continue\n")
    steps = json.loads(str(tr.load("new.npz")["header"]))["step"] + 5
    run_command(f"{line} --out new.npz --steps {steps} --resume")
    run_command(f"{line} --out uninterrupted.npz --steps {steps}")
    assert serialize_arrays("new.npz") == serialize_arrays("uninterrupted.npz")


@posix_only
def test_closing_the_terminal_saves_the_run(run_command):
    """After a hangup, each write to the terminal raises EIO."""
    terminal, child_terminal = os.openpty()
    script = (
        "import fcntl, sys, termios; fcntl.ioctl(2, termios.TIOCSCTTY, 0);"
        "from tinyrnn import cli, lm; lm.training.compute_validation_interval = lambda _: 10**9;"
        "sys.exit(cli.main())"
    )
    arguments = f"train text.txt --out new.npz --steps 1000000000 {SMALL_MODEL_OPTIONS}".split()
    command = [sys.executable, "-c", script, *arguments]
    options = {"start_new_session": True, "preexec_fn": reset_signals}
    fcntl, termios = map(pytest.importorskip, ["fcntl", "termios"])
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    with subprocess.Popen(command, stderr=child_terminal, **options) as process:
        os.close(child_terminal)
        with open(terminal, "rb", buffering=0) as output:
            while output.read(1) not in b"%":  # until the progress bar appears
                pass
    assert process.returncode == 128 + signal.SIGHUP
    assert json.loads(str(tr.load("new.npz")["header"]))["step"] > 0


@posix_only
def test_closed_stderr_does_not_abort_training(run_command):
    with start_process(f"train text.txt --out new.npz --steps 3 {SMALL_MODEL_OPTIONS}") as process:
        process.stderr.close()
    assert process.returncode == 0 and serialize_arrays("new.npz") == serialize_arrays("model.npz")


def test_second_process_with_the_same_output_is_refused(run_command):
    line = f"train text.txt --out new.npz --overwrite {SMALL_MODEL_OPTIONS}"
    with start_process(f"{line} --steps 1000000000") as process:
        try:
            assert process.stderr.readline().startswith(b"backend")
            assert_refused(
                run_command(f"{line} --steps 1"), "another training run is writing new.npz"
            )
        finally:
            process.kill()
    assert run_command(f"{line} --steps 1")[0] == 0  # the killed process left a stale lock file
    assert not list(Path().glob(".*"))


def test_grade_replaces_only_its_own_table_without_overwrite(run_command, monkeypatch):
    check = {"name": "check", "score": 1, "max_score": 1, "status": "passed", "output": ""}
    results = {"score": 1, "tests": [check]}
    monkeypatch.setattr("tinyrnn.teach.grading.grade", lambda *args, **kwargs: results)
    table, gradebook = Path("grades.csv"), "\ufeffstudent,score,max_score\nAda,2,2\n".encode()
    table.write_bytes(gradebook)
    line = "grade assignment text.txt --out grades.csv"
    assert_refused(run_command(line), "grades.csv exists.*--overwrite")
    assert table.read_bytes() == gradebook
    assert run_command(f"{line} --overwrite")[0] == 0 and b'"text.txt",1' in table.read_bytes()
    assert run_command(line)[0] == 0


def test_each_command_loads_only_what_it_needs():
    script = (
        "import sys, tinyrnn.cli; tinyrnn.cli.make_parser(); print('tinyrnn.lm' in sys.modules);"
        "import tinyrnn.lm; print('tqdm' in sys.modules, 'numba' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False"] * 3
