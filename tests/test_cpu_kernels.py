"""The compiled backend's components, against NumPy in float64."""

import numpy as np
import pytest

import tinyrnn as tr

pytest.importorskip("numba")

from tinyrnn_backends.cpu import cache, matmul, memory, training

DTYPES = [tr.float32, tr.float64]


@pytest.fixture
def set_thread_count(monkeypatch):
    return lambda count: monkeypatch.setattr("tinyrnn.backend.num_threads", count)


def make_random_matrix(generator, rows, columns, dtype):
    """Return a matrix that is C-contiguous, transposed, sliced, reversed or strided."""
    base = generator.standard_normal((2 * rows + 1, 2 * columns + 1)).astype(dtype)
    view = base[:rows, :columns]
    return [view.copy(), view.T.copy().T, view, view[::-1], base[1::2, 1::2]][generator.integers(5)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_gemm_of_any_shape_and_layout(dtype, set_thread_count):
    generator = np.random.default_rng(0)
    for _ in range(150):
        set_thread_count(int(generator.integers(1, 6)))
        m, k, n = (int(2 ** generator.uniform(0, 10)) for _ in range(3))
        a, b = (
            make_random_matrix(generator, m, k, dtype),
            make_random_matrix(generator, k, n, dtype),
        )
        bias = generator.standard_normal(n).astype(dtype)
        expected = a.astype(float) @ b.astype(float) + bias
        tolerance = 4 * np.finfo(dtype).eps * (k + 4)
        np.testing.assert_allclose(matmul.run_gemm(a, b, bias), expected, 0, tolerance)


FUNCTIONS = ["exp", "expm1", "log", "log1p", "tanh", "sqrt", "sign", "abs", "sin", "cos"]
EXPONENTS = [0, 1, 2, 3, -1, 0.5, -0.5, 1.5, 0.3]


def apply_functions(xp, x):
    return [
        *(getattr(xp, name)(x) for name in FUNCTIONS),
        *(x**n for n in EXPONENTS),
        xp.maximum(x, 0),
        xp.minimum(1, x),
    ]


@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_are_accurate_to_a_few_ulps(dtype):
    magnitudes = 10 ** np.random.default_rng(0).uniform(-12, np.log10(80), 20_000)
    x = np.concatenate(
        [magnitudes, -magnitudes, [0, 1, -1, 1e3, -1e3, 1e6, np.inf, np.nan]]
    ).astype(dtype)
    (actual,) = training.apply_updates(lambda xp, step, x: apply_functions(xp, x), 1, [[x]])
    with np.errstate(all="ignore"):
        expected = [y.astype(dtype) for y in apply_functions(np, x.astype(float))]
    for name, a, b in zip([*FUNCTIONS, *EXPONENTS, "maximum", "minimum"], actual, expected):
        # 0.3 itself is rounded in float32, and a power magnifies that by log x.
        ulps = 16 if name == 0.3 else 4
        np.testing.assert_allclose(a, b, ulps * np.finfo(dtype).eps, err_msg=str(name))


def test_a_block_is_reused_only_after_its_last_view_is_deleted():
    first_array = memory.empty((301, 100), tr.float32)
    address, view = first_array.ctypes.data, first_array[5:].T[3]
    assert address % 64 == 0
    del first_array
    second_array = memory.empty((301, 100), tr.float32)
    assert second_array.ctypes.data != address
    del view
    assert memory.empty((301, 100), tr.float32).ctypes.data == address


def run_forward_backward(hidden_size, batch_size):
    tr.manual_seed(0)
    layer = tr.nn.GRU(7, hidden_size, bidirectional=True).to("numba")
    output, _ = layer(tr.randn(9, batch_size, 7), lengths=np.arange(batch_size) % 9 + 1)
    (output * tr.randn(output.shape)).sum().backward()
    return [output.numpy(), *(p.grad.numpy() for p in layer.parameters())]


@pytest.mark.parametrize(("hidden_size", "batch_size"), [(40, 37), (333, 1), (450, 5)])
def test_results_are_deterministic_for_each_thread_count(hidden_size, batch_size, set_thread_count):
    set_thread_count(1)
    single_threaded = run_forward_backward(hidden_size, batch_size)
    for count in (2, 3, 7):
        set_thread_count(count)
        for a, b, c in zip(
            run_forward_backward(hidden_size, batch_size),
            run_forward_backward(hidden_size, batch_size),
            single_threaded,
        ):
            np.testing.assert_array_equal(a, b)
            np.testing.assert_allclose(a, c, atol=1e-4)


def test_changing_a_scalar_does_not_recompile():
    class Annealed(tr.nn.Cell):
        slope = 1.0

        def update(self, x, h, state):
            return (tr.tanh(self.slope * (x[0] + h[0])),)

    layer, counts = tr.nn.Recurrent(Annealed, 2, 3).to("numba"), set()
    optimizer = tr.optim.Adam(layer.parameters())
    for n in range(1, 5):
        layer.cells[0].slope, optimizer.lr = n / 2, 0.01 / n
        layer(tr.ones(4, 2, 2))[0].sum().backward()
        optimizer.step()
        counts.add(cache.load_kernel.cache_info().currsize)
    assert len(counts) == 1
