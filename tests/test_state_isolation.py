"""Grad mode, random state, tied weights, settings and module cycles."""

import asyncio
import os
import subprocess
import sys

import pytest

import tinyrnn as tr
from tinyrnn import nn, optim


def test_no_grad_on_a_generator_function():
    x = tr.ones(1, requires_grad=True)

    @tr.no_grad()
    def generate():
        try:
            factor = yield x * 2
        except KeyError:
            factor = yield x * 3
        return x * factor

    generator = generate()
    assert not next(generator).requires_grad
    assert (x * 2).requires_grad
    assert not generator.throw(KeyError()).requires_grad
    with pytest.raises(StopIteration) as stop:
        generator.send(5)
    assert (stop.value.value.item(), stop.value.value.requires_grad) == (5, False)


def test_no_grad_on_a_coroutine_function():
    x = tr.ones(1, requires_grad=True)

    async def compute():
        await asyncio.sleep(0)
        return (x * 2).requires_grad

    async def run_both():
        return await asyncio.gather(tr.no_grad()(compute)(), compute())

    assert asyncio.run(run_both()) == [False, True]


def test_tied_weights_with_two_values_are_rejected():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    untied = model.state_dict()
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match=r"0\.weight and 1\.weight"):
        model.load_state_dict(untied)
    assert model[1].weight.tolist() == untied["0.weight"].tolist()
    model.load_state_dict(model.state_dict())


def test_a_misspelt_optimizer_setting_is_rejected():
    class CountingAdam(optim.Adam):
        def step(self):
            self.step_count = getattr(self, "step_count", 0) + 1

    for optimizer_class in (optim.SGD, CountingAdam):
        optimizer = optimizer_class([tr.ones(1, requires_grad=True)])
        with pytest.raises(AttributeError, match=r"learning_rate.*\blr\b"):
            optimizer.learning_rate = 0
    optimizer.step()
    assert optimizer.step_count == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("setup", "distinct_count"), [("", 3), ("tr.manual_seed(1)", 1)])
def test_forked_processes_sample_different_texts_unless_seeded(setup, distinct_count):
    code = f"""
import os
import tinyrnn as tr
from tinyrnn import lm
model = lm.train(
    text="abc" * 50, steps=1, hidden=4, batch_size=2, seq_length=4, backend="numpy", progress=False
)
{setup}
for _ in range(3):
    if os.fork() == 0:
        print(lm.sample(model, length=40), flush=True)
        os._exit(0)
    os.wait()
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert (len(output.split()), len(set(output.split()))) == (3, distinct_count)


def test_a_module_cycle(backend):
    model = nn.Sequential(nn.Linear(2, 2), nn.GRU(2, 2))
    model[0].parent = model[1].cells[0].parent = model
    model.history = []
    model.history.append(model.history)
    assert len(list(model.parameters())) == len(model.state_dict()) == 6
    assert not model.to(backend).eval()[1].training
    assert "Linear" in repr(model)
    model(tr.ones(3, 1, 2))[0].sum().backward()
    assert all(p.grad is not None for p in model.parameters())
