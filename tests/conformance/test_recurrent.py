"""States, padding and options of the recurrent layers, fused and unrolled."""

import functools

import numpy as np
import pytest
from support import assert_close, make_leaf, to_state_tuple

import tinyrnn as tr
from tinyrnn import nn


@pytest.fixture(params=[False, True], ids=["fused", "unrolled"])
def make_layer(request, backend):
    return lambda layer_class, *args, **options: layer_class(
        *args, unroll=request.param, **options
    ).to(backend)


LAYER_CLASSES = pytest.mark.parametrize(
    "layer_class",
    [nn.RNN, nn.LSTM, nn.GRU, functools.partial(nn.Recurrent, nn.TextbookGRUCell)],
    ids=["rnn", "lstm", "gru", "textbook-gru"],
)


@LAYER_CLASSES
def test_a_state_that_was_not_detached(make_layer, layer_class):
    layer = make_layer(layer_class, 2, 3)
    output, state = layer(tr.randn(3, 1, 2))
    output.sum().backward()
    with pytest.raises(RuntimeError, match="detach"):
        layer(tr.randn(3, 1, 2), state)[0].sum().backward()


@LAYER_CLASSES
@pytest.mark.parametrize("detach", [False, True])
def test_truncated_bptt(make_layer, layer_class, backend, detach):
    layer, x = make_layer(layer_class, 2, 3, num_layers=2), make_leaf(tr.randn(6, 2, 2), backend)
    full_output, _ = layer(x)
    full_output[3:].sum().backward()
    expected, x.grad = x.grad.numpy(), None
    assert expected[:3].all()

    first_output, state = layer(x[:3])
    second_output, _ = layer(
        x[3:],
        tuple(state_tensor.detach() for state_tensor in to_state_tuple(state)) if detach else state,
    )
    second_output.sum().backward()
    assert_close(tr.cat([first_output, second_output]), full_output, 1e-6)
    assert_close(x.grad[3:], expected[3:], 1e-6)
    assert_close(x.grad[:3], expected[:3] * (not detach), 1e-6)


def test_padding_and_direction(make_layer):
    layer = make_layer(nn.RNN, 1, 1, nonlinearity="relu", bidirectional=True)
    with tr.no_grad():
        for name, p in layer.named_parameters():
            p[...] = name.startswith("weight")
    output, final_state = layer(tr.tensor([1.0, 2.0, 9.0]).reshape(3, 1, 1), lengths=[2])
    assert output[:, 0].T.tolist() == [[1, 3, 0], [3, 2, 0]]
    assert final_state.tolist() == [[[3]], [[3]]]


@LAYER_CLASSES
@pytest.mark.parametrize("padding_value", [1e30, np.inf, np.nan])
def test_padding_has_no_effect(make_layer, layer_class, backend, padding_value):
    layer, lengths = make_layer(layer_class, 2, 3, num_layers=2, bidirectional=True), [4, 1, 0]
    mask, values = (np.arange(4)[:, None] < lengths)[..., None], tr.randn(4, 3, 2).numpy()

    def compute_results(fill_value):
        layer.zero_grad()
        x = make_leaf(np.where(mask, values, fill_value), backend)
        output, final_state = layer(x, lengths=lengths)
        output.backward(np.where(mask, np.ones(output.shape), fill_value), retain_graph=True)
        sum(state_tensor.sum() for state_tensor in to_state_tuple(final_state)).backward()
        assert not (output.numpy() * ~mask).any()
        assert not (x.grad.numpy() * ~mask).any()
        results = [
            output,
            *to_state_tuple(final_state),
            x.grad,
            *(p.grad for p in layer.parameters()),
        ]
        return [y.tolist() for y in results]

    assert compute_results(padding_value) == compute_results(0)


@LAYER_CLASSES
def test_a_padded_batch_element_equals_its_unbatched_result(make_layer, layer_class):
    layer, x = (
        make_layer(layer_class, 2, 3, bidirectional=True, batch_first=True),
        tr.randn(3, 5, 2),
    )
    output, final_state = layer(x, lengths=[2, 5, 1])
    for index, length in enumerate([2, 5, 1]):
        unbatched_output, unbatched_final = layer(x[index, :length])
        assert_close(output[index, :length], unbatched_output, 1e-6)
        for state_tensor, expected in zip(
            to_state_tuple(final_state), to_state_tuple(unbatched_final)
        ):
            assert_close(state_tensor[:, index], expected, 1e-6)


@pytest.mark.parametrize("lengths", [[0, 2], [0, 0]])
def test_a_zero_length_sequence_keeps_its_state(make_layer, backend, lengths):
    layer = make_layer(nn.LSTM, 2, 3, num_layers=2, bidirectional=True)
    initial_state = tuple(make_leaf(tr.randn(4, 2, 3), backend) for _ in range(2))
    output, final_state = layer(tr.randn(3, 2, 2), initial_state, lengths)
    (output.sum() + final_state[0].sum() + final_state[1].sum()).backward()
    assert not output[:, 0].numpy().any()
    for initial_tensor, final_tensor in zip(initial_state, final_state):
        assert final_tensor[:, 0].tolist() == initial_tensor[:, 0].tolist()
        assert_close(initial_tensor.grad[:, 0], np.ones((4, 3)))


def test_accepted_types_of_lengths(make_layer, backend):
    layer, x = make_layer(nn.GRU, 2, 3), tr.randn(3, 2, 2)
    expected = layer(x, lengths=[3, 1])[0].tolist()
    backend_lengths = tr.tensor([3, 1], backend=backend)
    for lengths in (
        (3, 1),
        np.array([3, 1], np.uint8),
        tr.tensor([3, 1]),
        backend_lengths,
        list(backend_lengths),
    ):
        assert layer(x, lengths=lengths)[0].tolist() == expected


@pytest.mark.parametrize(
    ("lengths", "error", "message"),
    [
        ([4, 1], IndexError, "length 4"),
        ([3, -1], IndexError, "length -1"),
        ([3], ValueError, r"\(2,\).*\(1,\)"),
        (3, ValueError, r"\(2,\).*\(\)"),
        ([[3], [1]], ValueError, r"\(2,\).*\(2, 1\)"),
        ([2.5, 1], TypeError, "must be an integer"),
        ([True, False], TypeError, "must be an integer"),
    ],
)
def test_invalid_lengths(make_layer, backend, lengths, error, message):
    layer, x = make_layer(nn.GRU, 2, 3), tr.randn(3, 2, 2)
    with pytest.raises(error, match=message):
        layer(x, lengths=lengths)
    with pytest.raises(error):
        layer(x, lengths=tr.tensor(lengths, backend=backend))[0].tolist()


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 5, 3), (2, 2, 3), (1, 2, 1), (2, 3), (3,)])
def test_a_state_is_never_broadcast(make_layer, shape):
    valid_state, invalid_state, x = tr.zeros(1, 2, 3), tr.zeros(shape), tr.ones(4, 2, 2)
    for layer, state in (
        (make_layer(nn.GRU, 2, 3), invalid_state),
        (make_layer(nn.LSTM, 2, 3), (valid_state, invalid_state)),
    ):
        with pytest.raises(ValueError) as excinfo:
            layer(x, state)
        assert "(1, 2, 3)" in str(excinfo.value)
        assert str(shape) in str(excinfo.value)


def test_the_wrong_number_of_states(make_layer, backend):
    h, x = tr.zeros(1, 2, 3), tr.ones(4, 2, 2)
    for state in (h, tr.stack([h, h]), (h, h, h)):
        with pytest.raises(ValueError, match=r"tuple of 2: h \(1, 2, 3\), c \(1, 2, 3\)"):
            make_layer(nn.LSTM, 2, 3)(x, state)
    with pytest.raises(ValueError, match="one tensor"):
        make_layer(nn.GRU, 2, 3)(x, (h, h))
    with pytest.raises(ValueError, match=r"\(2, 3\).*\(1, 3\)"):
        nn.GRUCell(2, 3).to(backend)(x[0], tr.zeros(1, 3))


@pytest.mark.parametrize("shape", [(4, 2, 5), (2,), (1, 4, 2, 2), (0, 2, 2), (4, 0, 2)])
def test_an_invalid_input_shape(make_layer, shape):
    with pytest.raises(ValueError, match=r"takes \[T, B, 2\]|empty"):
        make_layer(nn.GRU, 2, 3)(tr.zeros(shape))


def test_accepted_types_of_inputs(make_layer, backend):
    layer, one_hot_input = make_layer(nn.LSTM, 3, 2), nn.functional.one_hot([[0, 2], [1, 1]])
    expected, _ = layer(one_hot_input.float())
    flipped = one_hot_input.float().to(backend).permute(2, 1, 0)[::-1]
    for x in (
        one_hot_input,
        one_hot_input > 0,
        one_hot_input.numpy() * 1.0,
        one_hot_input.tolist(),
        flipped[::-1].permute(2, 1, 0),
    ):
        output, (h, c) = layer(x, (np.zeros((1, 2, 2)), tr.zeros(1, 2, 2)))
        assert {(y.dtype, y.backend) for y in (output, h, c)} == {(tr.float32, backend)}
        assert_close(output, expected, 1e-6)


def test_dropout_applies_between_layers_in_training(make_layer):
    with pytest.warns(UserWarning, match="num_layers=1"):
        make_layer(nn.LSTM, 2, 3, dropout=0.5)
    layer, x = make_layer(nn.LSTM, 2, 8, num_layers=2, dropout=0.5), tr.randn(4, 2, 2)
    (first_output, (h, _)), (second_output, _) = layer(x), layer(x)
    eval_output, (eval_h, _) = layer.eval()(x)
    assert first_output.numpy().all()
    assert eval_output.tolist() != first_output.tolist() != second_output.tolist()
    assert layer(x)[0].tolist() == eval_output.tolist()
    assert h[0].tolist() == eval_h[0].tolist()


def test_weights_can_be_replaced_or_tied_under_pytorchs_names(make_layer, backend):
    layer = make_layer(nn.RNN, 2, 2, bidirectional=True, bias=False)
    layer.weight_ih_l0 = nn.Parameter(tr.eye(2, backend=backend))
    layer.weight_ih_l0_reverse = layer.weight_ih_l0
    layer(tr.zeros(1, 1, 2) + 0.5)[0].sum().backward()
    assert len(list(layer.parameters())) == 3
    assert_close(layer.weight_ih_l0.grad, np.full((2, 2), 1 - np.tanh(0.5) ** 2))
    layer.weight_hh_l0 = nn.Parameter(tr.eye(3, backend=backend))
    with pytest.raises(ValueError, match=r"weight_hh.*\(2, 2\).*\(3, 3\)"):
        layer(tr.zeros(1, 1, 2))


@pytest.mark.parametrize("layer_class", [nn.RNN, nn.LSTM, nn.GRU])
def test_saturated_gates(make_layer, layer_class, backend):
    layer, x = (
        make_layer(layer_class, 1, 4),
        make_leaf([[[1e4], [-1e4]], [[1e30], [-1e30]]], backend),
    )
    output, _ = layer(x)
    output.sum().backward()
    assert abs(output.numpy()).max() <= 1
    assert all(np.isfinite(y.grad.numpy()).all() for y in (x, *layer.parameters()))


@pytest.mark.parametrize("layer_class", [nn.LSTM, functools.partial(nn.RNN, nonlinearity="relu")])
def test_nan_propagates_only_within_its_batch_element(make_layer, layer_class):
    x = np.ones((3, 2, 1), np.float32)
    x[1, 0] = np.nan
    output, _ = make_layer(layer_class, 1, 4)(x)
    assert np.isnan(output.numpy()).sum(axis=2).tolist() == [[0, 0], [4, 0], [4, 0]]


def test_a_long_sequence(make_layer, backend):
    layer, initial_state = (
        make_layer(nn.RNN, 1, 1, nonlinearity="relu", bias=False),
        make_leaf([[1.0]], backend),
    )
    layer.load_state_dict({"weight_ih_l0": [[1]], "weight_hh_l0": [[1]]})
    _, final_state = layer(tr.ones(2000, 1), initial_state)
    final_state.backward()
    assert (final_state.item(), initial_state.grad.item(), layer.weight_ih_l0.grad.item()) == (
        2001,
        1,
        2000,
    )
