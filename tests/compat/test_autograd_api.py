"""`torch.autograd`, devices, and the behaviours that once differed silently, against PyTorch."""

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.backend import get_backend
from tinyrnn.missing import UnsupportedAttributeError

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings(
    "ignore:To copy construct", "ignore:indexing with dtype", "ignore:Converting a tensor"
)


@pytest.fixture
def default_backend(backend):
    tr.set_default_device(backend)
    yield backend
    tr.set_default_device(None)


def make_leaf(lib):
    return lib.tensor([[1.0, -2.0], [3.0, 0.5]], requires_grad=True)


def inplace_is_seen_by_the_caller(lib):
    w = make_leaf(lib)
    states, total = [w * 2, w * 3], lib.zeros(2, 2)
    for h in states:
        h *= 0

    def accumulate(total):
        total += w * 2

    accumulate(total)
    (total + states[0]).sum().backward()
    return *states, total, w.grad


def tensor_detaches(lib):
    w = make_leaf(lib)
    (lib.tensor(w * 2) * w).sum().backward()
    return w.grad, lib.tensor([w[0, 0], w[1, 1]])


def integers_in_an_index_apply_first(lib):
    x = lib.arange(48.0).reshape(2, 3, 4, 2)
    mask = lib.tensor([[True, False, True, False]] * 3)
    selections = [
        x[0, :, [0, 1]],
        x[[0, 1], :, 2],
        x[1, ..., [1]],
        x[None, 0, :, [2, 3]],
        x[1, mask],
    ]
    x[0, :, [0, 1]] = lib.arange(12.0).reshape(3, 2, 2)
    return *selections, x


def a_slice_sees_a_write(lib):
    x = lib.zeros(2, 2)
    v = x[0]
    x[0, 0] = 5
    return (v,)


def legacy_constructor(lib):
    shapes = [lib.Tensor(*sizes).shape for sizes in [(3,), (2, 3), ()]]
    return lib.Tensor([1, 2]), lib.Tensor(np.eye(2)), lib.tensor([len(s) + sum(s) for s in shapes])


def uint8_mask(lib):
    return (lib.arange(3.0)[lib.tensor(np.array([1, 0, 1], np.uint8))],)


def float32_is_promoted(lib):
    w, x_float64 = make_leaf(lib), lib.tensor(np.array([0.5, 2.0]))
    results = [
        w * x_float64,
        w * x_float64[0],
        lib.cat([w[0], x_float64]),
        w < x_float64,
        w[0, 0] + x_float64[0],
    ]
    results[0].sum().backward()
    x = lib.ones(2)
    x += x_float64
    x[0] = x_float64[1]
    return *results, w.grad, x


def conversions(lib):
    w = make_leaf(lib)
    copy = w.to(lib.float32, copy=True)
    copy += 1
    return w.to(lib.float64), w.to(dtype=lib.int64), w.to(w.device, lib.float64), w.to(w.long()), w


def grad_modes(lib):
    w, results = make_leaf(lib), []
    with lib.set_grad_enabled(False):
        results.append(w * 2)
        with lib.enable_grad():
            results.append(w * 2)
    lib.set_grad_enabled(False)
    results += [w * 2, lib.tensor(lib.is_grad_enabled())]
    lib.set_grad_enabled(True)
    double_weights = lib.set_grad_enabled(False)(lambda: w * 2)
    with lib.inference_mode():
        results.append(w * 2)
    return *results, double_weights(), w * 2


def autograd_grad(lib):
    w, unused = make_leaf(lib), make_leaf(lib)
    h = lib.tanh(w)
    y = h @ w
    first_grads = lib.autograd.grad(y, [w, h], lib.ones(2, 2), retain_graph=True)
    second_grads = lib.autograd.grad([y.sum(), h.sum()], [w, unused], allow_unused=True)
    assert w.grad is None and second_grads[1] is None
    lib.autograd.backward([(w * w).sum(), w * 3], [None, lib.ones(2, 2)])
    return *first_grads, second_grads[0], w.grad


def hooks(lib):
    w, hook_grads = make_leaf(lib), []
    h = w * 3
    h.register_hook(hook_grads.append)
    h.register_hook(lambda grad: grad * 2)
    h.register_hook(lambda grad: grad * 100).remove()
    w.register_hook(lambda grad: grad + 1)
    (h @ w).sum().backward()
    return *hook_grads, w.grad


def custom_function(lib):
    class ScaledSign(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x, scale, offset):
            ctx.save_for_backward(x)
            ctx.scale = scale
            return (x > 0).float() * scale + offset, x * 2

        @staticmethod
        def backward(ctx, grad, grad_double):
            (x,) = ctx.saved_tensors
            assert ctx.needs_input_grad == (True, False, False)
            return grad * (x.abs() < 2.5).float() * ctx.scale + 2 * grad_double, None, None

    w = make_leaf(lib)
    y, _ = ScaledSign.apply(w, 3.0, lib.ones(2))
    (y * w).sum().backward()
    return y, w.grad


def graph_attributes(lib):
    w = make_leaf(lib)
    h, variable = w * 2, lib.autograd.Variable((w * 2).data, requires_grad=True)
    flags = [w.is_leaf, h.is_leaf, w.grad_fn is None, h.grad_fn is None, variable.is_leaf]
    flags += [isinstance(h, lib.autograd.Variable), isinstance((h,), lib.autograd.Variable)]
    return lib.tensor(flags), (w * 3).detach_(), variable, lib.ones(2).requires_grad_()


CASES = [
    inplace_is_seen_by_the_caller,
    tensor_detaches,
    integers_in_an_index_apply_first,
    a_slice_sees_a_write,
    legacy_constructor,
    uint8_mask,
    float32_is_promoted,
    conversions,
    grad_modes,
    autograd_grad,
    hooks,
    custom_function,
    graph_attributes,
]


@pytest.mark.parametrize("case", CASES)
def test_matches_pytorch(default_backend, case):
    for actual, expected in zip(case(tr), case(torch), strict=True):
        assert actual.requires_grad == expected.requires_grad
        np.testing.assert_allclose(actual.numpy(), expected.detach().numpy(), 1e-6, strict=True)


def test_matrices_of_two_dtypes_are_not_multiplied(backend):
    x = tr.ones(1, 1, 1, dtype=tr.float64)
    for layer in (nn.Linear(1, 1), nn.GRU(1, 1), nn.GRU(1, 1, unroll=True)):
        with pytest.raises(TypeError, match=r"\.float\(\) or \.double\(\)"):
            layer.to(backend)(x)


def test_a_parameter_made_from_a_parameter_is_refused():
    with pytest.raises(TypeError, match=r"decoder\.weight = embedding\.weight"):
        nn.Parameter(nn.Embedding(2, 2).weight)


def test_the_gradient_of_an_embeddings_output(backend):
    embedding, layer = nn.Embedding(2, 3).to(backend), nn.GRU(3, 4).to(backend)
    x = embedding(np.zeros((9, 2), int))
    (actual,), (expected,) = (tr.autograd.grad(layer(y)[0].sum(), x) for y in (x, x * 1))
    np.testing.assert_allclose(actual.numpy(), expected.numpy(), 1e-4, 1e-6)


def test_a_function_inside_a_cell_runs_unrolled(backend):
    class Reverse(tr.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 1)
        backward = staticmethod(lambda ctx, grad: -grad)

    class GradientReversalCell(nn.Cell):
        def update(self, x, h, state):
            return (Reverse.apply(x[0]),)

    layer = nn.Recurrent(GradientReversalCell, 1, 1).to(backend)
    with pytest.warns(UserWarning, match="unrolled"):
        layer(tr.ones(3, 1, 1))[0].sum().backward()
    assert layer.bias_ih_l0.grad.item() == -3


def test_devices(backend):
    x = tr.ones(1, device=backend, requires_grad=True)
    is_gpu = not get_backend(backend).on_host
    assert (x.is_cuda, x.device.type) == (is_gpu, "cuda" if is_gpu else "cpu")
    assert (x.cpu() is x) != is_gpu and x.cpu().device == tr.device("cpu")
    for arguments in [("cuda", 0), ("cuda",), ("cpu",)]:
        assert repr(tr.device(*arguments)) == repr(torch.device(*arguments))
    cpu_model, h0 = nn.GRU(1, 1).to("cpu"), tr.zeros(1, 1, 1, requires_grad=True)
    assert cpu_model.backend == get_backend("cpu").name
    cpu_model(tr.ones(2, 1, 1), h0)[0].sum().backward()  # host backends mix, as one CPU device
    assert h0.grad.backend == "numpy"


def test_cuda_is_available_exactly_when_cupy_works():
    if tr.cuda.is_available():
        assert tr.ones(1).cuda().backend == "cupy" and tr.cuda.device_count() == 1
    else:
        with pytest.raises(RuntimeError, match=r"CuPy|driver"):
            tr.ones(1).to(tr.device("cuda"))


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("tr.ones(1).sigmoidal", UnsupportedAttributeError, "nearest name is 'sigmoid"),
        ("tr.nn.Conv1d", UnsupportedAttributeError, "no convolutions"),
        ("tr.optim.LBFGS", UnsupportedAttributeError, "use optim.Adam"),
        ("tr.nn.functional.soft_max", UnsupportedAttributeError, "'softmax'"),
        ("from tinyrnn.nn import TransformerEncoder", ImportError, "no transformers"),
        ("tr.autograd.grad(1, [], create_graph=True)", NotImplementedError, "higher-order"),
    ],
)
def test_a_missing_name_says_what_to_use(statement, error, message):
    with pytest.raises(error, match=message):
        exec(statement)


def test_a_result_that_was_not_unpacked_is_refused():
    x = tr.zeros(1, 2, 3)
    for result in (nn.LSTMCell(3, 4)(x[0]), nn.RNN(3, 4)(x)):
        with pytest.raises(TypeError, match="unpack it"):
            nn.Linear(4, 2)(result)
    with pytest.raises(TypeError, match="pad_packed_sequence"):
        nn.Linear(3, 2)(nn.utils.rnn.pack_padded_sequence(x, [1, 1]))
