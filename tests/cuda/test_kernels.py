"""Each code path of the GPU kernels, on a real device or on the fake CuPy."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy_comparison import check_against_numpy

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn_backends.cuda import recurrence


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
@pytest.mark.parametrize("cell", ["lstm", "gru", "normed"])
@pytest.mark.parametrize(
    ("hidden_size", "rows_per_multiprocessor", "is_persistent"),
    [(9, 0, True), (9, 1, True), (9, 2, True), (130, 0, True), (9, 0, False), (530, 0, False)],
)
def test_every_launch_plan(
    gpu, cell, dtype, hidden_size, rows_per_multiprocessor, is_persistent, monkeypatch
):
    if not is_persistent:
        monkeypatch.setattr(recurrence, "MAX_PERSISTENT_WEIGHT_BYTES", 0)
    check_against_numpy(
        cell, hidden_size, rows_per_multiprocessor * gpu.device.multiprocessor_count + 3, dtype
    )


def test_the_self_test_passes(gpu):
    assert gpu.self_test() is None


def test_more_parameters_than_fit_in_one_launch(gpu):
    results = []
    for backend in ("numpy", "cupy"):
        tr.manual_seed(0)
        params = [tr.randn(n % 7, 50, requires_grad=True, backend=backend) for n in range(150)]
        optimizer = optim.Adam(params, 0.1)
        tr.stack([(p * p).sum() for p in params]).sum().backward()
        norm = nn.utils.clip_grad_norm_(params, 1)
        optimizer.step()
        results.append(tr.cat([norm.reshape(1), *(p.reshape(-1) for p in params)]).numpy())
    np.testing.assert_allclose(*results, rtol=1e-5, atol=1e-5)


def test_the_notebooks_code_runs(gpu, tmp_path, monkeypatch, capsys):
    notebook = json.loads((Path(__file__).parents[2] / "examples/colab.ipynb").read_text("utf-8"))
    cells = ["".join(cell["source"]) for cell in notebook["cells"] if cell["cell_type"] == "code"]
    monkeypatch.chdir(tmp_path)
    for code in cells[2:]:  # the first two are for the shell
        exec(code.replace("2500", "2, hidden=8, val_fraction=0").replace("300", "51"), {})
    first, last = map(float, re.findall(r"step \d+: loss (\S+)", capsys.readouterr().out))
    assert last < first / 2 and (tmp_path / "model.npz").exists()
