"""The third-party backend in docs/architecture.md passes the conformance suite."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_docs_backend_conforms(tmp_path):
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    (tmp_path / "counting_backend.py").write_text(re.search("```python\n(.*?)```", page, re.S)[1])
    group, entry = re.search(r'entry-points."(.*)"\]\n(.*)', page).groups()
    (dist_info := tmp_path / "counting-1.dist-info").mkdir()  # what pip would write
    (dist_info / "METADATA").write_text("Name: counting\nVersion: 1\n")
    (dist_info / "entry_points.txt").write_text(f"[{group}]\n{entry}\n".replace('"', ""))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, "-m", "pytest", "-q", "tests/conformance", "--backend", "counting"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:]
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 800
