"""Module's methods against PyTorch's, and their effect on the fast paths."""

import copy
import pickle
from collections import OrderedDict

import pytest
from nn_comparison import compare_with_pytorch

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.engine.tape import sort_topologically
from tinyrnn.nn.substitution import is_overridden
from tinyrnn.nn.utils import rnn


def make_model(lib):
    model = lib.nn.Module()
    model.register_parameter("scale", lib.nn.Parameter(lib.torch.ones(2)))
    model.register_parameter("absent", None)
    model.register_buffer("counts", lib.torch.arange(2))
    model.register_buffer("cache", lib.torch.ones(2), persistent=False)
    model.add_module("rnn", lib.nn.GRU(2, 2))
    layers = OrderedDict(linear=lib.nn.Linear(2, 2), norm=lib.nn.BatchNorm1d(2))
    model.head = lib.nn.Sequential(layers)
    model.alias = model.head.linear
    return lib.prepare(model)


def traverse_members(lib):
    model, visited = make_model(lib), []
    assert model.apply(visited.append) is model
    return [
        visited,
        [list(method()) for method in (model.children, model.modules, model.buffers)],
        [list(method()) for method in (model.named_children, model.named_modules)],
        list(model.named_modules(prefix="m", remove_duplicate=False)),
        list(model.named_buffers("m")),
        list(model.named_parameters("m", remove_duplicate=False)),
        [list(module.named_parameters(recurse=False)) for module in model.modules()],
        [model.get_submodule("head.norm"), model.get_buffer("head.norm.running_var")],
        [model.get_parameter("rnn.bias_hh_l0"), dict(model._modules), dict(model._buffers)],
    ]


def load_partial_state(lib):
    model = make_model(lib)
    model.cache = model.cache * 2
    state = {"counts": lib.constant([7, 8]), "extra": lib.constant(1)}
    state["head.norm.num_batches_tracked"] = lib.constant(3)
    keys = model.load_state_dict(state, strict=False)
    with pytest.raises(RuntimeError, match="extra"):
        model.load_state_dict(state)
    load_result_repr = repr(model.load_state_dict(model.state_dict()))
    return (
        sorted(keys.missing_keys),
        keys.unexpected_keys,
        load_result_repr,
        model.state_dict(prefix="m."),
    )


def convert_and_freeze(lib):
    model = make_model(lib)
    (model.scale * 2).sum().backward()
    model.zero_grad(set_to_none=False)
    model.head.requires_grad_(False)
    model.cpu().float().rnn.type(lib.torch.DoubleTensor)
    layers = [
        lib.nn.Linear(1, 1, dtype=lib.dtype),
        lib.nn.Embedding(1, 1, dtype=lib.dtype),
        lib.nn.LayerNorm(1, dtype=lib.dtype),
        lib.nn.RNNCell(1, 1, dtype=lib.dtype),
        lib.nn.LSTM(1, 1, dtype=lib.dtype, device="cpu"),
    ]
    assert all(p.dtype == lib.dtype for layer in layers for p in layer.parameters())
    return [p.requires_grad for p in model.parameters()], model.state_dict(), model.scale.grad


def edit_containers(lib):
    modules, mapping = lib.nn.ModuleList(), lib.nn.ModuleDict([("a", lib.nn.Tanh())])
    modules += [lib.nn.Tanh(), lib.nn.ReLU(), lib.nn.GELU()]
    modules.append(lib.nn.ELU()).extend([lib.nn.SELU()]).insert(1, lib.nn.Linear(1, 1))
    modules[-1] = lib.nn.Sigmoid()
    del modules[2]
    mapping.update({"b": modules.pop(0), "c": lib.nn.SiLU()})
    del mapping["a"]
    sequence = lib.nn.Sequential()
    sequence.add_module("first", mapping.pop("c"))
    sequence.append(mapping.b)
    return modules, list(modules.state_dict()), mapping, sequence, sequence(lib.randn(2))


def run_hooks(lib):
    layer, cell, calls = lib.prepare(lib.nn.Linear(2, 2)), lib.prepare(lib.nn.GRUCell(2, 2)), []
    outputs = []
    for module in (layer, cell):
        module.register_forward_pre_hook(lambda _, args: args[0] * 2)
        module.register_forward_hook(lambda *args: calls.append(args), with_kwargs=True)
        with module.register_forward_hook(lambda _, args, output: output + 1, prepend=True):
            outputs.append(module(lib.randn(2)))
        outputs.append(module(lib.randn(3, 2)))
    return outputs, calls


def drop_weights(lib):
    layer, outputs = lib.prepare(lib.nn.LSTM(2, 3)), []
    raw = layer.weight_hh_l0
    del layer._parameters["weight_hh_l0"]
    assert not hasattr(layer, "weight_hh_l0")
    layer.register_parameter("weight_hh_l0_raw", raw)
    raw_input_weight = layer.weight_ih_l0
    del layer.weight_ih_l0
    for _ in range(2):
        layer.weight_hh_l0 = raw * lib.ids(2, 12, 3)
        layer.weight_ih_l0 = raw_input_weight * 2
        outputs.append(layer(lib.randn(4, 2, 2)))
    return outputs, dict(layer.named_parameters())


def override_reset_parameters(lib):
    def reset_parameters(self):
        for parameter in self.parameters():
            lib.init.ones_(parameter)

    bases = (lib.nn.Linear, lib.nn.Embedding, lib.nn.GRU, lib.nn.LSTMCell)
    layers = [type("Ones", (base,), {"reset_parameters": reset_parameters})(2, 2) for base in bases]
    return [layer.state_dict() for layer in layers]


@pytest.mark.parametrize(
    "case",
    [
        traverse_members,
        load_partial_state,
        convert_and_freeze,
        edit_containers,
        run_hooks,
        drop_weights,
        override_reset_parameters,
    ],
)
def test_result_matches_pytorch(case, backend):
    compare_with_pytorch(case, backend)


@pytest.mark.parametrize(
    "make_layer",
    [
        lambda: nn.Linear(3, 4),
        lambda: nn.Embedding(3, 4, padding_idx=1),
        lambda: nn.LayerNorm(3),
        lambda: nn.GRU(3, 4, 2),
    ],
)
def test_reset_parameters_repeats_the_initialization(make_layer, backend):
    layer = make_layer().to(backend)
    expected = [p.tolist() for p in layer.parameters()]
    for parameter in layer.parameters():
        nn.init.constant_(parameter, 9)
    tr.manual_seed(0)
    layer.reset_parameters()
    assert [p.tolist() for p in layer.parameters()] == expected


def test_conversion_to_the_current_backend_and_dtype_copies_nothing(backend):
    layer = nn.BatchNorm1d(2, device=backend)
    original_arrays = layer.weight.array, layer.running_mean.array
    layer.to(backend).float().to(layer.weight)
    assert layer.weight.array is original_arrays[0]
    assert layer.running_mean.array is original_arrays[1]
    assert layer.running_mean.backend == backend


def test_dropout_with_one_layer_warns_at_the_caller():
    with pytest.warns(UserWarning, match="num_layers=1") as warnings:
        layer = nn.LSTM(2, 3, dropout=0.5)
    assert warnings[0].filename == __file__
    x = tr.randn(4, 2)
    assert layer(x)[0].tolist() == layer.eval()(x)[0].tolist()


class NormalizedCell(nn.GRUCell):
    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.norm = nn.LayerNorm(hidden_size)

    def update(self, x, h, state):
        return (self.norm(super().update(x, h, state)[0]),)


@pytest.mark.parametrize("name", ["cells.0", "cells.0.norm"])
def test_hook_inside_a_recurrent_layer_runs_at_each_time_step(name, backend):
    layer, outputs = nn.Recurrent(NormalizedCell, 2, 3, device=backend), []
    with layer.get_submodule(name).register_forward_hook(lambda *args: outputs.append(args[2])):
        output, _ = layer(tr.randn(4, 2, 2))
    assert tr.stack(outputs).tolist() == output.tolist()
    assert not is_overridden(layer.cells[0], nn.Cell, "__call__")


def test_hook_disables_the_backends_sampling_loop():
    from tinyrnn.lm.fast_sampling import _is_standard
    from tinyrnn.lm.model import LanguageModel
    from tinyrnn.lm.settings import Settings

    model = LanguageModel("abc", Settings(hidden=4, embedding=4)).eval()
    for module in (*model.modules(), *model.rnn.cells):
        with module.register_forward_pre_hook(print):
            assert not _is_standard(model)
        assert _is_standard(model)


def negate_output(module, args, output):
    return -output


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copy_has_its_own_hooks_and_buffers(clone):
    layer = nn.BatchNorm1d(1).eval()
    handle = layer.register_forward_hook(negate_output)
    duplicate = clone(layer)
    handle.remove()
    del layer.num_batches_tracked
    assert duplicate([[2.0]]).item() == pytest.approx(-2, abs=1e-4)
    assert (len(list(layer.buffers())), len(list(duplicate.buffers()))) == (2, 3)


def test_attribute_error_in_a_property_is_not_masked():
    model = type("Model", (nn.Module,), {"size": property(lambda self: self.hidden)})()
    with pytest.raises(AttributeError, match="'hidden'"):
        model.size  # noqa: B018


def test_packed_sequence_runs_as_one_node_with_no_gather(backend):
    x = tr.randn(4, 3, 2, requires_grad=True, backend=backend)
    packed = rnn.pack_padded_sequence(x, [2, 4, 1], enforce_sorted=False)
    output, _ = rnn.pad_packed_sequence(nn.GRU(2, 3, device=backend)(packed)[0])
    assert [node.name for node in sort_topologically([output.edge])] == ["reshape", "GRUCell"]
