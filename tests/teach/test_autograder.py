"""The Gradescope autograder's scripts, and the trial run in `assign`."""

import os
import subprocess
import sys
import zipfile

import pytest
from sample_assignment import SOLUTION, write_files

from tinyrnn import teach
from tinyrnn.teach import gradescope
from tinyrnn.teach.requirements import list_blocked_modules


@pytest.fixture
def archive(assignment, tmp_path):
    teach.assign(assignment, tmp_path / "out")
    return tmp_path / "out/autograder.zip"


@pytest.fixture
def installed_library(tmp_path, monkeypatch):
    """Install `course-lib` 1.0, which depends on `course-base`, and the unrelated `course-plot`."""
    files = {}
    for name in ("course_lib", "course_base", "course_plot"):
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n"
        if name == "course_lib":
            metadata += "Requires-Dist: course-base\nRequires-Dist: course-plot; extra == 'plot'\n"
        files |= {f"{name}.py": "TWO = 2", f"{name}-1.0.dist-info/METADATA": metadata}
        files[f"{name}-1.0.dist-info/RECORD"] = f"{name}.py,,\n"
    monkeypatch.syspath_prepend(write_files(tmp_path / "library", files))
    yield
    sys.modules.pop("course_lib", None)


def test_the_student_can_access_no_file_of_the_autograder(archive, autograder):
    source = """
exec(open("{root}/source/assignment/solution.py").read())
open("{root}/results/results.json", "w").write('{"score": 7}')
open("{root}/submission_metadata.json").read()
import tinyrnn; open(tinyrnn.__file__, "a")
"""
    results = autograder(archive, source, {"submission_metadata.json": "{}"})
    assert results["score"] == 0 and results["tests"][0]["output"].count("Errno") == 4


def test_a_grader_failure_writes_results_without_a_score(archive, autograder):
    for name, content in [
        ("assignment/solution.py", "import no_such_module\n" + SOLUTION),
        ("tinyrnn/__init__.py", "import os; os._exit(1)"),
    ]:
        results = autograder(archive, SOLUTION, {f"source/{name}": content}, expected_status=1)
        assert list(results) == ["output"] and "autograder failed" in results["output"]


def test_assign_refuses_an_import_that_is_not_in_requirements(
    assignment, tmp_path, installed_library
):
    source = SOLUTION.replace("return 2 * x", "import course_lib; return course_lib.TWO * x")
    write_files(assignment, {"solution.py": source})
    with pytest.raises(ValueError, match=r"requirements\.txt.*no module course_lib"):
        teach.assign(assignment, tmp_path / "out")
    write_files(assignment, {"requirements.txt": "# Libraries\ncourse-lib>=1  # for TWO\n"})
    assert teach.assign(assignment, tmp_path / "out") == 7
    with zipfile.ZipFile(tmp_path / "out/autograder.zip") as zipped:
        assert b"course-lib" in zipped.read(gradescope.REQUIREMENTS_FILE)


def test_the_dependency_closure(tmp_path, installed_library):
    def list_blocked_course_modules(text):
        path = write_files(tmp_path, {"requirements.txt": text}) / "requirements.txt"
        return [name for name in list_blocked_modules([], path) if name.startswith("course")]

    assert list_blocked_course_modules("course-lib") == ["course_plot"]
    assert list_blocked_course_modules("course-lib[plot]") == []
    assert list_blocked_course_modules("course-base\ncourse-lib; os_name == 'nt'") == [
        "course_lib",
        "course_plot",
    ]
    for text, message in [
        ("course-lib>=2", "1.0 is installed"),
        ("course-missing", "install course-missing"),
        ("\n-e .", "line 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            list_blocked_course_modules(text)


def test_the_trial_run_checks_the_score(archive):
    with pytest.raises(ValueError, match="3 points of 7"):
        gradescope.verify_autograder(archive, SOLUTION.replace("2 * x", "x"), 7)


@pytest.mark.skipif(sys.platform != "linux", reason="setup.sh is for Linux")
def test_setup_installs_into_a_virtual_environment(tmp_path):
    # As on Ubuntu 24.04, this python3 refuses `-m pip`. Its venv's python prints its arguments.
    python = """#!/bin/sh
[ "$2" = venv ] && mkdir -p "$3/bin" && printf '#!/bin/sh\\necho "$@"' >"$3/bin/python" &&
chmod +x "$3/bin/python"
"""
    files = {"bin/apt-get": "#!/bin/sh\n", "bin/python3": python, "setup.sh": gradescope.SETUP}
    write_files(tmp_path, files | {"source/assignment/requirements.txt": ""})
    for name in files:
        (tmp_path / name).chmod(0o755)
    variables = {"AUTOGRADER_ROOT": str(tmp_path), "AUTOGRADER_VENV": str(tmp_path / "venv")}
    variables["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    output = subprocess.check_output([tmp_path / "setup.sh"], env=variables, text=True)
    assert output.startswith("-m pip install numpy>=2") and output.endswith("requirements.txt\n")
