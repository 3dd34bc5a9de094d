import json
import os
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest
from sample_assignment import CHECKS, MISTAKES, SOLUTION, write_files

from tinyrnn import cli, teach
from tinyrnn.teach.sandbox import is_sandbox_available

collect_ignore = ["alternative_solutions"]


@pytest.fixture(scope="session")
def has_sandbox():
    """The `sandbox` argument with which grading works on this platform."""
    return is_sandbox_available()


@pytest.fixture
def assignment(tmp_path):
    files = {"solution.py": SOLUTION, "test_a.py": CHECKS, "mistakes.py": MISTAKES}
    return write_files(
        tmp_path / "assignment", files | {"README.md": "Do it.", "notes.txt": "SECRET"}
    )


@pytest.fixture
def grade(assignment, tmp_path, has_sandbox):
    """Grade a source on `assignment`. Returns the score and each check's output."""

    def grade_source(source):
        path = write_files(tmp_path, {"work.py": source}) / "work.py"
        results = teach.grade(assignment, path, sandbox=has_sandbox)
        return results["score"], [test["output"] for test in results["tests"]]

    return grade_source


@pytest.fixture
def run_grade_command(assignment, has_sandbox):
    options = [] if has_sandbox else ["--no-sandbox"]
    return lambda *arguments: cli.main(["grade", str(assignment), *map(str, arguments), *options])


@pytest.fixture
def autograder(has_sandbox):
    """Extract an archive and run it as Gradescope does. Returns the content of results.json."""
    if sys.platform != "linux" or not (os.geteuid() == 0 or has_sandbox):
        pytest.skip("the autograder needs Linux, and root or a sandbox")

    def run_autograder(archive, source, files=None, expected_status=0):
        with tempfile.TemporaryDirectory() as directory:
            (root := Path(directory)).chmod(0o755)
            with zipfile.ZipFile(archive) as zipped:
                zipped.extractall(root / "source")
                for entry in zipped.infolist():
                    (root / "source" / entry.filename).chmod(entry.external_attr >> 16 & 0o777)
            write_files(root, {"submission/solution.py": source.replace("{root}", directory)})
            write_files(root, files or {})
            venv = str(Path(sys.executable).parents[1])
            variables = os.environ | {"AUTOGRADER_ROOT": directory, "AUTOGRADER_VENV": venv}
            process = subprocess.run([root / "source/run_autograder"], env=variables)
            assert process.returncode == expected_status
            return json.loads((root / "results/results.json").read_text("utf-8"))

    return run_autograder
