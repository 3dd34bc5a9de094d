"""The tape, dtypes, NumPy interoperability, mixed backends and user-defined operations."""

import copy
import gc
import operator
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import numpy as np
import pytest
from support import assert_close, disable_gc, get_weights, make_leaf

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.backend import get_backend
from tinyrnn.engine import tape
from tinyrnn.engine.support.accumulation import InPlaceGradientSums

# ---- The tape


def test_a_chain_of_100_000_additions(backend):
    x = y = make_leaf(1.0, backend)
    for _ in range(100_000):
        y = y + x
    y.backward(retain_graph=True)  # so that `del` has the whole chain to free
    assert x.grad.item() == 100_001
    start = weakref.ref(x.array)  # the graph holds arrays, and tensors only weakly
    del x, y
    assert start() is None


def test_shared_nodes(backend):
    x = make_leaf(2.0, backend)
    u = x * x
    u.retain_grad()
    (u + u * u).backward()
    assert (x.grad.item(), u.grad.item()) == (36, 9)


def test_each_backward_function_runs_once(backend, monkeypatch):
    x = y = make_leaf(1.0, backend)
    for _ in range(20):
        y = y + y
    calls, run_backward = [], tape.run_backward
    monkeypatch.setattr(tape, "run_backward", lambda *args: calls.append(1) or run_backward(*args))
    y.backward()
    assert (x.grad.item(), len(calls)) == (2**20, 20)


def test_a_second_backward(backend):
    x = make_leaf([0.1, 0.7], backend)
    y = tr.tanh(x[[0, 1, 1]]).sum()
    y.backward(retain_graph=True)
    expected = (2 * x.grad).tolist()
    y.backward()
    assert x.grad.tolist() == expected
    with pytest.raises(RuntimeError, match="retain_graph"):
        (y + x.sum()).backward()
    assert x.grad.tolist() == expected


def test_only_leaves_with_requires_grad_get_a_gradient(backend):
    x, constant = make_leaf(2.0, backend), tr.tensor(3.0, backend=backend)
    intermediate = x * constant
    (intermediate * x.detach()).backward()
    assert (x.grad.item(), constant.grad, intermediate.grad) == (6, None, None)
    assert not x.grad.requires_grad


def test_invalid_backward_calls(backend):
    x = make_leaf([1.0, 2.0], backend)
    with pytest.raises(RuntimeError, match=r"shape \(2,\)"):
        (x * 2).backward()
    with pytest.raises(ValueError, match=r"\(1,\).*\(2,\)"):
        (x * 2).backward([1.0])
    with pytest.raises(RuntimeError, match="backward needs a tensor that requires a gradient"):
        x.detach().sum().backward()
    with pytest.raises(RuntimeError, match="retain_grad needs a tensor that requires a gradient"):
        x.detach().retain_grad()
    with pytest.raises(RuntimeError, match="detach"):
        (x * 2).requires_grad = False
    with pytest.raises(TypeError, match="float"):
        make_leaf([1], backend, tr.int64)
    (x * 2).backward([1, 10])
    assert x.grad.tolist() == [2, 20]


def test_no_grad_nests_decorates_and_restores_the_mode_on_error(backend):
    x = make_leaf(1.0, backend)

    @tr.no_grad()
    def double(x):
        return x * 2

    with pytest.raises(ZeroDivisionError), tr.no_grad():
        assert not double(x).requires_grad
        assert not (x * 2).requires_grad
        raise ZeroDivisionError
    assert not double(x).requires_grad
    assert (x * 2).requires_grad


def test_broadcasting(backend):
    a, b = make_leaf([[1.0], [2.0]], backend), make_leaf([[1.0, 2.0, 3.0]], backend)
    (a * b).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([[6], [6]], [[3, 3, 3]])
    with pytest.raises(ValueError, match=r"\(1, 3\), \(2,\)"):
        b + a[:, 0]


def test_repeated_indices(backend):
    x = make_leaf([5.0, 7.0], backend)
    x[[1, 1, 1]].sum().backward()
    assert x.grad.tolist() == [0, 3]


def test_a_slice_does_not_write_into_a_gradient_that_is_shared(backend):
    a, b = make_leaf([1.0, 1.0], backend), make_leaf([1.0, 1.0], backend)
    (a[0] + ((a + b) * 3).sum()).backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([4, 3], [3, 3])


@pytest.mark.parametrize(
    "mutate",
    [
        lambda a: nn.utils.clip_grad_norm_(a, 0.1),
        lambda a: nn.utils.clip_grad_value_(a, 0.1),
        lambda a: optim.SGD([a], lr=1, momentum=0.9, weight_decay=1).step(),
        lambda a: a.sum().backward(),
        lambda a: operator.imul(a.grad, 0),
        lambda a: operator.setitem(a.grad, 0, 9),
    ],
)
def test_gradients_are_not_aliased(backend, mutate):
    a, b = make_leaf([1.0, 2.0], backend), make_leaf([3.0, 4.0], backend)
    (a + b).backward([1, 2])
    mutate(a)
    assert (a.tolist(), a.grad.tolist()) != ([1, 2], [1, 2])
    assert (b.tolist(), b.grad.tolist()) == ([3, 4], [1, 2])


def test_arrays_mutated_after_recording(backend):
    source, factor, seed = (np.array([2.0, 3.0], np.float32) for _ in range(3))
    ids, id_list, mask, start = np.array([1, 1]), [0, 0], np.array([True, False]), tr.tensor(0)
    x, scale, id_tensor = (
        make_leaf(source, backend),
        tr.tensor(factor, backend=backend),
        tr.tensor(ids),
    )
    y = x * x + x * factor + x * scale + x[ids] + x[id_list] + x[id_tensor] + tr.where(mask, x, 0)
    y = y + x[start:]
    for mutated_operand in (source, factor, ids, id_list, mask, scale, id_tensor):
        mutated_operand[0] = not mutated_operand[0]
    start += 1
    x.numpy()[:] = 0
    with tr.no_grad():
        x *= 5
    y.backward([1, 1])
    assert x.grad.tolist() == [4 + 2 + 2 + 2 + 1 + 1, 6 + 3 + 3 + 2 + 2 + 1]
    x.grad = None
    x.backward(seed)
    seed[:] = 0
    assert x.grad.tolist() == [2, 3]


class Tagger(nn.Module):
    def __init__(self):
        self.embedding, self.out = nn.Embedding(7, 4), nn.Linear(5, 7)
        self.lstm = nn.LSTM(4, 5, num_layers=2, dropout=0.2)

    def forward(self, ids, targets, lengths=None):
        output, _ = self.lstm(self.embedding(ids), lengths=lengths)
        return nn.functional.cross_entropy(self.out(output).reshape(-1, 7), targets)


def make_batch():
    return np.array([[1, 2], [3, 4], [5, 6]]), np.arange(6), np.array([3, 2])


@pytest.mark.parametrize("wrap", [np.asarray, tr.tensor])
def test_a_model_and_its_batch_mutated_after_recording(backend, wrap):
    def compute_gradients(mutate):
        tr.manual_seed(0)
        model, arguments = Tagger().to(backend), [wrap(argument) for argument in make_batch()]
        loss = model(*arguments)
        if mutate:
            for argument in arguments:
                argument[...] = 1
            model(*arguments).backward()
            optim.Adam(model.parameters(), lr=1).step()
            model.load_state_dict(Tagger().state_dict())
            model.zero_grad()
        loss.backward()
        return [p.grad.tolist() for p in model.parameters()]

    assert compute_gradients(mutate=True) == compute_gradients(mutate=False)


def test_the_graph_is_freed_during_backward_without_gc(backend):
    is_alive = []

    @tr.operation
    def spy(xp, x):
        return x + 0

    @spy.derivative
    def spy_backward(xp, grad, y, x):
        is_alive.append(later_array_ref() is not None)
        return grad

    with disable_gc():
        intermediate = tr.tanh(tr.tanh(spy(make_leaf([1.0], backend))))
        later_array_ref, loss = weakref.ref(intermediate.array), (intermediate * 2).sum()
        del intermediate
        assert later_array_ref() is not None
        loss.backward()
    assert is_alive == [False]


def test_no_objects_leak_over_1000_steps(backend):
    embedding, lstm = nn.Embedding(7, 4).to(backend), nn.LSTM(4, 5).to(backend)
    parameters, state = [*embedding.parameters(), *lstm.parameters()], None
    optimizer = optim.Adam(parameters)

    def train(steps):
        nonlocal state
        for _ in range(steps):
            output, state = lstm(embedding([[1, 2]]), state)
            state = tuple(state_tensor.detach() for state_tensor in state)
            optimizer.zero_grad()
            nn.functional.cross_entropy(output[0], [0, 4]).backward()
            nn.utils.clip_grad_norm_(parameters, 0.1)
            optimizer.step()

    train(3)  # the first steps compile, and allocate the optimizer's state
    with disable_gc():
        snapshot = len(gc.get_objects())
        train(1000)
        assert len(gc.get_objects()) - snapshot < 100  # a leak adds at least one object per step


@pytest.mark.parametrize("select", [lambda x, t: x[t], lambda x, t: x[:, t], lambda x, t: x[[t]]])
def test_slicing_in_a_loop_allocates_one_gradient_buffer(backend, select, monkeypatch):
    x = make_leaf(np.zeros((40, 40)), backend)
    loss = sum(select(x, t).sum() for t in range(40))
    buffers, add = [], InPlaceGradientSums.add

    def spy(grads, edge, grad, *args):
        add(grads, edge, grad, *args)
        if edge is x.edge:
            buffers.append(grads.sums[edge])
            assert grad.values.size == 40

    monkeypatch.setattr(InPlaceGradientSums, "add", spy)
    loss.backward()
    assert len(buffers) == 40
    assert all(array is buffers[0] for array in buffers)
    assert_close(x.grad, np.ones((40, 40)))


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
@pytest.mark.parametrize(("function", "minimum"), [(tr.sigmoid, 0), (tr.tanh, -1)])
def test_extreme_values(backend, function, minimum, dtype):
    x = make_leaf([-np.inf, -1000, 1000, np.inf], backend, dtype)
    y = function(x)
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([minimum, minimum, 1, 1], [0, 0, 0, 0])


@pytest.mark.parametrize("function", [tr.sigmoid, tr.tanh, tr.relu, abs, tr.Tensor.max])
def test_nan_propagates(backend, function):
    assert np.isnan(function(tr.tensor([np.nan], backend=backend)).item())


@pytest.mark.parametrize("invalid_value", [2, -3])
def test_an_index_out_of_range(backend, invalid_value):
    x = tr.ones(2, backend=backend)
    for key in (
        invalid_value,
        [0, invalid_value],
        tr.tensor([invalid_value]),
        tr.tensor([invalid_value], backend=backend),
    ):
        with pytest.raises(IndexError):
            x[key].tolist()
        with pytest.raises(IndexError):
            x[key] = 0
            x.tolist()
    with pytest.raises(IndexError, match="long"):
        x[tr.tensor([1.0])]


def test_concurrent_training_equals_sequential_training(backend):
    def train(seed, synchronize=lambda: None):
        tr.manual_seed(seed)
        model = Tagger().to(backend)
        optimizer = optim.Adam(model.parameters(), lr=0.01)
        for step in range(10):
            if step % 2 == seed:  # one thread records while the other is inside no_grad
                with tr.no_grad():
                    synchronize()
                    model(*make_batch())
                    synchronize()
            else:
                synchronize()
                optimizer.zero_grad()
                model(*make_batch()).backward()
                optimizer.step()
                synchronize()
            model(*make_batch()).backward()
            optimizer.step()
        return get_weights(model)

    expected, barrier = [train(0), train(1)], Barrier(2, timeout=120)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, [0, 1], [barrier.wait] * 2)) == expected


def test_a_seed_reproduces_a_run_on_every_backend(backend):
    def compute_losses(name):
        tr.manual_seed(3)
        model, losses = Tagger().to(name), []
        optimizer = optim.SGD(model.parameters(), lr=0.5)
        for _ in range(5):
            optimizer.zero_grad()
            losses.append(model(*make_batch()) + tr.randn((), backend=name))
            losses[-1].backward()
            optimizer.step()
        return tr.stack(losses)

    assert compute_losses(backend).tolist() == compute_losses(backend).tolist()
    assert_close(compute_losses(backend), compute_losses("numpy"))


# ---- Dtypes


def test_the_dtypes_of_new_tensors(backend):
    for data, dtype in [
        (1.5, "float32"),
        ([1, 2.5], "float32"),
        ([], "float32"),
        ([1, 2], "int64"),
        ([True], "bool"),
        (np.ones(2), "float64"),
        (np.ones(2, np.int32), "int32"),
        ([tr.tensor(1), tr.tensor(2)], "int64"),
        ([[tr.tensor(1.0), 2.0], [3, 4]], "float32"),
    ]:
        x = tr.tensor(data, backend=backend)
        assert (x.dtype, x.backend) == (dtype, backend)
    for make in (tr.zeros, tr.ones, tr.eye, tr.randn):
        x = make(2, 3, backend=backend)
        assert (x.dtype, x.shape, x.backend) == (tr.float32, (2, 3), backend)
        assert make(2, dtype=tr.float64, requires_grad=True, backend=backend).dtype == tr.float64
    assert (tr.arange(3).dtype, tr.arange(0, 1, 0.5).dtype) == (tr.int64, tr.float32)
    assert tr.tensor(0.1, tr.float64, backend=backend).item() == 0.1
    for invalid_value in ("text", None, [1j], np.ones(2, np.float16)):
        with pytest.raises(TypeError):
            tr.tensor(invalid_value, backend=backend)


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
@pytest.mark.parametrize("op", [operator.add, operator.mul, operator.truediv, operator.pow])
def test_operands_do_not_promote_the_float_dtype(backend, op, dtype):
    integers = tr.tensor([1, 2], backend=backend)
    for other in (
        2,
        np.sqrt(2),
        np.float32(2),
        np.int64(2),
        np.ones(2),
        [1, 2],
        integers,
        integers > 0,
    ):
        x = make_leaf([1.0, 2.0], backend, dtype)
        for y in (op(x, other), op(other, x)):
            y.sum().backward()
            assert (y.dtype, x.grad.dtype, y.backend) == (dtype, dtype, backend)


def test_integer_and_float_result_dtypes(backend):
    n = tr.tensor([1, 2], backend=backend)
    assert all(y.dtype == tr.int64 for y in (n * 2, n // 2, n % 2, (n > 1).sum(), n @ n, n.max()))
    floats = (n / 2, n * 0.5, n.mean(), (n > 1).mean(), tr.exp(n), tr.where(n > 1, 0.5, 1))
    assert all((y.dtype, y.backend) == (tr.float32, backend) for y in floats)
    assert ((n / 2).tolist(), (n // 2).tolist(), (5 // n).tolist()) == ([0.5, 1], [0, 1], [5, 2])
    assert tr.tanh(0.5).dtype == tr.float32


def test_multiplying_float32_and_float64_matrices_is_an_error(backend):
    a, b = make_leaf([1.0], backend), make_leaf([1.0], backend, tr.float64)
    with pytest.raises(TypeError, match=r"\.float\(\) or \.double\(\)"):
        a @ b
    for layer in (nn.Linear(1, 1), nn.GRU(1, 1), nn.GRU(1, 1, unroll=True)):
        with pytest.raises(TypeError, match=r"\.float\(\) or \.double\(\)"):
            layer.to(backend)(b.reshape(1, 1, 1))
    (a.double() * b + (a * b.float()).double() + a.long()).sum().backward()
    assert (a.grad.dtype, a.grad.item(), b.grad.dtype) == (tr.float32, 2, tr.float64)


# ---- NumPy and Python


@pytest.mark.parametrize(
    ("expression", "expected_grad"),
    [
        ("np.ones(2) - x", -1),
        ("np.float64(2) * x", 2),
        ("[3, 3] * x", 3),
        ("np.eye(2) @ x", 1),
        ("x @ [[1, 1], [1, 1]]", 2),
        ("np.multiply(2, x)", 2),
        ("tr.ones(2) * [x[0], x[1]]", 1),
        ("tr.tanh([x[0] - 1, x[1] - 2])", 1),
        ("tr.stack([x, np.ones(2)])", 1),
        ("sum(x)", 1),
    ],
)
def test_mixed_operands_are_recorded(backend, expression, expected_grad):
    x = make_leaf([1.0, 2.0], backend)
    eval(expression).sum().backward()
    assert x.grad.tolist() == [expected_grad, expected_grad]


@pytest.mark.parametrize(
    "expression",
    [
        "np.tanh(x)",
        "np.sum(x)",
        "np.asarray(x)",
        "np.array([x[0], x[1]])",
        "np.stack([x, x])",
        "np.dot(np.ones(2), x)",
        "np.ones(2).dot(x)",
        "np.where([True, False], x, 0)",
        "np.ones(2).__iadd__(x)",
        "np.ones(2).__setitem__(..., x)",
    ],
)
def test_numpy_functions_reject_a_tensor_that_requires_grad(backend, expression):
    with pytest.raises(TypeError, match="remove this tensor from the computational graph"):
        eval(expression, {"np": np, "x": make_leaf([1.0, 2.0], backend)})


def test_numpy_reads_a_tensor_that_requires_no_gradient(backend):
    x = tr.tensor([1.0, 3.0], backend=backend)
    assert (np.mean(x), np.square(x).tolist()) == (2, [1, 9])
    with pytest.raises(ValueError, match="read-only"):
        np.square(x, out=x)


def test_a_tensor_as_a_python_value(backend):
    x = tr.tensor([[0.25, 2.0]], backend=backend)
    assert (len(x), x.ndim, [row.tolist() for row in x]) == (1, 2, [[0.25, 2]])
    assert (f"{x[0, 0]:.1%}", f"{x[0, 1]}", "ab"[x.argmax()]) == ("25.0%", "2.0", "b")
    assert (float(x[0, 0]), int(x[0, 1]), bool(x[0, 0] > 1)) == (0.25, 2, False)
    assert ((x > 1) | ~(x >= 0.25) & (x != 0)).tolist() == [[False, True]]
    assert repr(x).startswith("tensor([[0.25, 2.  ]]")
    assert (backend in repr(x)) == (backend != "numpy")
    with pytest.raises(ValueError, match="can't be converted to a scalar"):
        bool(x)
    with pytest.raises(TypeError, match="one integer"):
        "ab"[x[0, 0]]
    with pytest.raises(TypeError, match="item"):
        list(x[0, 0])


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_model_is_independent(backend, clone):
    model = Tagger().to(backend).eval()
    model_copy, snapshot = clone(model), get_weights(model)
    assert model_copy(*make_batch()).item() == model(*make_batch()).item()
    model_copy(*make_batch()).backward()
    optim.SGD(model_copy.parameters(), lr=1).step()
    assert model_copy.backend == backend
    assert get_weights(model) == snapshot != get_weights(model_copy)
    with pytest.raises(RuntimeError, match="detach"):
        clone(model(*make_batch()))


# ---- Backends


def test_host_constants_are_transferred_implicitly(backend):
    w, host = make_leaf([1.0, 2.0], backend), tr.ones(2)
    for x in (w, w.detach()):
        results = (host * x, x @ host, tr.cat([host, x]), tr.where(host > 0, 0, x), x[host.long()])
        assert {y.backend for y in (*results, host < x, host[x.argmax()[None]])} == {backend}
    assert host.backend == "numpy"


def test_a_backend_mismatch_error_names_both_backends(backend):
    other = "fake" if backend != "fake" else "numpy"
    local, remote = make_leaf([[1.0]], backend), make_leaf([[1.0]], other)
    pattern = f"(?=.*{backend})(?=.*{other})"
    for combine in (operator.mul, operator.matmul, lambda *pair: tr.stack(pair)):
        for pair in ((local, remote), (remote, local)):
            with pytest.raises(ValueError, match=pattern):
                combine(*pair)
    with pytest.raises(ValueError, match=pattern):
        nn.GRU(1, 1).to(backend)(remote)
    (local.to(other) * remote * 3).backward()
    assert (local.grad.backend, local.grad.item()) == (backend, 3)
    with pytest.raises(ValueError, match=pattern):
        nn.utils.clip_grad_norm_([local, remote], 1)
    if not get_backend(backend).on_host:
        with pytest.raises(ValueError, match=f"(?=.*{backend})(?=.*numpy)"):
            local.detach() * make_leaf([1.0], "numpy")


def test_moving_a_module_keeps_its_parameters_and_gradients(backend):
    model = Tagger()
    model(*make_batch()).backward()
    parameters, snapshot = list(model.parameters()), get_weights(model)
    assert model.to(backend) is model
    assert all(map(operator.is_, model.parameters(), parameters))
    assert {model.backend, *(p.grad.backend for p in parameters)} == {backend}
    assert get_weights(model) == snapshot


def test_a_module_moved_between_forward_and_backward(backend):
    layer = nn.Linear(2, 1).to("fake" if backend != "fake" else "numpy")
    loss = layer([1.0, 2.0]).sum()
    layer.to(backend)
    loss.backward()
    grads = [(p.grad.tolist(), p.grad.backend) for p in layer.parameters()]
    assert grads == [([[1, 2]], backend), ([1], backend)]
    layer.zero_grad()
    loss = layer([1.0, 2.0]).sum()
    layer.double()
    loss.backward()
    grad = layer.weight.grad
    assert (grad.tolist(), grad.dtype, grad.backend) == ([[1, 2]], tr.float64, backend)


# ---- User-defined operations


def make_operation(forward, backward):
    op = tr.operation(forward)
    op.derivative(backward)
    return op


def test_an_operation_with_options_broadcasting_and_a_lazy_gradient(backend):
    def fail_if_called():
        raise AssertionError("the gradient of b is not required")

    weighted_sum = make_operation(
        lambda xp, a, b, *, coefficients: coefficients[0] * a + coefficients[1] * b,
        lambda xp, grad, y, a, b, *, coefficients: (coefficients[0] * grad, fail_if_called),
    )
    a, coefficients = make_leaf([1.0], backend), [2, 3]
    y = weighted_sum(a, tr.ones(4), coefficients=coefficients)
    coefficients[0] = 0
    y.sum().backward()
    assert (y.tolist(), a.grad.tolist()) == ([5] * 4, [8])
    with pytest.raises(TypeError, match="by position"):
        weighted_sum(a, a, coefficients=a)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda xp, grad, y, x: (grad, grad), "2 gradients for 1 inputs"),
        (lambda xp, grad, y, x: grad.T, r"\(3, 2\).*\(2, 3\)"),
        (lambda xp, grad, y, x: grad.sum(), r"\(\).*\(2, 3\)"),
    ],
)
def test_a_backward_function_with_the_wrong_count_or_shape(backend, backward, message):
    y = make_operation(lambda xp, x: x * 2, backward)(make_leaf(np.ones((2, 3)), backend))
    with pytest.raises(ValueError, match=message):
        y.sum().backward()


def test_a_missing_backward_function_or_a_non_array_output(backend):
    x = make_leaf(1.0, backend)
    with pytest.raises(NotImplementedError, match="derivative"):
        tr.operation(lambda xp, x: x * 2)(x).backward()
    with pytest.raises(TypeError, match="one array, not tuple"):
        tr.operation(lambda xp, x: (x, x))(x)


@pytest.mark.parametrize(
    "corrupt", [lambda g: g * 1.01, lambda g: g[::-1], lambda g: g * np.nan, lambda g: None]
)
def test_gradcheck_detects_an_incorrect_backward_function(backend, corrupt):
    x = make_leaf([1.0, 2.0], backend, tr.float64)
    with pytest.raises(AssertionError, match="input 0 is wrong"):
        tr.gradcheck(make_operation(lambda xp, x: x + 1, lambda xp, grad, y, x: corrupt(grad)), x)
    assert (x.tolist(), x.grad) == ([1, 2], None)


def test_gradcheck_rejects_invalid_inputs(backend):
    with pytest.raises(ValueError, match="float64"):
        tr.gradcheck(tr.tanh, make_leaf([1.0], backend))
    with pytest.raises(ValueError, match="requires_grad"):
        tr.gradcheck(tr.tanh, tr.ones(1, dtype=tr.float64, backend=backend))
