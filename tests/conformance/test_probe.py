from pathlib import Path

import numpy as np
import pytest
from support import assert_close, to_state_tuple

import tinyrnn as tr
from tinyrnn import nn


def test_matches_a_manually_unrolled_pytorch_model(backend):
    record = tr.load(Path(__file__).with_name("probe.npz"))
    layer = nn.LSTM(2, 4, 2, bidirectional=True).double().to(backend)
    layer.load_state_dict({name: record[name] for name in layer.state_dict()})
    with tr.probe(layer) as p:
        output, (h, c) = layer(record["x"], (record["h0"], record["c0"]), record["lengths"])
        (
            (output * record["grad_output"]).sum()
            + (h * record["grad_h"] + c * record["grad_c"]).sum()
        ).backward()
    for name in "hc":
        assert_close(p.states[name], record[name])
        assert_close(p.state_grads[name], record[f"grads.{name}"])
    for name in "ifgo":
        assert_close(p.gates[name], record[name])
    for name, _ in layer.named_parameters():
        assert_close(p.weight_grad_by_step(name), record[f"shares.{name}"])


class NormalizedGRUCell(nn.GRUCell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.gain, self.norm = nn.Parameter(tr.randn(hidden_size)), nn.LayerNorm(hidden_size)

    def update(self, x, h, state):
        return (self.norm(super().update(x, h, state)[0]) * tr.sigmoid(self.gain),)


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.GRUCell, nn.TextbookGRUCell, NormalizedGRUCell])
def test_results_are_unchanged_and_step_contributions_sum_to_the_gradient(backend, cell):
    options = {"num_layers": 2, "bidirectional": True, "batch_first": True, "dropout": 0.3}
    layer = nn.Recurrent(cell, 3, 5, **options).double().to(backend)
    x = tr.randn(2, 6, 3, dtype=tr.float64)

    def run_layer():
        tr.manual_seed(1)
        layer.zero_grad()
        output, final_state = layer(x, lengths=[6, 3])
        ((output**2).sum() + to_state_tuple(final_state)[0].sum()).backward()
        return [output, *(weight.grad for weight in layer.parameters())]

    with tr.probe(layer) as p:
        probed_results = run_layer()
    for actual, expected in zip(probed_results, run_layer()):
        assert_close(actual, expected)
    for name, weight in layer.named_parameters():
        assert_close(p.weight_grad_by_step(name).sum(0), weight.grad)
    assert list(p.gates) == list(cell.gates) and p.states["h"].shape == (4, 6, 2, 5)


@pytest.mark.parametrize("cell", [nn.GRUCell, nn.TextbookGRUCell])
def test_the_gates_reproduce_the_hidden_state_under_no_grad(backend, cell):
    layer = nn.Recurrent(cell, 3, 5).to(backend)
    with tr.no_grad(), tr.probe(layer) as p:
        layer(tr.randn(6, 2, 3))
    h, z, n = p.states["h"][0], p.gates["z"][0], p.gates["n"][0]
    assert_close(h[1:], (1 - z[1:]) * n[1:] + z[1:] * h[:-1])
    with pytest.raises(RuntimeError, match="call backward inside"):
        _ = p.state_grads


def test_calls_are_concatenated_and_each_backward_replaces_the_gradients(backend):
    layer, other, x = nn.RNN(3, 5).to(backend), nn.RNN(5, 5).to(backend), tr.randn(6, 2, 3)
    with tr.probe(layer) as single_call:
        layer(x)[0][2].sum().backward()
    with tr.probe(layer) as p:
        first_output, h = layer(x[:4])
        second_output, _ = layer(x[4:], h)
        assert other(second_output)[0].edge.node.name == "RNNCell"  # another layer stays fused
        second_output.sum().backward(retain_graph=True)
        assert p.state_grads["h"][0, 5].all()
        first_output[2].sum().backward()
    assert_close(p.states["h"], single_call.states["h"])
    assert_close(p.state_grads["h"], single_call.state_grads["h"])
    assert not p.weight_grad_by_step("bias_hh_l0")[3:].any()
    assert layer(x)[0].edge.node.name == "RNNCell"


def test_error_messages(backend):
    layer = nn.RNN(3, 5, nonlinearity="relu").to(backend)
    with pytest.raises(TypeError, match="recurrent layer"), tr.probe(nn.Linear(1, 1)):
        pass
    with tr.probe(layer) as p:
        with pytest.raises(RuntimeError, match="recorded nothing"):
            _ = p.states
        layer(np.ones((2, 1, 3)))
        assert p.gates == {}
        layer(np.ones((2, 4, 3)))
    with pytest.raises(ValueError, match=r"batch sizes \[1, 4\]"):
        _ = p.states
    with pytest.raises(KeyError, match="weight_ih_l0"):
        p.weight_grad_by_step("weight_ih")


def test_a_frozen_layer_is_not_reported_as_a_vanishing_gradient(backend):
    layer, head, x = nn.GRU(3, 5, 2).to(backend), nn.Linear(5, 1).to(backend), tr.randn(4, 2, 3)

    def run_probe():
        with tr.probe(layer) as p:
            head(layer(x)[0]).sum().backward()
        return p

    expected = run_probe().state_grads["h"]
    for weight in layer.cells[0].parameters():
        weight.requires_grad = False
    with pytest.raises(RuntimeError, match=r"cells\[0\].*frozen"):
        _ = run_probe().state_grads
    x = tr.tensor(x, requires_grad=True, backend=layer.backend)
    assert_close(run_probe().state_grads["h"], expected)
