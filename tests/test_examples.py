import re
import runpy
import statistics
import sys
from pathlib import Path

import pytest

HELLO = str(Path(__file__).parent.parent / "examples" / "hello.py")


@pytest.fixture
def run_hello(monkeypatch, capsys, tmp_path):
    monkeypatch.syspath_prepend(Path(HELLO).parent)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [HELLO, *arguments])
        runpy.run_path(HELLO, run_name="__main__")
        out, err = capsys.readouterr()
        return err + out

    return run


def test_hello_learns_and_names_its_backend(run_hello, backend):
    out = run_hello("--backend", backend)
    assert out.startswith(f"backend: {backend}") and re.search(r"^ +100 +\S+ +ello", out, re.M)


def test_hello_does_as_well_as_in_pytorch(run_hello):
    # Over 60 seeds there, from the 10th to the 90th percentile, the final loss is 0.020 to 0.045
    # and the first "ello" comes at epoch 10 to 35.
    runs = [run_hello("--backend", "numpy", "--seed", str(seed)) for seed in range(7)]
    losses, epochs = zip(*(re.search(r"loss ([\d.]+);.* epoch (\d+)", o).groups() for o in runs))
    assert 0.020 <= statistics.median(map(float, losses)) <= 0.045
    assert 10 <= statistics.median(map(int, epochs)) <= 35


def test_hello_contributions_sum_to_the_gradient(run_hello):
    example = runpy.run_path(HELLO)
    model = example["Hello"]()
    _, contributions = example["trace_last_loss"](model)
    # Each letter has its own column of W_xh, and only time steps 1 and 2 read "h" and "e".
    columns = model.rnn.weight_ih_l0.grad.abs().sum(0)
    assert contributions[:2] == pytest.approx(columns[:2].tolist(), rel=1e-4)
    assert sum(contributions[2:]) >= columns[2].item() - 1e-6


def test_hello_rejects_an_unknown_backend_in_one_line(run_hello):
    with pytest.raises(SystemExit, match="unknown backend 'abacus'"):
        run_hello("--backend", "abacus")
