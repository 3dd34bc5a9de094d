"""The Gradescope autograder: its two scripts, its entry point, and a trial run of it."""

from __future__ import annotations

import json
import math
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from tinyrnn.teach.grading import grade
from tinyrnn.teach.program import SOLUTION_FILENAME
from tinyrnn.teach.requirements import list_blocked_modules
from tinyrnn.teach.sandbox import is_sandbox_available, list_import_paths

BASE_REQUIREMENTS = ["numpy>=2", "tqdm", "pytest>=8", "ipython>=7.34"]
REQUIREMENTS_FILE = "assignment/requirements.txt"
# It has no score, so that a failure of the grader is not recorded as a student's 0.
FAILURE_RESULTS = {"output": "The autograder failed, so there is no score. Tell your teacher."}

SETUP = f"""\
#!/usr/bin/env bash
set -euo pipefail
root=${{AUTOGRADER_ROOT:-/autograder}}
venv=${{AUTOGRADER_VENV:-/opt/tinyrnn}}
umask 022
apt-get update
apt-get install -y python3 python3-venv
# From Ubuntu 24.04, pip refuses to install outside a virtual environment (PEP 668).
python3 -m venv "$venv"
requirements=({" ".join(f'"{requirement}"' for requirement in BASE_REQUIREMENTS)})
if [ -f "$root/source/{REQUIREMENTS_FILE}" ]; then
    requirements+=(-r "$root/source/{REQUIREMENTS_FILE}")
fi
"$venv/bin/python" -m pip install "${{requirements[@]}}"
"""
RUN = f"""\
#!/usr/bin/env bash
set -euo pipefail
root=${{AUTOGRADER_ROOT:-/autograder}}
PATH=${{AUTOGRADER_VENV:-/opt/tinyrnn}}/bin:$PATH
mkdir -p "$root/results"
echo '{json.dumps(FAILURE_RESULTS)}' >"$root/results/results.json"
# The student's code runs as `nobody`, who can read a copy of the library but nothing under $root.
chmod 700 "$root"
library=$(mktemp -d)
trap 'rm -rf "$library"' EXIT
cp -R "$root/source/tinyrnn" "$root/source/tinyrnn_backends" "$library"
chmod -R a+rX,go-w "$library"
cd "$library"
OPENBLAS_NUM_THREADS=1 python3 -B -c "from tinyrnn.teach.gradescope import main; main()" "$root"
"""
# A None in sys.modules makes an import fail as if the module were not installed.
TRIAL_RUN = """\
import json, pathlib, sys
settings = json.load(sys.stdin)
sys.path[:] = settings["import_paths"]
sys.modules.update(dict.fromkeys(settings["blocked_modules"]))
from tinyrnn.teach.gradescope import write_results
try:
    write_results(pathlib.Path(settings["root"]), sandbox=settings["sandbox"])
except Exception as error:
    sys.exit(" ".join(str(error).split()) or repr(error))
"""


def main() -> None:
    is_root = sys.platform == "linux" and os.geteuid() == 0
    write_results(Path(sys.argv[1]), user="nobody" if is_root else "")


def write_results(root: Path, *, sandbox: bool = True, user: str = "") -> None:
    results = grade(root / "source" / "assignment", root / "submission", sandbox=sandbox, user=user)
    temporary_path = root / "results" / "results.tmp"
    temporary_path.write_text(json.dumps(results, indent=1), "utf-8")
    temporary_path.replace(root / "results" / "results.json")


def verify_autograder(zip_path: Path, solution_source: str, expected_score: float) -> None:
    """Raise ValueError unless the autograder gives `solution_source` `expected_score` points.

    Of the distributions installed here, only those that setup.sh installs can be imported.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        root = Path(directory)
        with zipfile.ZipFile(zip_path) as archive:
            archive.extractall(root / "source")
        (root / "results").mkdir()
        (root / "submission").mkdir()
        (root / "submission" / SOLUTION_FILENAME).write_text(solution_source, "utf-8")
        settings = {
            "root": directory,
            "sandbox": is_sandbox_available(),  # it hides files that the archive lacks
            "import_paths": [str(root / "source"), *list_import_paths()],
            "blocked_modules": list_blocked_modules(
                BASE_REQUIREMENTS, root / "source" / REQUIREMENTS_FILE
            ),
        }
        process = subprocess.run(
            [sys.executable, "-SBc", TRIAL_RUN],
            input=json.dumps(settings).encode(),
            cwd=root / "source",
            env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            capture_output=True,
        )
        if process.returncode:
            lines = process.stderr.decode(errors="replace").strip().splitlines()
            cause = lines[-1] if lines else f"exit status {process.returncode}"
            cause = re.sub(r"import of (\S+) halted; None in sys.modules", r"no module \1", cause)
            raise ValueError(
                "the autograder, which has only the files in data/ and the packages in "
                f"requirements.txt, fails: {cause}"
            )
        score = json.loads((root / "results" / "results.json").read_text("utf-8"))["score"]
    if not math.isclose(score, expected_score):
        raise ValueError(
            f"the autograder gives the solution {score:g} points of {expected_score:g}"
        )
