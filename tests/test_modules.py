"""Finding, naming, initializing and loading parameters, and rejecting invalid arguments."""

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.nn import functional as F


def get_parameter_names(module):
    return [name for name, _ in module.named_parameters()]


def test_parameters_are_found_in_containers():
    model = nn.Module()
    model.scale = nn.Parameter(tr.ones(1))
    model.stack = nn.ModuleList([nn.Tanh(), nn.Linear(1, 1, bias=False)])
    model.heads = {"a": [(nn.Embedding(1, 1),)], "size": 3}
    model.late_parameters = [None] * 100 + [nn.Parameter(tr.ones(1))]
    model.vocabulary, model.mask = list("abc"), tr.ones(1)
    assert get_parameter_names(model) == [
        "scale",
        "stack.1.weight",
        "heads.a.0.0.weight",
        "late_parameters.100",
    ]
    assert not model.eval().heads["a"][0][0].training
    assert model.train().stack[0].training


def test_a_tied_parameter_is_listed_once_and_saved_under_each_name():
    model = nn.Sequential(nn.Embedding(3, 2), nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    assert get_parameter_names(model) == ["0.weight"]
    assert list(model.state_dict()) == ["0.weight", "1.weight"]


def test_extra_cell_parameters_are_named_by_layer_and_direction():
    class GainCell(nn.Cell):
        def __init__(self, input_size, hidden_size, bias, gain):
            super().__init__(input_size, hidden_size, bias)
            self.gain = nn.Parameter(tr.tensor(gain))

    layer = nn.Recurrent(GainCell, 2, 3, 2, bias=False, bidirectional=True, gain=4.0)
    suffixes = ["l0", "l0_reverse", "l1", "l1_reverse"]
    assert get_parameter_names(layer) == [
        f"{n}_{s}" for s in suffixes for n in ("weight_ih", "weight_hh", "gain")
    ]
    assert (layer.gain_l1_reverse.item(), layer.weight_ih_l1.shape) == (4, (3, 6))
    assert not hasattr(layer, "gain_l2")


def test_a_parameter_is_not_replaced_by_a_plain_tensor():
    linear, gru = nn.Linear(1, 1), nn.GRU(1, 1)
    with pytest.raises(TypeError, match=r"nn\.Parameter"):
        linear.weight = linear.weight * 2
    with pytest.raises(TypeError, match=r"nn\.Parameter"):
        gru.bias_hh_l0 = tr.zeros(3)


def test_initial_weights_are_sampled_as_in_pytorch():
    for module, bound in ((nn.Linear(100, 900), 0.1), (nn.LSTM(9, 400), 0.05)):
        for p in module.parameters():
            assert 0.98 * bound < abs(p.numpy()).max() <= bound
            assert p.numpy().std() == pytest.approx(bound / 3**0.5, rel=0.06)
    table = nn.Embedding(100, 100).weight.numpy()
    assert (table.mean(), table.std()) == pytest.approx((0, 1), abs=0.04)
    assert [p.tolist() for p in nn.LayerNorm(2).parameters()] == [[1, 1], [0, 0]]


def test_a_state_dict_is_copied_on_save_and_load():
    layer, values = nn.Linear(1, 1), {"weight": np.array([[2.0]]), "bias": tr.ones(1)}
    weight = layer.weight
    layer.load_state_dict(values)
    saved = layer.state_dict()
    values["weight"][0] = values["bias"][0] = saved["bias"][0] = 9
    assert layer([1]).tolist() == [3]
    assert layer.weight is weight
    assert weight.dtype == tr.float32


@pytest.mark.parametrize(
    ("other_entries", "message"),
    [
        ({}, r"missing keys \['bias'\]"),
        ({"bias": [0], "gain": [0]}, r"unexpected keys \['gain'\]"),
        ({"bias": 0}, r"bias has shape \(1,\).*\(\)"),
    ],
)
def test_a_mismatched_state_dict_changes_nothing(other_entries, message):
    layer = nn.Linear(1, 1)
    with pytest.raises(ValueError, match=message):
        layer.load_state_dict({"weight": [[5]]} | other_entries)
    assert layer.weight.item() != 5


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("nn.GRU(2, 3, proj_size=2)", TypeError, "proj_size"),
        ("nn.GRU(2, 3, nonlinearity='relu')", TypeError, "nonlinearity"),
        ("nn.RNN(2, 3, nonlinearity='gelu')", ValueError, "gelu"),
        ("nn.RNN(2, 0)", ValueError, "hidden_size"),
        ("nn.RNN(2, 3, num_layers=1.5)", ValueError, "num_layers"),
        ("nn.Recurrent(nn.GRUCell(2, 3), 2, 3)", TypeError, "the class"),
        ("type('C', (nn.Cell,), {'gates': 'zn'})(2, 3)", TypeError, "comma"),
        ("nn.Linear(2, 3)(tr.ones(4))", ValueError, r"2\], not \(4,\)"),
        ("nn.LayerNorm(3)(tr.ones(3, 1))", ValueError, r"\(3,\).*\(3, 1\)"),
        ("nn.Embedding(2, 3, padding_idx=2)", IndexError, "2"),
        ("nn.Embedding(2, 3, max_norm=1)", TypeError, "max_norm"),
        ("nn.Sequential(tr.tanh)", TypeError, "holds modules"),
        ("nn.Module()(1)", NotImplementedError, "forward"),
        ("nn.CrossEntropyLoss(smoothing=0.1)", TypeError, "smoothing"),
        ("tr.zeros(2, names=('N',))", TypeError, "names"),
        ("tr.ones(2, 3) @ tr.ones(2, 3)", ValueError, r"\(2, 3\), \(2, 3\)"),
        ("optim.SGD(w, lr=-1)", ValueError, "lr"),
        ("optim.SGD(w, lr=float('nan'))", ValueError, "lr"),
        ("optim.SGD(w, nesterov=True)", ValueError, "momentum"),
        ("optim.SGD(w, maximize=True)", ValueError, "maximize"),
        ("optim.Adam(w, betas=(0.9, 1))", ValueError, "betas"),
        ("optim.Adam(w, momentum=0.9)", TypeError, "momentum"),
        ("setattr(optim.Adam(w), 'lr', -1)", ValueError, "lr"),
    ],
)
def test_an_argument_is_never_ignored(expression, error, message):
    scope = {"tr": tr, "nn": nn, "F": F, "optim": optim, "w": nn.Linear(1, 1).parameters()}
    with pytest.raises(error, match=message):
        eval(expression, scope)
