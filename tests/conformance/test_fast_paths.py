"""A fused or compiled path is taken only if it returns the eager result."""

import itertools
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support import assert_close, make_leaf
from test_cells import assert_results_close, build_layer, make_cell_class, run_layer

import tinyrnn as tr
from tinyrnn import lm, nn, optim
from tinyrnn.nn import functional as F


def assert_equals_unrolled(make_cell, backend, **options):
    """`make_cell` is called once for each layer, so that they share no state."""
    expected = run_layer(build_layer(make_cell(), "numpy", True), **options)
    assert_results_close(run_layer(build_layer(make_cell(), backend, False), **options), expected)


def add_parameter(cell_class, shape):
    class WithGain(cell_class):
        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.gain = nn.Parameter(tr.randn(shape) * 0.3 + 1)

    return WithGain


@pytest.mark.parametrize("shape", [(), (1,), (5,), (1, 5)])
@pytest.mark.parametrize(
    "read",
    [
        lambda gain, a: sum(gain.shape),
        lambda gain, a: tr.exp(gain * 2).ndim,
        lambda gain, a: sum((gain * a).shape),
        lambda gain, a: isinstance(gain, nn.Parameter),
        lambda gain, a: ((a > 0) * 2).dtype == tr.int64,
    ],
)
def test_a_traced_tensor_has_its_real_shape_and_type(backend, shape, read):
    def compute(cell, a, h_prev):
        return tr.tanh(a * cell.gain / (1 + read(cell.gain, a)))

    assert_equals_unrolled(lambda: add_parameter(make_cell_class(compute), shape), backend)


@tr.operation
def clip_gradient(xp, x):
    return x * 1


@clip_gradient.derivative
def clip_gradient_backward(xp, grad, y, x):
    return xp.clip(grad, -0.1, 0.1)


def test_a_nonlinear_backward_function_gets_the_summed_gradient(backend):
    cell = make_cell_class(lambda cell, a, h_prev: tr.tanh(a * clip_gradient(cell.gain)))
    with pytest.warns(UserWarning, match="user's operation"):
        assert_equals_unrolled(lambda: add_parameter(cell, (5,)), backend)


def test_reading_requires_grad_runs_unrolled(backend):
    cell = make_cell_class(lambda _, a, h_prev: tr.tanh(a) * (1 + h_prev.requires_grad))
    x = tr.randn(3, 2, 3)
    with pytest.warns(UserWarning, match="requires_grad"):
        assert_close(
            build_layer(cell, backend, False)(x)[0], build_layer(cell, "numpy", True)(x)[0]
        )


call_count = 0


def make_impure_function(variant):
    """Returns a function of no arguments whose result differs from call to call."""
    global call_count
    call_count = closure_count = 0
    rng, counter, log = np.random.default_rng(0), itertools.count(), []
    table, array, tensor = {"count": 0}, np.zeros(1), tr.zeros(1)
    namespace = SimpleNamespace(inner=SimpleNamespace(count=0))

    class Counter:
        count = 0

    def increment_global():
        global call_count
        call_count += 1
        return call_count

    def increment_closure():
        nonlocal closure_count
        closure_count += 1
        return closure_count

    def increment_attribute():
        namespace.inner.count += 1
        return namespace.inner.count

    def increment_class_attribute():
        Counter.count += 1
        return Counter.count

    def increment_item(container, key):
        container[key] += 1
        return int(container[key])

    return {
        "generator": lambda: int(rng.integers(100)),
        "iterator": lambda: next(counter),
        "list": lambda: log.append(0) or len(log),
        "dict": lambda: increment_item(table, "count"),
        "array": lambda: increment_item(array, 0),
        "tensor": lambda: increment_item(tensor, 0),
        "global": increment_global,
        "closure": increment_closure,
        "attribute": increment_attribute,
        "class": increment_class_attribute,
    }[variant]


IMPURE_KINDS = ["generator", "iterator", "list", "dict", "array", "tensor", "global", "closure"]
IMPURE_KINDS += ["attribute", "class"]


@pytest.mark.parametrize("variant", IMPURE_KINDS)
def test_a_side_effect_happens_once_per_time_step(backend, variant):
    def make_cell():
        read = make_impure_function(variant)
        return make_cell_class(lambda _, a, h_prev: h_prev * 1 if read() % 5 == 4 else tr.tanh(a))

    with pytest.warns(UserWarning, match="side effect"):
        assert_equals_unrolled(make_cell, backend, step_count=20)


def test_zoneout_with_the_cells_own_generator(backend):
    class Zoneout(nn.RNNCell):
        def update(self, x, h, state):
            return state if self.rng.random() < 0.15 else super().update(x, h, state)

    layer = build_layer(Zoneout, backend, False)
    layer.cells[0].rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="self.rng"):
        output = layer(tr.randn(200, 1, 3))[0].numpy()
    skip_mask = (np.diff(output, axis=0) == 0).all(axis=(1, 2))
    assert skip_mask.tolist() == (np.random.default_rng(0).random(200)[1:] < 0.15).tolist()


def apply_override(layer, variant):
    for cell in layer.cells:
        base = type(cell)
        overrides = {
            "__call__": lambda self, x, s=None, base=base: halve(base.__call__(self, x, s)),
            "forward": lambda self, x, s, base=base: halve(base.forward(self, x, s)),
            "split": lambda self, projection, base=base: base.split(self, projection * 0.5),
        }
        name = variant.removeprefix("instance ")
        if variant == name:
            cell.__class__ = type("Overriding", (base,), {name: overrides[name]})
        else:
            setattr(cell, name, overrides[name].__get__(cell))
    return layer


def halve(state):
    return (
        tuple(state_tensor / 2 for state_tensor in state) if isinstance(state, tuple) else state / 2
    )


OVERRIDES = ["__call__", "forward", "split", "instance forward", "instance split"]


@pytest.mark.parametrize("variant", OVERRIDES)
def test_an_override_is_not_bypassed(backend, variant):
    layer = apply_override(build_layer(nn.GRUCell, backend, False), variant)
    assert_results_close(
        run_layer(layer), run_layer(apply_override(build_layer(nn.GRUCell, "numpy", True), variant))
    )


@pytest.mark.filterwarnings("ignore:.*runs unrolled")
def test_a_hook_on_a_module_outside_the_cell_runs_at_every_time_step(backend):
    activation, calls = nn.Tanh(), []
    activation.register_forward_hook(lambda *_: calls.append(1))

    class Hooked(nn.Cell):
        def update(self, x, h, state):
            return (activation(x[0] + h[0]),)

    nn.Recurrent(Hooked, 3, 5).to(backend)(tr.ones(6, 1, 3))
    assert len(calls) == 6


def test_a_patch_of_the_base_class_is_not_bypassed(backend, monkeypatch):
    forward = nn.Cell.forward
    monkeypatch.setattr(nn.Cell, "forward", lambda *args: forward(*args) / 2)
    assert_equals_unrolled(lambda: nn.GRUCell, backend)


@pytest.mark.parametrize("target", ["subclass", "instance", "output"])
def test_sampling_calls_an_overridden_forward(backend, target):
    model = lm.train(text="abc" * 50, steps=1, hidden=4, batch_size=2, seq_length=4, progress=False)
    mask = np.zeros(len(model.vocabulary), np.float32)
    mask[model.vocabulary.ids["b"]] = -np.inf

    class Masked(lm.LanguageModel):
        def forward(self, ids, state=None):
            logits, state = lm.LanguageModel.forward(self, ids, state)
            return logits + mask, state

    model.to(backend)
    if target == "subclass":
        model.__class__ = Masked
    elif target == "instance":
        model.forward = Masked.forward.__get__(model)
    else:
        model.output = nn.Sequential(model.output, nn.Tanh())
        model.output[1].forward = lambda logits: logits + mask
    assert set(lm.sample(model, "a", 100, seed=0)) == {"a", "c"}


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, grad: grad - xp.mean(grad, axis=-1, keepdims=True),
        lambda xp, grad: grad * (2 if grad.shape == (2, 2) else 3),
    ],
)
def test_an_optimizer_that_is_not_pointwise(backend, formula):
    class Custom(optim.SGD):
        def update(self, xp, step, p, grad):
            return (p - self.lr * formula(xp, grad),)

    p, grad = make_leaf(np.zeros((2, 2)), backend), np.array([[1, 3], [10, 30]], np.float32)
    p.grad = tr.tensor(grad)
    Custom([p], lr=1).step()
    assert_close(p, -formula(np, grad))


@pytest.mark.parametrize("variant", ["generator", "list", "closure"])
def test_an_optimizer_with_a_side_effect_runs_once_per_parameter(backend, variant):
    read, reference = make_impure_function(variant), make_impure_function(variant)

    class Noisy(optim.SGD):
        def update(self, xp, step, p, grad):
            return (p + read(),)

    params = [make_leaf([0.0], backend) for _ in range(3)]
    tr.cat(params).sum().backward()
    Noisy(params).step()
    assert [p.item() for p in params] == [reference() for _ in params]


@pytest.mark.parametrize("unroll", [False, True])
def test_padding_causes_no_nan_gradient(backend, unroll):
    class SqrtCell(nn.Cell):
        def __init__(self, input_size, hidden_size, bias):
            super().__init__(input_size, hidden_size, bias)
            self.gain = nn.Parameter(tr.ones(hidden_size))

        def update(self, x, h, state):
            return (tr.tanh(tr.sqrt(self.gain * x[0] * x[0]) + h[0]),)

    layer = build_layer(SqrtCell, backend, unroll, bias=False, bidirectional=True)
    reference = build_layer(SqrtCell, "numpy", True, bias=False, bidirectional=True)
    x, lengths = tr.randn(5, 3, 3), [2, 4, 0]
    layer(x, lengths=lengths)[0].sum().backward()
    for b, length in enumerate(lengths[:2]):
        reference(x[:length, b])[0].sum().backward()
    for p, expected in zip(layer.parameters(), reference.parameters()):
        assert_close(p.grad, expected.grad)


@pytest.mark.parametrize("ignored_projection", ["ih", "hh"])
def test_a_projection_that_the_cell_ignores_has_no_effect(backend, ignored_projection):
    class Partial(nn.Cell):
        def update(self, x, h, state):
            return (tr.tanh((h if ignored_projection == "ih" else x)[0] + state[0]),)

    layer, reference = build_layer(Partial, backend, False), build_layer(Partial, "numpy", True)
    with tr.no_grad():
        getattr(layer.cells[0], f"weight_{ignored_projection}")[...] = np.nan
    assert_results_close(run_layer(layer), run_layer(reference))
    assert (
        getattr(layer.cells[0], f"weight_{ignored_projection}").grad is None
    )  # so no weight decay either


UNARY = [tr.tanh, tr.sigmoid, lambda a: a / (1 + abs(a)), lambda a: F.layer_norm(a, 5, eps=0.1)]
BINARY = [
    lambda a, b: a + b,
    lambda a, b: a * b,
    lambda a, b: a - b / (1 + sum(b.shape)),
    lambda a, b: tr.where(a > b + 0.123, a, b * b.ndim),
]


def make_random_cell(seed):
    rng = np.random.default_rng(seed)
    gate_count, state_count = rng.integers(1, 4, 2).tolist()
    shapes = [
        [(), (1,), (5,), (1, 5), (3, 5), (3, 1)][k] for k in rng.choice(6, 2, p=SHAPE_PROBABILITIES)
    ]
    program = rng.integers(1000, size=(6, 4)).tolist()
    read = make_impure_function(rng.choice(IMPURE_KINDS)) if rng.random() < 0.25 else lambda: 1

    class RandomCell(nn.Cell):
        gates, states = tuple("abc"[:gate_count]), tuple("hcn"[:state_count])

        def __init__(self, input_size, hidden_size):
            super().__init__(input_size, hidden_size)
            self.extra_parameters = [nn.Parameter(tr.randn(shape)) for shape in shapes]

        def update(self, x, h, state):
            values = [*x, *h, *state]
            for unary, binary, first, second in program:
                operands = [*self.extra_parameters, *values]
                a, b = values[first % len(values)], operands[second % len(operands)]
                values.append(UNARY[unary % 4](BINARY[binary % 4](a, b)))
            scale = 1 / (1 + read() % 3)
            return tuple(value * scale for value in values[-state_count:])

    return RandomCell


SHAPE_PROBABILITIES = [0.2, 0.2, 0.3, 0.2, 0.05, 0.05]


@pytest.mark.parametrize("seed", range(24))
def test_random_cells_equal_their_unrolled_form(backend, seed):
    rng, results = np.random.default_rng([seed, 1]), []
    options = {"dtype": tr.float64, "bidirectional": rng.random() < 0.5}
    lengths = rng.integers(5, size=3) if rng.random() < 0.5 else None
    override = rng.choice(OVERRIDES) if rng.random() < 0.2 else None
    for name, unroll in ((backend, False), ("numpy", True)):
        layer = build_layer(make_random_cell(seed), name, unroll, **options)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*runs unrolled")
            results.append(
                run_layer(apply_override(layer, override) if override else layer, 3, 4, lengths)
            )
    assert_results_close(*results)
