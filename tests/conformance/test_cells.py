"""Unrolled, fused and compiled results are equal, for built-in and user-defined cells."""

import contextlib
import random

import numpy as np
import pytest
from support import assert_close, make_leaf, to_state_tuple

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.engine.tape import sort_topologically
from tinyrnn.nn import functional as F


class PeepholeCell(nn.LSTMCell):
    """Parameters of shape (H,) and (), and a list of them."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.peephole_weights = [nn.Parameter(tr.randn(hidden_size)) for _ in range(2)]
        self.gain = nn.Parameter(tr.tensor(0.7))

    def update(self, x, h, state):
        i, f, g, o = (a + b for a, b in zip(x, h))
        p_f, p_o = self.peephole_weights
        c = tr.sigmoid(f + p_f * state[1]) * state[1] + tr.sigmoid(i) * tr.tanh(g)
        return tr.sigmoid(o + p_o * c) * tr.tanh(tr.exp(self.gain) * c), c


class LayerNormCell(nn.Cell):
    """layer_norm, as a function and as a module."""

    gates = ("z", "n")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.norm = nn.LayerNorm(hidden_size, eps=0.01)

    def update(self, x, h, state):
        z = tr.sigmoid(F.layer_norm(x[0], (self.hidden_size,), eps=0.1) + h[0])
        return (z * state[0] + (1 - z) * tr.tanh(self.norm(x[1] + h[1])),)


@tr.operation
def wave(xp, x, y, *, frequency):
    return xp.sin(frequency * x) * y


@wave.derivative
def wave_backward(xp, grad, result, x, y, *, frequency):
    return grad * frequency * xp.cos(frequency * x) * y, lambda: grad * xp.sin(frequency * x)


class PointwiseOperationsCell(nn.Cell):
    """Every kind of pointwise operation, and a user-defined one."""

    gates = ("a", "b")

    def update(self, x, h, state):
        a, b, h_prev = x[0] + h[0], x[1] * h[1], state[0]
        leaky = tr.where((a > 0) & ~(b >= 1) | (a <= -2), a, 0.1 * a) + (b < a) * b + (a != b)
        powers = b**2 - a**3 / 9 + (1 + a * a) ** -0.5 + 2 ** tr.tanh(b) + (1 + abs(a)) ** h_prev
        other_terms = tr.log(1 + tr.relu(a)) - tr.sqrt(1 + b * b) / (2 + tr.exp(-abs(h_prev)))
        return (tr.tanh((leaky + powers + other_terms) / 4 + wave(a, h_prev, frequency=1.5)),)


class UnusedValuesCell(nn.Cell):
    """An unread state and a constant state. An unused gate and parameter."""

    gates = ("unused", "only_x", "only_h")
    states = ("h", "unread", "constant")

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.unused_parameter = nn.Parameter(tr.ones(hidden_size))

    def update(self, x, h, state):
        h_new = tr.tanh(x[1] + h[2] * state[2])
        return h_new, h_new, state[2]


class ConfigurableCell(nn.Cell):
    """Settings that can change between calls."""

    leak, activation, detaches_state = 0.5, "tanh", False

    def update(self, x, h, state):
        h_new = getattr(tr, self.activation)(x[0] + h[0])
        h_prev = state[0].detach() if self.detaches_state else state[0]
        return ((h_new if self.training else -h_new) - h_prev + (1 + self.leak) * state[0],)


def build_layer(cell, backend, unroll, hidden_size=5, dtype=tr.float32, **options):
    tr.manual_seed(1)
    layer = nn.Recurrent(cell, 3, hidden_size, unroll=unroll, **options).to(backend)
    return layer.double() if dtype == tr.float64 else layer


def get_gradient(x):
    """`x.grad`, or zeros if it is None: an unused parameter's may be either."""
    return np.zeros(x.shape, x.dtype) if x.grad is None else x.grad.numpy()


def run_layer(
    layer,
    batch_size=3,
    step_count=4,
    lengths=None,
    embedding=None,
    loss_outputs=slice(None),
    backward_count=1,
):
    """The layer's outputs and gradients, for inputs that depend only on the sizes."""
    rng, first_cell = np.random.default_rng(2), layer.cells[0]
    backend_and_dtype = layer.backend, first_cell.weight_ih.dtype
    if embedding is None:
        x = make_leaf(rng.standard_normal((step_count, batch_size, 3)), *backend_and_dtype)
    else:
        x = embedding(rng.integers(embedding.num_embeddings, size=(step_count, batch_size)))
    shape = (len(layer.cells), batch_size, layer.hidden_size)
    initial_state = tuple(
        make_leaf(rng.uniform(-1, 1, shape), *backend_and_dtype) for _ in first_cell.states
    )
    layer.zero_grad()
    tr.manual_seed(2)
    output, final_state = layer(x, initial_state, lengths)
    results = [output, *to_state_tuple(final_state)]
    loss = sum((y * rng.standard_normal(y.shape)).sum() for y in results[loss_outputs])
    for remaining_count in reversed(range(backward_count)):
        loss.backward(retain_graph=remaining_count > 0)
    outputs = {f"result {i}": y.numpy() for i, y in enumerate(results)}
    outputs |= {
        f"gradient of input {i}": get_gradient(y) for i, y in enumerate([x, *initial_state])
    }
    return outputs | {
        f"gradient of {name}": get_gradient(p) for name, p in layer.named_parameters()
    }


def assert_results_close(actual, expected):
    assert list(actual) == list(expected)
    for name in actual:
        assert actual[name].dtype == expected[name].dtype, name
        assert_close(actual[name], expected[name], label=name)


BUILT_IN = [nn.RNNCell, nn.LSTMCell, nn.GRUCell]
USER_DEFINED = [PeepholeCell, LayerNormCell, PointwiseOperationsCell, UnusedValuesCell]


@pytest.mark.parametrize("dtype", [tr.float64, tr.float32], ids=str)
@pytest.mark.parametrize("cell", BUILT_IN + USER_DEFINED)
def test_fused_equals_unrolled(backend, cell, dtype):
    options = {"dtype": dtype, "num_layers": 2, "bidirectional": True, "dropout": 0.3}
    layer = build_layer(cell, backend, False, **options)
    reference = build_layer(cell, "numpy", True, **options)
    for lengths in (None, [4, 0, 2]):
        assert_results_close(
            run_layer(layer, lengths=lengths), run_layer(reference, lengths=lengths)
        )


@pytest.mark.parametrize("hidden_size", [1, 17, 70, 400])
@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, PeepholeCell, LayerNormCell])
def test_irregular_sizes(backend, cell, hidden_size):
    for dtype in (tr.float32, tr.float64):
        layer = build_layer(cell, backend, False, hidden_size, dtype)
        reference = build_layer(cell, "numpy", True, hidden_size, dtype)
        for batch_size, step_count, lengths in (
            (1, 1, None),
            (3, 5, None),
            (19, 3, np.arange(19) % 4),
        ):
            assert_results_close(
                run_layer(layer, batch_size, step_count, lengths),
                run_layer(reference, batch_size, step_count, lengths),
            )


@pytest.mark.parametrize("cell", [*BUILT_IN, PeepholeCell])
@pytest.mark.parametrize(
    "options",
    [
        {"loss_outputs": slice(0, 1)},
        {"loss_outputs": slice(1, 2)},
        {"loss_outputs": slice(-1, None)},
        {"backward_count": 3},
    ],
    ids=["output", "final-h", "last-state", "retain_graph"],
)
def test_unused_outputs_and_repeated_backward(backend, cell, options):
    layer, reference = build_layer(cell, backend, False), build_layer(cell, "numpy", True)
    for lengths in (None, [2, 4, 0]):
        assert_results_close(
            run_layer(layer, lengths=lengths, **options),
            run_layer(reference, lengths=lengths, **options),
        )


@pytest.mark.parametrize("vocabulary_size", [2, 500])
@pytest.mark.parametrize(
    "variant", ["default", "padding", "retained", "frozen", "mutated", "shared"]
)
def test_an_embedding_as_input(backend, vocabulary_size, variant):
    def compute_results(name, unroll):
        layer = build_layer(nn.LSTMCell, name, unroll, bidirectional=True)
        padding_idx = 1 if variant == "padding" else None
        table = nn.Embedding(vocabulary_size, 3, padding_idx=padding_idx).to(name)
        table.weight.requires_grad = variant != "frozen"
        with tr.no_grad():
            table.weight += 0.5  # the padding_idx row need not be zero

        def embed(token_ids):
            x = table(token_ids)
            if variant == "retained":
                x.retain_grad()
            if variant == "shared":
                (x * x).sum().backward(retain_graph=True)
            if variant == "mutated":
                with tr.no_grad():
                    table.weight *= 3
            return x

        embed.num_embeddings = vocabulary_size
        outputs = run_layer(layer, 6, 9, [9, 3, 0, 9, 1, 8], embed, backward_count=2)
        outputs |= {
            f"{key}, second call": y for key, y in run_layer(layer, 6, 9, None, embed).items()
        }
        return outputs | {"table": get_gradient(table.weight)}

    assert_results_close(compute_results(backend, False), compute_results("numpy", True))


@pytest.mark.parametrize("cell", [nn.GRUCell, PeepholeCell])
def test_frozen_weights(backend, cell):
    layer, reference = build_layer(cell, backend, False), build_layer(cell, "numpy", True)
    names = [name for name, _ in layer.named_parameters()]
    for frozen in [*([name] for name in names), names]:
        for name, p in [*layer.named_parameters(), *reference.named_parameters()]:
            p.requires_grad = name not in frozen
        assert_results_close(run_layer(layer), run_layer(reference))
        assert [name for name, p in layer.named_parameters() if p.grad is None] == frozen
    assert not layer(tr.ones(2, 1, 3))[0].requires_grad


@pytest.mark.parametrize("cell", BUILT_IN + USER_DEFINED)
def test_no_grad_returns_the_same_values(backend, cell):
    layer, x = build_layer(cell, backend, False, bidirectional=True), tr.randn(4, 3, 3)
    for lengths in (None, [4, 0, 2]):
        expected, expected_final = layer(x, lengths=lengths)
        with tr.no_grad():
            output, final_state = layer(x, lengths=lengths)
        for y, recorded in zip(
            [output, *to_state_tuple(final_state)], [expected, *to_state_tuple(expected_final)]
        ):
            assert not y.requires_grad
            assert_close(y, recorded, 1e-6)


def test_a_fused_sequence_is_one_node(backend):
    def count_nodes(step_count, unroll):
        output, _ = build_layer(PeepholeCell, backend, unroll)(tr.ones(step_count, 1, 3))
        return len(sort_topologically([output.edge]))

    assert count_nodes(2, False) == count_nodes(9, False) <= 2  # one may transfer the input
    assert count_nodes(9, True) > 9 * 10


@pytest.mark.parametrize(
    ("setting", "values"),
    [
        ("leak", [0.5, 0.25, np.float64(0.1), 0, 1]),
        ("training", [True, False, True]),
        ("activation", ["tanh", "sigmoid", "tanh"]),
        ("detaches_state", [False, True, False]),
    ],
)
def test_a_changed_setting_invalidates_the_kernel(backend, setting, values):
    layer = build_layer(ConfigurableCell, backend, False)
    reference = build_layer(ConfigurableCell, "numpy", True)
    for value in values:
        setattr(layer.cells[0], setting, value)
        setattr(reference.cells[0], setting, value)
        assert_results_close(run_layer(layer), run_layer(reference))


def test_backward_uses_the_settings_and_parameters_that_were_recorded(backend):
    def compute_gradients(cell, mutate):
        layer = build_layer(cell, backend, False)
        loss = layer(tr.randn(4, 2, 3))[0].sum()
        if mutate:
            layer.eval().cells[0].leak = 0.9
            with tr.no_grad():
                for p in layer.parameters():
                    p *= 2
            layer(tr.randn(4, 2, 3))
        loss.backward()
        return [p.grad.tolist() for p in layer.parameters()]

    for cell in (ConfigurableCell, PeepholeCell):
        assert compute_gradients(cell, True) == compute_gradients(cell, False)


def make_cell_class(compute):
    """A vanilla RNN cell with `compute(cell, a, h_prev)` in place of tanh(a)."""

    class Custom(nn.Cell):
        def update(self, x, h, state):
            return (compute(self, x[0] + h[0], state[0]),)

    return Custom


def test_scalars_selected_by_a_comparison(backend):
    cell = make_cell_class(
        lambda _, a, h_prev: tr.tanh(a) * tr.where(a > 0, 1, 0.5) + (a > h_prev) * 0.25
    )
    assert_results_close(
        run_layer(build_layer(cell, backend, False)), run_layer(build_layer(cell, "numpy", True))
    )


class InPlace(nn.Cell):
    def update(self, x, h, state):
        h_new, a = state[0], x[0]
        a += h[0]
        h_new *= 0.5
        h_new += tr.tanh(a)
        return (h_new,)


class InPlaceForward(InPlace):
    def forward(self, x, state):
        h_prev = state * 1
        state *= 0.5
        state += super().forward(x, h_prev) - 0.5 * h_prev
        return state


@pytest.mark.parametrize("mode", [contextlib.nullcontext, tr.no_grad])
@pytest.mark.parametrize(
    ("cell", "unroll"), [(InPlace, False), (InPlace, True), (InPlaceForward, True)]
)
def test_augmented_assignment_in_a_cell_changes_no_earlier_value(backend, cell, unroll, mode):
    x, initial_state = tr.randn(4, 2, 3), tr.ones(1, 2, 5)
    expected, _ = build_layer(ConfigurableCell, "numpy", True)(x, initial_state)
    with mode():
        output, _ = build_layer(cell, backend, unroll)(x, initial_state)
    assert_close(output, expected)
    assert_close(initial_state, np.ones((1, 2, 5)))


MATRIX = np.linspace(-1, 1, 25).reshape(5, 5)
UNFUSABLE = {
    "branch": (
        "value|not a pointwise",
        lambda _, a, h_prev: tr.tanh(a) if (a > 0).sum() > 7 else a,
    ),
    "bool": ("value", lambda _, a, h_prev: tr.tanh(a) if all(map(bool, a.tolist())) else a),
    "randn": ("random", lambda _, a, h_prev: tr.tanh(a + tr.randn(a.shape))),
    "dropout": ("random", lambda _, a, h_prev: nn.Dropout(0.5)(tr.tanh(a))),
    "numpy-random": ("random", lambda _, a, h_prev: tr.tanh(a) + 0 * np.random.rand()),
    "python-random": ("random", lambda _, a, h_prev: tr.tanh(a) + 0 * random.random()),
    "array": ("array", lambda _, a, h_prev: tr.tanh(a * MATRIX[0])),
    "matmul": ("array", lambda _, a, h_prev: tr.tanh(a @ MATRIX)),
    "softmax": ("not a pointwise", lambda _, a, h_prev: F.softmax(a, dim=1)),
    "batch-mean": ("not a pointwise", lambda _, a, h_prev: tr.tanh(a - a.mean(0))),
    "slice": ("not a pointwise", lambda _, a, h_prev: tr.tanh(a[:, ::-1])),
    "projection-bias": ("parameter", lambda cell, a, h_prev: tr.tanh(a + h_prev * cell.bias_hh)),
}


@pytest.mark.parametrize("name", UNFUSABLE)
def test_an_unfusable_cell_runs_unrolled_with_one_warning(backend, name):
    cause, compute = UNFUSABLE[name]
    options = {"num_layers": 2, "bidirectional": True}
    layer = build_layer(make_cell_class(compute), backend, False, **options)
    expected = run_layer(build_layer(make_cell_class(compute), "numpy", True, **options))
    with pytest.warns(
        UserWarning, match=f"Custom.update .*({cause}).* unrolled"
    ) as warning_records:
        assert_results_close(run_layer(layer), expected)
        assert_results_close(run_layer(layer), expected)
    assert [warning.filename for warning in warning_records] == [__file__]


def test_a_branch_on_a_scalar(backend):
    cell = make_cell_class(lambda _, a, h_prev: tr.tanh(a) if a > 0 else a / 2)
    with pytest.warns(UserWarning, match="branches on a tensor's value"):
        outputs = run_layer(
            build_layer(cell, backend, False, hidden_size=1), batch_size=1, step_count=9
        )
    assert_results_close(
        outputs,
        run_layer(build_layer(cell, "numpy", True, hidden_size=1), batch_size=1, step_count=9),
    )


@pytest.mark.parametrize("is_computed", [False, True])
def test_a_captured_tensor_gets_its_gradient(backend, is_computed):
    def compute_captured_gradient(name, unroll):
        captured_tensor = make_leaf(np.linspace(0.5, 1, 5), name)
        gain = captured_tensor * 2 if is_computed else captured_tensor
        run_layer(
            build_layer(make_cell_class(lambda _, a, h_prev: tr.tanh(a * gain)), name, unroll)
        )
        return captured_tensor.grad

    with pytest.warns(UserWarning, match="outside the cell"):
        assert_close(
            compute_captured_gradient(backend, False), compute_captured_gradient("numpy", True)
        )


def test_a_matrix_parameter_runs_unrolled(backend):
    class Projected(nn.Cell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.projection = nn.Linear(hidden_size, hidden_size)

        def update(self, x, h, state):
            return (self.projection(tr.tanh(x[0] + h[0])),)

    with pytest.warns(UserWarning, match="uses matmul, which is not a pointwise"):
        assert_results_close(
            run_layer(build_layer(Projected, backend, False)),
            run_layer(build_layer(Projected, "numpy", True)),
        )


def test_a_parameter_with_a_batch_dimension_runs_unrolled(backend):
    class PerElementGain(nn.Cell):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.gain = nn.Parameter(tr.randn(3, hidden_size))

        def update(self, x, h, state):
            return (tr.tanh(self.gain * x[0] + h[0]),)

    expected = run_layer(build_layer(PerElementGain, "numpy", True))
    with pytest.warns(UserWarning, match="parameter whose shape"):
        assert_results_close(run_layer(build_layer(PerElementGain, backend, False)), expected)


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize("statement", ["cell.last = a", "cell.seen = True", "cell.count += 1"])
def test_assigning_to_the_cell_is_an_error(backend, statement, unroll):
    layer = build_layer(
        make_cell_class(lambda cell, a, h_prev: exec(statement) or a), backend, unroll
    )
    layer.cells[0].count = count = tr.zeros(())
    with pytest.raises(RuntimeError, match=r"assigns to self\.(last|seen|count)"):
        layer(tr.ones(2, 1, 3))
    assert layer.cells[0].count is count
    assert count.item() == 0


@pytest.mark.parametrize("unroll", [False, True])
@pytest.mark.parametrize(
    ("update", "error", "message"),
    [
        (lambda self, x, h, state: x[0], TypeError, r"return \(h,\)"),
        (lambda self, x, h, state: (x[0], h[0]), TypeError, "tuple"),
        (lambda self, x, h, state: (x[0].sum(0),), ValueError, r"\(2, 5\).*\(5,\)"),
        (lambda self, x, h, state: (tr.tanh(self.p),), ValueError, r"\(2, 5\).*\(5,\)"),
        (lambda self, x, h, state: (x[0] > 0,), ValueError, "floats"),
        (lambda self, x, h, state: (x[1],), IndexError, "out of range"),
        (nn.Cell.update, NotImplementedError, "update"),
    ],
)
def test_an_invalid_update_raises_its_original_error(backend, update, error, message, unroll):
    layer = build_layer(type("Broken", (nn.Cell,), {"update": update}), backend, unroll)
    layer.cells[0].p = nn.Parameter(tr.ones(5, backend=backend))
    with pytest.raises(error, match=message):
        layer(tr.ones(3, 2, 3))


def test_the_textbook_gru_resets_before_the_matmul(backend):
    cell = nn.TextbookGRUCell(3, 5).double().to(backend)
    x, h = (tr.randn(2, size, dtype=tr.float64).numpy() for size in (3, 5))
    W, U, b, c = (np.split(p.numpy(), 3) for p in cell.parameters())
    r, z = (1 / (1 + np.exp(-(x @ W[k].T + b[k] + h @ U[k].T + c[k]))) for k in (0, 1))
    n = np.tanh(x @ W[2].T + b[2] + (r * h) @ U[2].T + c[2])
    assert_close(cell(x, h), (1 - z) * n + z * h)
