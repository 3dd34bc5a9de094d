"""The examples about time and gradients."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(backend, tmp_path):
    def run(name):
        command = [sys.executable, "-W", "error", EXAMPLES / name, "--quick", "--backend", backend]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def parse_numbers(out, label):
    return [float(n) for n in re.search(rf"^ *{label} +(\S.*)$", out, re.M)[1].split()]


def test_bptt(run):
    out = run("bptt.py")
    assert parse_numbers(out, "chunks of 48") == [0, 0, 0]
    assert parse_numbers(out, "chunks of 2")[0] == 0 < min(parse_numbers(out, "chunks of 2")[1:])
    short_row, long_row = parse_numbers(out, "48 steps"), parse_numbers(out, "768 steps")
    assert long_row[0] > 10 * short_row[0] and long_row[2] < 1.5 * short_row[2]


def test_vanishing(run):
    out = run("vanishing.py")
    for case in ("w = 0.5", "w = 1", "w = 1.5, no input"):
        assert parse_numbers(out, f"{case} +engine") == parse_numbers(out, f"{case} +closed form")
    assert parse_numbers(out, "w = 1.5, no input +engine")[-1] == pytest.approx(1.5**30, rel=0.01)
    _, unclipped, _, _, clipped, _ = parse_numbers(out, "7")
    assert clipped < unclipped / 10


def test_long_memory(run):
    assert len(re.findall(r"\d\.\d{3} (unsolved|in \d+)", run("long_memory.py"))) == 6


def test_custom_cell(run):
    out = run("custom_cell.py")
    assert "checked" in out and "peephole_l1" in out
    initial_value, final_value = map(float, re.search(r"from (\S+) to (\S+)", out).groups())
    assert final_value < initial_value
