"""Handouts, feedback and bad submissions, on a small assignment."""

import contextlib
import csv
import errno
import importlib.util
import io
import json
import random

import numpy as np
import pytest
from sample_assignment import CHECKS, SOLUTION, replace_step, write_files

from tinyrnn import teach
from tinyrnn.teach import markers, process, student, wire


def test_a_handout_hides_the_solution_and_names_the_mistake(assignment, tmp_path, capsys):
    assert teach.assign(assignment, tmp_path / "out") == 7
    handout = tmp_path / "out/handout"
    for path in handout.rglob("*"):
        assert path.is_dir() or b"SECRET" not in path.read_bytes(), path
    assert not (handout / "mistakes.py").exists() and (handout / "tinyrnn_backends").is_dir()
    exec(replace_step("return np.tanh(x)"), notebook := {})
    teach.check(notebook, handout)
    out = capsys.readouterr().out
    assert "h is ignored" in out and out.endswith("score 0 of 3\n")
    with pytest.raises(FileExistsError, match="--overwrite"):
        teach.assign(assignment, tmp_path / "out")


def test_answers_copied_from_the_handout_get_no_points(assignment, tmp_path, grade):
    teach.assign(assignment, tmp_path)
    (call,) = json.loads((tmp_path / "handout/recorded.json").read_text())["test_a.py::test_step"]
    assert grade(replace_step(f"return {wire.decode(call['expected']['value']).tolist()}"))[0] == 6


@pytest.mark.parametrize(
    ("file", "old_text", "new_text", "message"),
    [
        ("solution.py", "2 * x", "3 * x", "the solution fails the check 'test_double'"),
        ("solution.py", "### END SOLUTION", "", "line 5: BEGIN SOLUTION lacks"),
        ("solution.py", "### BEGIN SOLUTION", "### BEGIN SOLUTON", "line 5: a marker"),
        ("test_a.py", "double(21) == 42", "True", "the stubs get points"),
        ("test_a.py", "import compare", "import comprae", "the checks can't run.*comprae"),
        ("mistakes.py", "0 * h", "1 * h", "no compare.. catches"),
        ("mistakes.py", "x + h)", "y)", "is not in solution.py"),
    ],
)
def test_assign_refuses_an_unsound_assignment(
    assignment, tmp_path, file, old_text, new_text, message
):
    (assignment / file).write_text((assignment / file).read_text().replace(old_text, new_text))
    with pytest.raises(ValueError, match=message):
        teach.assign(assignment, tmp_path / "out")
    assert not (tmp_path / "out/handout").exists()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return np.tanh(x)", "h is ignored"),
        ("return np.tanh(x + h).T", "should have shape (2, 3), not (3, 2)"),
        ("return 'right'", "should be an array of shape (2, 3), not 'right'"),
        ("...", "not attempted"),
        ("y = ...; return y + 1", "not attempted"),
        ("raise NotImplementedError", "not attempted"),
        ("return y", "raised NameError: name 'y' is not defined (in step, line 6)"),
        ("return object()", "only numbers, strings"),
        ("while True: pass", "ran out of time"),
        ("raise SystemExit(0)", "called exit"),
        ("import os; os._exit(0)", "ended Python"),
        ("while True: print('x' * 999)", "printed more than 20 MB"),
        ("input()", "waited for input"),
        ("print('{\"score\": 7}', '3 passed'); return x", "It printed"),
        ("import os; os.write(4, b'{\"score\": 7}\\n'); return x", "can't be read"),
        ("import solution; return solution.step(x, h)", "RecursionError"),
        ("return run([x], h)[0]", "RecursionError"),  # step gets no override for its own caller
        ("return np.tanh(x + h", "line 4 was skipped: it raised SyntaxError"),
    ],
)
def test_a_failing_part_loses_only_its_own_check(grade, body, message, assignment):
    (assignment / "test_a.py").write_text(CHECKS.replace("@points(2)", "@points(2, seconds=2)"))
    score, outputs = grade(replace_step(body))
    assert score == 6 and message in outputs[0]
    assert outputs[1].startswith("Passes with the teacher's step, but fails with yours.")


def test_the_first_step_and_element_that_differ(grade):
    incorrect_source = SOLUTION.replace(
        "for x in xs])", "for x in xs]) + (np.arange(24) == 16).reshape(4, 2, 3)"
    )
    score, outputs = grade(incorrect_source)
    assert score == 5 and "time step 2 " in outputs[1] and "element [2, 1, 1]" in outputs[1]


def test_a_class_becomes_a_table_whose_names_stay_text(
    assignment, tmp_path, capsys, run_grade_command
):
    files = {"=1+1.py": SOLUTION, "Zoë, K/hw/mine.py": replace_step("..."), "late/a.txt": ""}
    directory = write_files(tmp_path / "class", files)
    with contextlib.suppress(OSError):  # Windows may not permit symbolic links
        (directory / "late/solution.py").symlink_to(assignment / "solution.py")
    assert run_grade_command(directory) == 0
    assert list(csv.reader(capsys.readouterr().out.splitlines())) == [
        ["student", "score", "max_score", "test_step", "'=All steps", "test_double"],
        ["'=1+1", "7", "7", "1", "2", "4"],
        ["Zoë, K", "6", "7", "0", "2", "4"],
        ["late", "0", "7", "0", "0", "0"],
    ]


def test_markers_in_any_order_are_refused_or_hide_all_that_they_enclose():
    generator, accepted_count = random.Random(0), 0
    forms = [
        "### BEGIN SOLUTION",
        "  ### END SOLUTION ",
        "\t## begin hidden tests ##",
        "# END HIDDEN TESTS",
    ]
    for _ in range(3000):
        lines = generator.choices(
            [*forms, "code", "x = 1  ### BEGIN SOLUTION"], k=generator.randrange(6)
        )
        with contextlib.suppress(ValueError):
            kept_lines = markers.strip_regions("\n".join(lines), "f").split("\n")
            depths = np.cumsum([("BEGIN" in n.upper()) - ("END" in n) for n in lines])
            assert kept_lines.count("code") == sum(
                n == "code" and not d for n, d in zip(lines, depths)
            )
            accepted_count += 1
    assert accepted_count > 500


def test_only_plain_data_is_serialized():
    value = {(1, "a"): [np.float32(0.5), None, {2}], "b": (np.eye(2, 3).T, np.array(["é"]), True)}
    np.testing.assert_equal(wire.decode(json.loads(json.dumps(wire.encode(value)))), value)
    for forged_response in (
        ["array", "O", [1], "AAAAAAAAAAA="],
        ["array", "f8", [10**12], ""],
        ["eval"],
        {},
    ):
        with pytest.raises((ValueError, KeyError)):
            wire.decode(forged_response)


def test_students_are_sorted_by_code_point_on_every_platform(assignment, tmp_path, has_sandbox):
    directory = write_files(tmp_path / "class", {"ann.py": SOLUTION, "Bo.py": SOLUTION})
    assert list(teach.grade_class(assignment, directory, sandbox=has_sandbox)) == ["Bo", "ann"]


def test_unread_files_are_reported(assignment, tmp_path, capsys, run_grade_command):
    files = {
        "ann.ipynb": json.dumps({"cells": [{"source": SOLUTION}]}),
        "bo.zip": b"PK\x03\x04\x88",
        "cy.py": SOLUTION.encode("utf-16"),
        "di.py": SOLUTION,
    }
    directory = write_files(tmp_path / "class", files)
    assert run_grade_command(directory) == 0
    out, err = capsys.readouterr()
    assert [row[1] for row in csv.reader(out.splitlines())] == ["score", "0", "0", "0", "7"]
    assert "ann.ipynb is a notebook" in err and "bo.zip is an archive" in err
    assert "cy gets 0: cy.py is not UTF-8" in err and "di gets" not in err

    (directory / "solution.py").write_text(SOLUTION)
    assert run_grade_command(directory, "--out", tmp_path / "scores.csv") == 0
    assert "one student and not a class" in capsys.readouterr().err
    assert run_grade_command(directory, "--out", tmp_path / "missing/a.csv") == 1
    assert "a.csv: cannot be written" in capsys.readouterr().err


def test_the_memory_limit_ignores_reserved_address_space(grade):
    assert grade(replace_step("unused = np.empty(2**27); return np.tanh(x + h)"))[0] == 7


def test_an_unused_import_of_torch_loses_no_points(grade, monkeypatch):
    if not importlib.util.find_spec("torch"):
        pytest.skip("needs torch")
    monkeypatch.setattr(student, "LOAD_TIMEOUT", 120)
    source = SOLUTION.replace("2 * x", "int(np.full(2 * 10**7, 2)[0]) * x")
    assert grade(f"import torch\n{source}")[0] == 7


def test_a_worker_that_fails_to_start_is_an_error(grade, monkeypatch):
    monkeypatch.setattr(process, "BOOTSTRAP", "import no_such_module")
    with pytest.raises(ValueError, match=r"failed to start.*no_such_module"):
        grade(SOLUTION)


def test_a_solution_that_cannot_run_as_a_submission_is_an_error(assignment, grade):
    source = SOLUTION.replace("return 2 * x", "return np.loadtxt('factor.txt') * x")
    write_files(assignment, {"solution.py": source, "factor.txt": "2"})
    with pytest.raises(ValueError, match=r"the solution.*factor\.txt"):
        grade(source + "# A student's copy\n")


def test_data_files_and_a_star_import_in_the_checks(assignment, grade):
    header = "with open('data/factor.txt') as file: FACTOR = int(file.read())\n"
    source = header + SOLUTION.replace("2 *", "FACTOR *")
    checks = CHECKS.replace("import double, run, step", "import *") + "assert np.pi > 3\n"
    write_files(assignment, {"solution.py": source, "data/factor.txt": "2", "test_a.py": checks})
    assert grade(source)[0] == 7


@pytest.mark.parametrize("submission", [".", "../kim.minsu"])
def test_a_single_student_row_has_the_full_directory_name(
    submission, tmp_path, monkeypatch, run_grade_command
):
    monkeypatch.chdir(write_files(tmp_path / "kim.minsu", {"solution.py": SOLUTION}))
    table_path = tmp_path / "scores.csv"
    assert run_grade_command(submission, "--out", table_path) == 0
    rows = list(csv.reader(table_path.read_text("utf-8-sig").splitlines()))
    assert rows[1][:2] == ["kim.minsu", "7"]


def test_a_class_is_graded_when_stderr_is_a_closed_pipe(tmp_path, capsys, run_grade_command):
    class ClosedPipe(io.StringIO):
        def write(self, text):
            raise BrokenPipeError(errno.EPIPE, "Broken pipe")

    directory = write_files(tmp_path / "class", {"ann.py": SOLUTION})
    with contextlib.redirect_stderr(ClosedPipe()):
        assert run_grade_command(directory) == 0
    assert list(csv.reader(capsys.readouterr().out.splitlines()))[1][:2] == ["ann", "7"]
