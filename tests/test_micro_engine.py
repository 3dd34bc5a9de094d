"""The micro engine equals the real engine, and the tutorial quotes both as they are."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.nn import functional as F

ROOT = Path(__file__).parents[1]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text("utf-8")
QUOTATIONS = re.findall(r"^```py\n(?:# (\S+)\n)?(.*?)^```", TUTORIAL, re.M | re.S)


@pytest.fixture
def micro(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return importlib.import_module("micro_engine")


def test_it_learns_hello_without_tinyrnn():
    code = (
        "import runpy, sys; sys.modules['tinyrnn'] = None; "
        "runpy.run_path('examples/micro_engine.py', run_name='__main__')"
    )
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", code], cwd=ROOT)
    _, epoch, _, loss, prediction = output.decode().splitlines()[-1].split()
    assert (epoch, prediction) == ("100", "ello")
    assert float(loss) < 0.05


@pytest.mark.parametrize("seed", range(3))
def test_hello_has_the_real_engines_loss_and_gradients(micro, backend, seed):
    tr.manual_seed(seed)
    rnn, output = nn.RNN(4, 3).double().to(backend), nn.Linear(3, 4).double().to(backend)
    with tr.no_grad():
        rnn.bias_hh_l0[:] = 0  # the micro engine has one bias
    states, _ = rnn(F.one_hot(tr.tensor(micro.INPUTS), 4).double())
    logits = output(states[:, 0])
    expected_loss = F.cross_entropy(logits, micro.TARGETS[:, 0])
    expected_loss.backward()

    expected = [rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0, output.weight, output.bias]
    parameters = [micro.Tensor(p.tolist()) for p in expected]
    loss, prediction = micro.compute_loss(parameters)
    loss.backward()

    assert loss.array == pytest.approx(expected_loss.item(), rel=1e-12)
    assert prediction == "".join(micro.LETTERS[index] for index in logits.argmax(1))
    for actual, p in zip(parameters, expected, strict=True):
        np.testing.assert_allclose(actual.grad, p.grad.numpy(), rtol=1e-10, atol=1e-14)


@pytest.mark.parametrize("scale_shape", [(), (4,), (1, 4), (5, 1), (5, 4)])
def test_broadcasting_reuse_and_accumulation_equal_the_real_engines(micro, scale_shape):
    generator = np.random.default_rng(0)
    arrays = [generator.normal(size=shape) for shape in [(5, 3), (4, 3), scale_shape]]
    targets = generator.integers(4, size=5)

    x, W, scale = expected = [tr.tensor(array, requires_grad=True) for array in arrays]
    u = tr.tanh(F.linear(x, W) * scale)
    expected_loss = F.cross_entropy(u + u * u + scale, targets)

    x, W, scale = leaves = [micro.Tensor(array) for array in arrays]
    u = micro.apply(micro.tanh, micro.apply(micro.linear, x, W) * scale)
    loss = micro.apply(micro.cross_entropy, u + u * u + scale, targets=targets)

    for _ in range(2):
        expected_loss.backward(retain_graph=True)
        loss.backward()
        for actual, leaf in zip(leaves, expected):
            assert actual.grad.shape == leaf.shape
            np.testing.assert_allclose(actual.grad, leaf.grad.numpy(), rtol=1e-10, atol=1e-14)


def test_backward_has_no_recursion_limit(micro):
    x = y = micro.Tensor(1.0)
    for _ in range(2000):
        y = y + x
    y.backward()
    assert x.grad == 2001


def strip_lines(code):
    return "\n" + "\n".join(line.strip() for line in code.splitlines()) + "\n"


@pytest.mark.parametrize(("path", "fragment"), QUOTATIONS, ids=[path for path, _ in QUOTATIONS])
def test_the_tutorial_quotes_the_source(path, fragment):
    """A `py` block starts with a comment that names its file. Indentation may differ."""
    assert path, f"this fragment names no file:\n{fragment}"
    assert strip_lines(fragment) in strip_lines((ROOT / path).read_text("utf-8"))
