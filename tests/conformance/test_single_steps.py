"""Layers and cells that are called once per time step, as many PyTorch programs do."""

import numpy as np
import pytest
from support import assert_close

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.engine.support import accumulation


@pytest.mark.parametrize("batch_size", [1, 7])
@pytest.mark.parametrize("layer_name", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("interface", ["layer", "cell"])
def test_a_loop_of_single_steps_equals_one_call(
    backend, layer_name, interface, batch_size, monkeypatch
):
    """Over several optimizer steps, so that a cached form of an old weight would show."""
    monkeypatch.setattr(accumulation, "MAX_PENDING_ROW_COUNT", 4)

    def train(name, is_looped):
        tr.manual_seed(0)
        layer = getattr(nn, layer_name)(70, 90, unroll=not is_looped)
        model = nn.ModuleList([layer, nn.Linear(90, 130)]).to(name)
        optimizer, x = optim.SGD(model.parameters(), 0.5), tr.randn(6, batch_size, 70).to(name)
        x.requires_grad = True
        for _ in range(3):
            state, outputs = None, []
            for x_t in x if is_looped else ():
                if interface == "layer":
                    output, state = layer(x_t[None], state)
                else:
                    state = layer.cells[0](x_t, state)
                    output = (state[0] if layer_name == "LSTM" else state)[None]
                outputs.append(model[1](output))
            y = tr.cat(outputs) if is_looped else model[1](layer(x)[0])
            optimizer.zero_grad()
            (y * y).mean().backward()
            optimizer.step()
            layer.weight_hh_l0.data[0] = 0.25
        return [y, x.grad * 100, *model.parameters()]

    for actual, expected in zip(train(backend, True), train("numpy", False)):
        assert_close(actual, expected)


def test_a_weight_that_is_used_in_several_ways(backend):
    def compute(x, W):
        y = tr.tanh(tr.tanh(x @ W) @ W) @ W.T
        return nn.functional.linear(y, W) + W[0] * W.sum()

    x, W = (tr.randn(n, 3, dtype=tr.float64, requires_grad=True, backend=backend) for n in (2, 3))
    assert tr.gradcheck(compute, [x, W])


def test_an_unrolled_layer_records_every_operation(backend):
    output = nn.GRU(2, 3, unroll=True).to(backend)(np.ones((1, 1, 2)))[0]
    assert "sigmoid" in {step.name for step in tr.backward_steps(output.sum())}
