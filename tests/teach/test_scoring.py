"""Tolerances, retries, hidden tests and assignment validation, on small assignments."""

import json
import os
import subprocess
import sys
import textwrap

import pytest

from tinyrnn import teach

CHECKS_HEADER = """\
import numpy as np
import pytest
import solution

from tinyrnn.teach import compare, generator, points

"""
COMPARE_F = """
def test_f():
    compare(solution.f, generator().normal(size=(4, 3)))
"""


def make_source(**bodies):
    """Return a solution with one part, a function of `x`, for each body."""
    parts = (
        f"def {name}(x):\n    ### BEGIN SOLUTION\n    {body}\n    ### END SOLUTION\n"
        for name, body in bodies.items()
    )
    return "\n".join(["import numpy as np\n", *parts])


@pytest.fixture
def directory(tmp_path):
    return tmp_path / "course" / "assignment"


@pytest.fixture
def write_assignment(directory):
    def write(source, checks=COMPARE_F, files=None):
        texts = {"solution.py": source, "README.md": "The task.\n"}
        texts["test_a.py"] = CHECKS_HEADER + textwrap.dedent(checks)
        for name, text in (texts | (files or {})).items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_text(text, "utf-8")

    return write


@pytest.fixture
def grade(directory, tmp_path, has_sandbox):
    def grade_source(source):
        (path := tmp_path / "submission.py").write_text(source, "utf-8")
        return teach.grade(directory, path, sandbox=has_sandbox)

    return grade_source


def get_scores(results):
    return [test["score"] for test in results["tests"]]


# ---- Tolerances

MASKED = "np.where(np.eye(4, 3), -1e9, {})"
GRU_FORMULAS = "(1 - x[0]) * x[1] + x[0] * x[2]", "x[1] + x[0] * (x[2] - x[1])"
SOFTMAX_FORMULAS = "np.exp(x - 2e3) / np.exp(x - 2e3).sum(0)", "np.exp(x - np.logaddexp.reduce(x))"
NORMAL = "generator().normal(size=(4, 3))"
FLOAT32 = "generator().normal(size=(3, 5000)).astype('f')"
TOLERANCE_CASES = [  # argument, the solution's result, the student's result, whether it passes
    (NORMAL, "x * 1e-14", "x * 0", False),
    (NORMAL, "x * 1e-14", "x * -1e-14", False),
    (NORMAL, "x * 1e-14", "x / 1e14", True),
    (NORMAL, "x.sum() * 1e-14", "0.0", False),
    (NORMAL, "(x, {'a': x * 1e-14})", "(x, {'a': x * 0})", False),
    (NORMAL, "x", "x * 1.0001", False),
    (NORMAL, "x", "(x * 1.0001).astype('f')", False),
    (NORMAL, "x", "x.astype('f2')", False),
    (NORMAL, "np.exp(x * 20)", "np.exp(x.astype('f') * 20)", True),
    (NORMAL, MASKED.format("x"), MASKED.format("x + 0.01"), False),
    (NORMAL, "(x - x.mean(0)).sum(0)", "x.sum(0) - 4 * x.mean(0) + 1e-17", True),
    (NORMAL, "(x - x.mean(0)).sum(0)", "np.full(3, 1e-9)", False),
    (NORMAL, "x * 0", "(x + 0.1) - 0.1 - x", True),
    (NORMAL, "x * np.inf", "x * 1e300", False),
    (NORMAL, "1_700_000_001", "1.7e9", False),
    ("np.ones(5)", "1.0 * (x >= 1)", "x * 0.9", False),
    (FLOAT32, *GRU_FORMULAS, True),
    (f"{FLOAT32} * 1000", *GRU_FORMULAS, True),
    (FLOAT32.replace("'f'", "'f2'"), *GRU_FORMULAS, True),
    (FLOAT32, "np.abs(x).sum()", "np.abs(x).ravel().cumsum()[-1]", True),
    (FLOAT32, "x", "x * 1.001", False),
    (f"{FLOAT32} + 2000", *SOFTMAX_FORMULAS, True),
    (f"{FLOAT32} + 2000", SOFTMAX_FORMULAS[0], f"{SOFTMAX_FORMULAS[1]} * 1.01", False),
    (NORMAL, "(x - x.mean() + 1e-3).sum()", "(x.astype('f') - x.mean().item() + 1e-3).sum()", True),
    (FLOAT32, "x * 1e-14", "x * 0", False),
]


def test_tolerances_follow_scale_and_dtype(write_assignment, grade):
    arguments, expected, actual, passes = zip(*TOLERANCE_CASES)
    checks = "".join(
        f"def test_{i}():\n    compare(solution.f{i}, {argument})\n"
        for i, argument in enumerate(arguments)
    )
    solution, submission = (
        make_source(**{f"f{i}": f"return {result}" for i, result in enumerate(results)})
        for results in (expected, actual)
    )
    write_assignment(solution, checks)
    scores = zip(TOLERANCE_CASES, get_scores(grade(submission)), passes, strict=True)
    assert [case for case, score, expected_score in scores if score != expected_score] == []


def test_explicit_tolerance_is_not_widened_by_a_float32_result(write_assignment, grade):
    checks = f"def test_f():\n    compare(solution.f, {NORMAL}, tolerance=1e-10)"
    write_assignment(make_source(f="return x"), checks)
    assert grade(make_source(f="return x.astype('f')"))["score"] == 0


# ---- Retries with the solution's parts

CHAIN = {"inner": "return 2 * x", "middle": "return inner(x) + x", "outer": "return middle(x) + 1"}
CHAIN_CHECKS = f"""
@pytest.mark.parametrize("name", ["outer", "middle", "inner"])
def test_part(name):
    compare(getattr(solution, name), {NORMAL})
"""


@pytest.mark.parametrize(
    ("changes", "expected_scores"),
    [
        ({"inner": "return 3 * x"}, [1, 1, 0]),
        ({"inner": "return 3 * x", "middle": "return x"}, [1, 0, 0]),
        ({"inner": "return 3 * x", "outer": "return x"}, [0, 1, 0]),
        ({"inner": "x *= 2; return x"}, [1, 0, 1]),  # inner passes, so middle is not excused
    ],
)
def test_only_parts_that_lost_points_are_replaced(
    write_assignment, grade, changes, expected_scores
):
    write_assignment(make_source(**CHAIN), CHAIN_CHECKS)
    assert get_scores(grade(make_source(**CHAIN | changes))) == expected_scores


def test_a_part_whose_check_is_worth_nothing_is_not_replaced(write_assignment, grade):
    checks = """
        @points(0)
        def test_inner():
            assert solution.inner(1) == 2
        def test_middle():
            assert solution.middle(1) == 3
    """
    write_assignment(make_source(**CHAIN), checks)
    assert grade(make_source(**CHAIN | {"inner": "return 0"}))["score"] == 0


# ---- Hidden tests

HIDDEN_CHECKS = """
    CASES = [1]
    ### BEGIN HIDDEN TESTS
    CASES += [77701]
    ### END HIDDEN TESTS

    def test_inline():
        compare(solution.f, 1)
        ### BEGIN HIDDEN TESTS
        assert solution.f(77702) == 77703
        ### END HIDDEN TESTS

    @pytest.mark.parametrize("x", CASES)
    def test_parametrized(x):
        compare(solution.f, x)

    def test_loop():
        for x in CASES:
            compare(solution.f, x)

    ### BEGIN HIDDEN TESTS
    class TestHidden:
        def test_loop(self):
            compare(solution.f, 77704)
    ### END HIDDEN TESTS

    def test_last():
        compare(solution.f, 2)
"""


def test_visible_results_contain_nothing_hidden(write_assignment, grade):
    write_assignment(make_source(f="return x + 1"), HIDDEN_CHECKS)
    results = grade("calls = []\n" + make_source(f="calls.append(x); print(calls); return 2"))
    visible_tests = [test for test in results["tests"] if test["visibility"] == "visible"]
    assert get_scores(results) == [0, 1, 0, 0, 0, 0]
    assert "7770" not in json.dumps(visible_tests) and len(visible_tests) == 4
    assert "a hidden case fails" in visible_tests[0]["output"]
    assert "is 2 and should be 3" in visible_tests[-1]["output"]


def test_a_check_without_hidden_lines_runs_once(write_assignment, grade):
    checks = """
        def test_visible():
            assert solution.f(0) == 1
        ### BEGIN HIDDEN TESTS
        def test_hidden():
            assert solution.f(0) == 2
        ### END HIDDEN TESTS
    """
    source = "calls = []\n" + make_source(f="calls.append(x); return len(calls)")
    write_assignment(source, checks)
    assert grade(source)["score"] == 2


@pytest.mark.parametrize("indent", ["", "    "])
def test_duplicate_test_names_are_an_error(write_assignment, grade, indent):
    test = "def test_x(self=None):\n    compare(solution.f, 1)\n"
    tests = textwrap.indent(f"{test}### BEGIN HIDDEN TESTS\n{test}### END HIDDEN TESTS\n", indent)
    write_assignment(make_source(f="return x"), "class TestA:\n" * bool(indent) + tests)
    with pytest.raises(ValueError, match=r"test_a\.py defines test_x twice, at lines \d+ and \d+"):
        grade(make_source(f="return x"))


# ---- Scores


def test_comments_and_formatting_do_not_change_the_random_numbers(write_assignment, grade):
    source, submission = make_source(f="return x + 1"), make_source(f="return x")
    write_assignment(source)
    results = grade(submission)
    write_assignment('"""A docstring."""\n' + source.replace("x + 1", "(x+1)  # a comment"))
    assert grade(submission) == results and "should be" in results["tests"][0]["output"]


def test_an_unlistable_ancestor_directory(write_assignment, grade, directory, monkeypatch):
    write_assignment(source := make_source(f="return x"))
    scandir = os.scandir

    def scandir_with_mode_711(path="."):  # chmod has no effect on root
        if not isinstance(path, int) and os.path.abspath(path) == str(directory.parent):
            raise PermissionError(13, "Permission denied", str(path))
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir_with_mode_711)
    assert grade(source)["score"] == 1


def test_pytest_options_in_the_environment_are_ignored(write_assignment, grade, monkeypatch):
    write_assignment(source := make_source(f="return x"))
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k no_such_test")
    assert grade(source)["score"] == 1


# ---- The grader's own failures


@pytest.mark.parametrize(
    ("body", "checks", "message"),
    [
        ("import no_such_library", COMPARE_F, "no_such_library"),
        ("return x", "def test_f():\n    compare(solution.f, np.load('absent.npy'))", "absent"),
        ("return x", "def test_f(absent):\n    compare(solution.f, 1)", "FixtureLookupError"),
        ("return x", "def test_f():\n    pytest.importorskip('absent')", "absent"),
        ("return x", "pytest.importorskip('absent')" + COMPARE_F, "absent"),
        ("return x", "def test_f():\n    assert solution.f(1) == 2", "fails the check"),
    ],
)
def test_a_failure_of_the_teachers_code_is_not_a_score(
    write_assignment, grade, body, checks, message
):
    write_assignment(make_source(f=body), checks)
    with pytest.raises(ValueError, match=message) as excinfo:
        grade(make_source(f="return x"))
    assert type(excinfo.value).__name__ == "GraderError"


def test_a_students_result_that_breaks_the_teachers_code_is_a_score(write_assignment, grade):
    checks = """
        @pytest.fixture(scope="module")
        def y():
            return solution.f(1)
        def test_check_raises(y):
            assert abs(y) == 2
        def test_solution_raises(y):
            compare(solution.f, y)
    """
    write_assignment(make_source(f="return x + 1"), checks)
    assert get_scores(grade(make_source(f="return None"))) == [0, 0]


# ---- tinyrnn assign


def test_assign_refuses_a_part_for_which_zeros_pass(write_assignment, directory, tmp_path):
    checks = COMPARE_F + "def test_relu():\n    compare(solution.relu, -np.ones(3))"
    write_assignment(make_source(f="return x", relu="return np.maximum(x, 0)"), checks)
    with pytest.raises(ValueError, match="relu loses no points if it returns zeros"):
        teach.assign(directory, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_assign_refuses_markers_in_data(write_assignment, directory, tmp_path):
    source = make_source(f="return x")
    write_assignment(source, files={"data/copy.ipynb": json.dumps(source)})
    with pytest.raises(ValueError, match=r"data/copy\.ipynb contains a BEGIN SOLUTION"):
        teach.assign(directory, tmp_path / "out")
    assert not (tmp_path / "out/handout").exists()


def test_assign_refuses_a_file_that_is_not_shipped(write_assignment, directory, tmp_path):
    checks = f"""{COMPARE_F}
### BEGIN HIDDEN TESTS
def test_hidden():
    compare(solution.f, np.loadtxt(__file__.replace("test_a.py", "cases.txt")))
### END HIDDEN TESTS
"""
    write_assignment(make_source(f="return x"), checks, {"cases.txt": "1 2"})
    with pytest.raises(ValueError, match=r"cases\.txt"):
        teach.assign(directory, tmp_path / "out")
    assert not (tmp_path / "out/handout").exists()


def test_a_handout_with_data_files_and_fractional_points(
    write_assignment, grade, directory, tmp_path, capsys
):
    source = "SCALE = float(__import__('pathlib').Path('data/scale.txt').read_text())\n"
    source += make_source(f="return x * SCALE * np.loadtxt('data/scale.txt') * 1e-14")
    checks = """
        @points(0.1)
        @pytest.mark.parametrize("x", [1, 2, 3])
        def test_f(x):
            compare(solution.f, x * np.loadtxt("data/scale.txt"))
    """
    readme = """\
## Start solving
### BEGIN SOLUTION
SECRET
### END SOLUTION
<!-- BEGIN HIDDEN TESTS -->
SECRET
<!-- END HIDDEN TESTS -->
Größe
"""
    write_assignment(source, checks, {"data/scale.txt": "2.5", "README.md": readme})
    assert teach.assign(directory, tmp_path / "out") == 0.3
    assert grade(source)["score"] == 0.3

    handout = tmp_path / "out/handout"
    assert (handout / "README.md").read_text("utf-8") == "## Start solving\nGröße\n"
    teach.check({"f": lambda x: 0.0}, handout)
    assert capsys.readouterr().out.endswith("score 0 of 0.3\n")
    (handout / "solution.py").write_text(source, "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "out/handout"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "Visible checks: score 0.3 of 0.3" in process.stdout
