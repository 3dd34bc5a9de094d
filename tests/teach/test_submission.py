"""Selecting, decoding and loading a student's file."""

import subprocess
import sys

import pytest
from sample_assignment import SOLUTION, replace_step, write_files

from tinyrnn import teach
from tinyrnn.teach import student
from tinyrnn.teach.markers import strip_regions
from tinyrnn.teach.program import Program
from tinyrnn.teach.submission import load_submission, read_submission

STUBS = strip_regions(SOLUTION, "solution.py")
PARTS = ["step", "run", "double"]
STATEMENTS = [
    "import math",
    "table = [\n1,\n2,\n]",
    '@(lambda f: f)\ndef first():\n    """Text\nimport nothing\n"""\n# comment\n    return 1',
    "try:\n    value: int = 2\nexcept ValueError:\n    pass\nelse:\n    value += 1",
    "for index in range(2):\n    value *= 2",
    "def second():\n    return math.prod([first(), value, *table])",
]
INVALID_LINES = [
    *("!pip list", "%matplotlib inline", "%%time", "files = !ls", "np.tanh?", "print 'hi'"),
    *("pip install numpy", "x = (", ")", "def broken(:", "if x:", "<<<<<<< HEAD", "```python"),
    *("'unterminated", "return 1", "  print(1)", "“quoted”", "@", "except:\n pass\n else"),
]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("has_ipython", [True, False])
@pytest.mark.parametrize("line", INVALID_LINES)
def test_an_invalid_line_affects_no_other_statement(line, has_ipython, monkeypatch):
    if not has_ipython:
        monkeypatch.setitem(sys.modules, "IPython.core.inputtransformer2", None)
    for index in range(len(STATEMENTS) + 1):
        program = Program().load("\n".join([*STATEMENTS[:index], line, *STATEMENTS[index:]]))
        assert program.namespace["second"]() == 24, index


def test_ipython_syntax_is_translated(grade):
    pytest.importorskip("IPython")
    header = "%%time\n!pip list\n%matplotlib inline\n%time factor = 2\n"
    source = replace_step("!echo step\n    return np.tanh(x + h)").replace("2 * x", "factor * x")
    assert grade(header + source + "print 'hi'\n")[0] == 7


def test_ipython_syntax_without_ipython_is_an_error_and_not_a_score(grade, monkeypatch):
    monkeypatch.setitem(sys.modules, "IPython", None)
    with pytest.raises(ImportError, match="pip install ipython"):
        grade("%time factor = 2\n" + SOLUTION)


def test_an_exported_notebook_cell_is_executed():
    source = "get_ipython().run_cell_magic('time', '', 'def f():\\n    return 1\\n')"
    assert Program().load(source).namespace["f"]() == 1


@pytest.mark.parametrize(
    "line",
    [
        "import no_such_library",
        "name = input()",
        "import sys; sys.exit(0)",
        "import os; os._exit(0)",
        "while True: pass",
        "import os\nwhile True: os.write(1, b'output' * 9999)",
    ],
)
def test_a_failing_top_level_statement_is_skipped(grade, line, monkeypatch):
    monkeypatch.setattr(student, "LOAD_TIMEOUT", 1.5)
    score, outputs = grade(line + "\n" + SOLUTION.replace("np.tanh(x + h)", "x"))
    assert score == 6 and "was skipped" in outputs[0]


def test_the_module_behaves_as_in_plain_python(assignment, grade):
    header = """\
import concurrent.futures, inspect, io, pathlib, pickle, sys, tempfile
sys.stdout.reconfigure(encoding="utf-8")
sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
def get_factor():
    print("한국어", flush=True)
    assert "def get_factor" in inspect.getsource(pickle.loads(pickle.dumps(get_factor)))
    with tempfile.TemporaryFile():
        return int((pathlib.Path(__file__).parent / "data/factor.txt").read_text())
with concurrent.futures.ThreadPoolExecutor() as pool:
    factor = pool.submit(get_factor).result()
"""
    write_files(assignment, {"data/factor.txt": "2"})
    assert grade(header + SOLUTION.replace("2 * x", "factor * x"))[0] == 7


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + SOLUTION.replace("\n", "\r\n").encode(),
        SOLUTION.replace("\n", "\r").encode(),
        f"# 은닉 상태\n{SOLUTION}".encode("cp949"),
        SOLUTION.replace("SECRET", "état caché").encode("cp1252"),
        f"# coding: cp949\n{SOLUTION}".replace("2 * x", "len('상태') * x").encode("cp949"),
    ],
    ids=["bom-crlf", "cr", "cp949", "cp1252", "declared"],
)
def test_encodings_and_newlines(grade, content):
    assert grade(content)[0] == 7


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SOLUTION.encode("utf-16"), "not UTF-8"),
        (b"#" * (2**20 + 1), "larger than 1 MB"),
        (b"# coding: unknown\n", "encoding declaration"),
    ],
    ids=["utf-16", "large", "unknown-encoding"],
)
def test_unreadable_files(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read_submission(write_files(tmp_path, {"a.py": content}) / "a.py")


def test_a_submission_cannot_import_the_solution(grade):
    score, outputs = grade("from solution import *")
    assert score == 0 and outputs == [f"there is no function {name}" for name in PARTS]


def test_completed_work_beside_the_stubs_is_graded(assignment, tmp_path, has_sandbox):
    directory = write_files(tmp_path / "ann", {"solution.py": STUBS, "solution (1).py": SOLUTION})
    assert teach.grade(assignment, directory, sandbox=has_sandbox)["score"] == 7


@pytest.mark.parametrize(
    "files",
    [
        {"solution.py": "# Ann\n" + STUBS.replace("\n", "\r\n"), "hw/Solution.PY": SOLUTION},
        {"handout/solution.py": STUBS, "mine/solution.py": SOLUTION},
        {"solution.py": "", "solution.py.txt": SOLUTION, "plot.py": "x = 1"},
        {"solution.py": SOLUTION, "copy.py": SOLUTION + "# A copy", "notes.ipynb": "{}"},
    ],
)
def test_file_selection(tmp_path, files):
    assert load_submission(write_files(tmp_path, files), PARTS, STUBS) == (SOLUTION, "")


def test_work_that_is_not_graded_is_reported(tmp_path):
    write_files(tmp_path, {"solution.py": STUBS, "work.ipynb": "{}"})
    with pytest.raises(ValueError, match=r"work\.ipynb is a notebook"):
        load_submission(tmp_path, PARTS, STUBS)
    write_files(tmp_path, {"a.py": SOLUTION, "b.py": replace_step("return x")})
    with pytest.raises(ValueError, match=r"more than one: a\.py, b\.py"):
        load_submission(tmp_path, PARTS, STUBS)
    write_files(tmp_path, {"solution.py": replace_step("return h")})
    source, warning = load_submission(tmp_path, PARTS, STUBS)
    assert source == replace_step("return h") and "a.py, b.py" in warning


def test_a_handout_reads_a_file_as_the_grader_does(assignment, tmp_path):
    teach.assign(assignment, tmp_path / "out")
    content = f"# 은닉 상태\n!pip list\n{SOLUTION}".encode("cp949")
    handout = write_files(tmp_path / "out/handout", {"solution.py": content})
    code = "import sys; sys.modules.update(IPython=None, tqdm=None); import pytest; pytest.main()"
    process = subprocess.run([sys.executable, "-c", code], cwd=handout, capture_output=True)
    assert b"score 3 of 3" in process.stdout
