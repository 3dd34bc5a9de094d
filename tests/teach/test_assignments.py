"""The five example assignments. TINYRNN_SEEDS sets the number of seeds that each is tested on."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mutations import find_surviving_mutants

from tinyrnn import teach
from tinyrnn.teach.assignment import Assignment
from tinyrnn.teach.grading import grade_source
from tinyrnn.teach.markers import strip_regions
from tinyrnn.teach.session import LiveSession
from tinyrnn.teach.tolerance import map_leaves
from tinyrnn.teach.validation import TrialSession, make_zero_program

ROOT = Path(__file__).parents[2] / "examples/assignments"
NAMES = ["autograd", "bptt", "gated_cells", "language_model", "tagger"]
SEEDS = [str(seed) for seed in range(int(os.environ.get("TINYRNN_SEEDS", 2)))]
MISTAKE_KEYWORDS = [
    *("initial state", "wraps", "not added", "derivative of tanh", "transposed", "broadcast"),
    *("repeated indices", "wrong order", "not zeroed", "not detached", "padding", "last output"),
    *("softmax before", "gate order", "variant"),
]


def get_failures(results):
    return [test for test in results["tests"] if test["status"] != "passed"]


def read_alternative_solution(assignment):
    path = Path(__file__).parent / f"alternative_solutions/{assignment.directory.name}.py"
    return strip_regions(assignment.source, "solution.py") + path.read_text("utf-8")


def cast_to_float32(value):
    is_float_array = isinstance(value, np.ndarray) and value.dtype.kind == "f"
    return value.astype(np.float32) if is_float_array else value


def negate(value):
    return value if isinstance(value, str) else -value


def wrap_parts(program, part_names, convert_argument=lambda x: x, convert_result=lambda x: x):
    def wrap(function):
        return lambda *args: map_leaves(
            convert_result, function(*map_leaves(convert_argument, args))
        )

    program.namespace.update(
        {part_name: wrap(program.namespace[part_name]) for part_name in part_names}
    )
    return program


def run_trials(assignment, programs, session_type=TrialSession):
    """Return the first failed check, or None, for each label in `programs` and each seed."""
    keys = [(label, seed) for label in programs for seed in SEEDS]
    session = session_type(assignment, [(programs[label], seed) for label, seed in keys])
    return dict(zip(keys, session.find_failures(), strict=True))


class FeedbackSession(TrialSession):
    """Failures name the known mistakes, as in grading."""

    get_reference = LiveSession.get_reference


class Float32Session(TrialSession):
    """The checks pass float32 arrays to `compare`."""

    def compare(self, name, args, names, rtol):
        return super().compare(name, map_leaves(cast_to_float32, args), names, rtol)


@pytest.mark.parametrize("name", NAMES)
def test_the_solution_gets_the_maximum_score_and_the_stubs_get_zero(
    name, tmp_path, autograder, has_sandbox
):
    max_score = teach.assign(ROOT / name, tmp_path)
    solution, stubs = ROOT / name / "solution.py", tmp_path / "handout/solution.py"
    results = autograder(tmp_path / "autograder.zip", stubs.read_text("utf-8"))
    assert results == teach.grade(ROOT / name, stubs, sandbox=has_sandbox) and results["score"] == 0
    assert sum(test["max_score"] for test in results["tests"]) == max_score
    assert all("not attempted" in test["output"] for test in results["tests"])
    assert {test["visibility"] for test in results["tests"]} == {"visible", "after_published"}

    def run_handout_checks():
        command = [sys.executable, "-m", "pytest", "-q"]
        return subprocess.run(command, cwd=stubs.parent, capture_output=True, text=True)

    assert "Visible checks: score 0 of" in run_handout_checks().stdout
    stubs.write_bytes(solution.read_bytes())
    assert run_handout_checks().returncode == 0


@pytest.mark.parametrize("name", NAMES)
def test_an_alternative_solution_passes_every_check(name):
    assignment = Assignment(ROOT / name)
    assert get_failures(grade_source(assignment, read_alternative_solution(assignment))) == []


@pytest.mark.parametrize("precision", ["float64", "float32 student", "float32 checks"])
@pytest.mark.parametrize("name", NAMES)
def test_correct_solutions_get_the_maximum_score_on_every_seed(name, precision):
    assignment = Assignment(ROOT / name)
    sources = {"original": assignment.source, "alternative": read_alternative_solution(assignment)}
    programs = {label: assignment.load_program(text, label) for label, text in sources.items()}
    if precision == "float32 student":
        for program in programs.values():
            wrap_parts(program, assignment.parts, cast_to_float32, cast_to_float32)
    session_type = Float32Session if precision == "float32 checks" else TrialSession
    failures = run_trials(assignment, programs, session_type)
    assert {key: failure for key, failure in failures.items() if failure} == {}


@pytest.mark.parametrize("name", NAMES)
def test_incorrect_solutions_lose_points_on_every_seed(name):
    assignment = Assignment(ROOT / name)
    programs = {m.message: p for m, p in zip(assignment.mistakes, assignment.mistake_programs)}
    for part_name in assignment.parts:
        programs[f"{part_name} returns zeros"] = make_zero_program(assignment, part_name)
        if part_name != "backward_order":  # its result is a list of names
            program = assignment.load_program(assignment.source, part_name)
            programs[f"{part_name} is negated"] = wrap_parts(
                program, [part_name], convert_result=negate
            )
    assert [key for key, failure in run_trials(assignment, programs).items() if not failure] == []


def test_an_aliasing_bug_across_two_parts_loses_points():
    assignment = Assignment(ROOT / "autograd")
    edits = {
        "return grad * (1 - y**2)": "grad *= 1 - y**2; return grad",
        "grads.get(source, 0) + contribution": "grads[source] + contribution "
        "if source in grads else contribution",
    }
    results = grade_source(assignment, teach.Mistake("", edits).apply_edits(assignment.source))
    assert results["score"] < 20
    assert all(test["name"].startswith("backward") for test in get_failures(results)[:3])


@pytest.mark.parametrize("name", NAMES)
def test_each_mistake_is_named(name):
    assignment = Assignment(ROOT / name)
    trials = [(program, assignment.seed) for program in assignment.mistake_programs]
    failures = FeedbackSession(assignment, trials).find_failures()
    for mistake, failure in zip(assignment.mistakes, failures, strict=True):
        assert mistake.message in failure["output"]


def test_the_common_mistakes_are_listed():
    mistakes = [mistake for name in NAMES for mistake in Assignment(ROOT / name).mistakes]
    for keyword in MISTAKE_KEYWORDS:
        convention_flags = [m.convention for m in mistakes if keyword in m.message.lower()]
        assert (keyword in ("gate order", "variant")) in convention_flags, keyword


def test_random_mutations_lose_points():
    survivors, counts = zip(*(find_surviving_mutants(ROOT / name, 10) for name in NAMES))
    assert sum(map(len, survivors)) <= 0.1 * sum(counts), survivors
