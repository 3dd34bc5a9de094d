"""Every deterministic function and method against PyTorch: values, dtypes, shapes and gradients."""

import inspect
import re
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn.compat import methods
from tinyrnn.compat.methods import EXTENDED_METHODS, TensorMethods

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's deprecations

generator = np.random.default_rng(0)
FLOAT_SHAPES = {"a": (3, 4), "b": (3, 4), "m": (4, 5), "v": (4,), "w": (4,), "s": (), "row": (1, 4)}
FLOAT_SHAPES |= {"x": (2, 3, 4), "y": (2, 4, 3), "square": (3, 3)}
ARRAYS = {name: generator.normal(size=shape).astype("f4") for name, shape in FLOAT_SHAPES.items()}
ARRAYS |= {
    "p": generator.uniform(0.1, 0.9, (3, 4)).astype("f4"),
    "d": generator.normal(size=(3, 4)),
    "ties": np.array([[1, 0, 1, -2], [0, 0, 0, 0], [2.5, -2, -2, 0.5]], "f4"),
    "special": np.array([np.nan, np.inf, -np.inf, 1], "f4"),
    "n": np.array([[3, -7, 2, 2], [0, 5, -1, 4], [9, 1, 1, -6]]),
    "ids": np.array([2, 0, 2]),
    "unique_ids": np.array([2, 0]),
    "columns": np.array([[3, 0], [1, 2], [0, 3]]),
    "repeated": np.array([[3, 3], [1, 2]]),
    "mask": np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 1, 1]], bool),
    "row_mask": np.array([True, False, True, False]),
}

# Names, with argument lists. Each is run as a function, as a method and in place, where PyTorch has
# that form.
CALLS = {
    "abs neg square sin cos tan atan sinh cosh exp expm1 tanh sigmoid relu": ["a", "n"],
    "sqrt rsqrt reciprocal log log1p log2 log10 asin acos": ["p"],
    "sign floor ceil trunc round": ["a * 3", "ties", "n"],
    "round": ["a, decimals=1"],
    "nan_to_num": ["special", "special, 1.0, 2.0, 3.0", "n"],
    "add sub subtract mul multiply div divide true_divide": ["a, b", "a, 2", "a, v", "n, 2.5"],
    "add sub": ["a, b, alpha=0.5", "a, 0.5, b", "n, n, alpha=2"],
    "div": [
        f"{x}, -2, rounding_mode={mode!r}"
        for x in ("n", "a.data * 5")
        for mode in ("floor", "trunc")
    ],
    "floor_divide": ["n, 2", "a.data, 0.3"],
    "remainder fmod": ["n, 4", "n, -4", "a, 0.3", "a, p"],
    "pow": ["a, 2", "p, b", "n, 2", "p, -0.5"],
    "addcmul addcdiv": ["a, b, p", "a, b, p, value=-0.1", "a, -0.1, b, p"],
    "lerp": ["a, b, 0.3", "a, b, p"],
    "atan2 maximum minimum max min logaddexp": ["a, b", "a, v"],
    "maximum minimum max min": ["ties, ties.flip(0)", "n, other=n.flip(1)", "special.data, v.data"],
    "clamp clip": ["a, -0.5, 0.5", "a, min=0", "a, max=b", "n, 0, 3", "n, max=2.5", "a, 1, -1"],
    "clamp_min clamp_max": ["a, 0.1", "n, 1"],
    "eq ne lt le gt ge": ["ties, 0", "n, ties.data", "a, v"],
    "logical_and logical_or logical_xor": ["mask, row_mask", "n, ties"],
    "bitwise_and bitwise_or bitwise_xor": ["mask, row_mask", "n, 6"],
    "logical_not bitwise_not": ["mask", "n"],
    "isnan isinf isfinite": ["special", "n"],
    "isclose allclose": ["a, a + 1e-7", "a, b", "a, b, atol=9", "special, special, equal_nan=True"],
    "equal": ["a, a + 0", "a, b", "v, row"],
    "sum mean": [
        "x",
        "x, 1",
        "x, (0, 2), True",
        "x, axis=-1, keepdims=True",
        "a, dtype=T.double",
        "s, 0",
    ],
    "sum": ["mask", "n, 0", "mask, 1, dtype=T.int32"],
    "max min argmax argmin median": ["x", "x, 1", "x, dim=-1, keepdim=True", "n[:, :3], axis=0"],
    "max min amax amin": ["ties", "ties, 1", "mask, 1"],
    "median": ["special.data", "v"],
    "amax amin logsumexp": ["x, (0, 2)", "x, 1, True"],
    "logsumexp": ["a.data.masked_fill(mask, -T.inf), 1", "a * 100, 0"],
    "any all": ["mask", "mask, 1", "ties, dim=0, keepdim=True"],
    "count_nonzero": ["n", "ties, 1"],
    "var std": ["x", "x, 1", "x, False", "x, (0, 1), False, True", "x, 2, correction=2", "ties, 1"],
    "norm": [
        "x",
        "x, 1",
        "x, 2, 1",
        "x, 3, (0, 1), True",
        "ties, dim=1",
        "a, T.inf",
        "ties.data, 0",
    ],
    "cumsum cumprod prod": ["x, 2", "ties, 1", "n, 0", "mask, 1", "m, -1, dtype=T.double"],
    "prod": ["a", "a, 1, True", "a[:0], 0"],
    "diff": ["x", "x, 2, 1"],
    "softmax log_softmax": ["x, 1", "x, dim=-1", "a, 0, dtype=T.double"],
    "sort argsort": ["x", "x, 1, True", "ties, stable=True", "n, descending=True, stable=True"],
    "topk": ["x, 1", "x, 2, 1", "x, 4", "x, 2, largest=False", "v, 1, largest=False", "v, 0"],
    "unique": ["n", "n, return_inverse=True, return_counts=True", "columns.repeat(2, 1), dim=0"],
    "bincount": ["ids", "ids, v.data[:3], 5"],
    "matmul": ["x, m", "v, m", "x, y", "v, w"],
    "mm": ["a, m", "n, n.t()"],
    "bmm": ["x, y"],
    "mv": ["a, v"],
    "dot outer": ["v, w"],
    "addmm": [
        "square, a, b.t()",
        "square, a, b.t(), beta=0.5, alpha=2",
        "square, a, b.t(), beta=0",
    ],
    "baddbmm": ["square, x, y, alpha=2"],
    "trace t": ["square", "a"],
    "gather": ["a, 1, columns", "a, dim=-1, index=repeated", "x, 2, columns[None]"],
    "take": ["a, columns"],
    "take_along_dim": ["a, columns, 1", "a, columns[:1], 1", "a, ids"],
    "index_select": ["x, 1, ids", "v, 0, ids", "a, -1, ids[0]"],
    "scatter": [
        "a, 1, columns, b[:, :2]",
        "a, 1, columns, b.data",
        "a, 1, columns, 1",
        "n, 1, columns, value=7",
    ],
    "scatter_add": ["a, 1, repeated, b[:2, :2]"],
    "index_add": ["a, 0, ids, b", "a, 0, ids, b, alpha=2"],
    "index_copy": ["a, 0, unique_ids, b[:2]"],
    "index_fill": ["a, 1, ids, -1"],
    "masked_fill": ["a, mask, -1e9", "a, row_mask, s", "n, mask, 2.0", "mask, row_mask, 0"],
    "masked_select": ["a, mask", "a, row_mask"],
    "masked_scatter": ["a, mask, m"],
    "nonzero": ["n", "mask, as_tuple=True", "n[:0]"],
    "repeat_interleave": ["a, 2", "a, 2, 1", "a, ids, dim=0"],
    "diag": ["v", "v, -1", "a", "a, 1"],
    "diagonal": ["a", "x, 1, 2, 0"],
    "triu tril": ["a", "x, 1", "mask, diagonal=-1"],
    "reshape view": ["x, (4, -1)", "s, (1, 1)"],
    "view": ["x, -1", "x, 6, 4", "x, size=(24,)"],
    "view_as reshape_as": ["x, y"],
    "size": ["x", "x, -1", "s"],
    "dim ndimension numel nelement element_size is_floating_point is_tensor": ["x", "s", "n"],
    "is_contiguous contiguous clone": ["a", "a.t()", "a[:, 1]", "row.expand(3, 4)"],
    "permute": ["x, (2, 0, 1)"],
    "transpose swapaxes movedim": ["x, 0, -1"],
    "movedim": ["x, (0, 1), (2, 0)"],
    "squeeze": ["row", "row, 0", "row, dim=1"],
    "unsqueeze": ["a, 1", "s, dim=-1"],
    "flatten": ["x", "x, 1", "x, 0, 1", "s"],
    "unflatten": ["x, -1, (2, -1)"],
    "expand broadcast_to": ["row, (3, 4)", "row, (2, -1, 4)", "v, (1, 4)", "s, (2,)"],
    "expand_as": ["v, x"],
    "select": ["x, 1, -1"],
    "narrow": ["x, 2, 1, 2", "x, -1, -3, 3"],
    "unbind": ["x", "x, dim=2"],
    "split": ["x, 3, 2", "x, [1, 2], dim=1", "a[:0], 2"],
    "chunk": ["x, 2, -1", "m, 4, 1", "a, 9", "a[:0], 2"],
    "repeat tile": ["a, (2, 3)", "v, (2, 1, 2)", "a.t(), (1, 1)"],
    "tile": ["a, (2,)"],
    "flip": ["x, [0, 2]", "x, dims=(-1,)"],
    "roll": ["a, 1", "a, -1, 1", "x, (1, 6), (0, 2)"],
    "zeros_like ones_like": ["a", "n", "n, dtype=T.float", "a, requires_grad=True"],
    "full_like": ["a, 2", "n, 2.5"],
    "new_zeros new_ones": ["n, 2, 3", "d, (2,)", "a, size=(2,), dtype=T.long"],
    "new_full": ["d, (2,), 3"],
    "new_tensor new": ["d, [1, 2]", "n, [[1], [2]]"],
    "int short char bool": ["a * 3", "mask"],
    "byte": ["ids", "mask"],
    "type_as": ["n, a", "a, d"],
    "type": ["a, T.long", "n, T.FloatTensor", "a, 'torch.DoubleTensor'", "n, T.Tensor"],
    "copy_": ["a, b", "a, v", "a, n", "n, a.data * 3", "a, d"],
    "fill_": ["a, 2", "a, s", "n, 2.5", "s, 1"],
    "zero_": ["a", "mask"],
    "fill_diagonal_": ["a, 5"],
}
DTYPE_NAMES = "float float32 double float64 long int64 int int32 short int16 int8 uint8 bool"
EXPRESSIONS = [
    *(f"T.{name}([a, b], axis=1)" for name in ("cat", "concat", "concatenate", "stack")),
    *(f"T.{name}([a, b]), T.{name}([v, w])" for name in ("hstack", "vstack")),
    *(f"T.{name}(2, 3), T.{name}(size=(2,), dtype=T.int)" for name in ("zeros", "ones")),
    *(
        f"T.{type_prefix}Tensor([1, 0]), T.{type_prefix}Tensor(2, 3).zero_(), "
        f"isinstance(n.cpu(), T.{type_prefix}Tensor)"
        for type_prefix in ("Float", "Double", "Long", "Int", "Short", "Char", "Byte", "Bool")
    ),
    *(f"T.ones(1, dtype=T.{name})" for name in DTYPE_NAMES.split()),
    *(
        f"T.einsum({arguments})"
        for arguments in [
            "'bij,bjk->bik', x, y",
            "'ij,jk', [a, m]",
            "'bij,j,jk->kb', x, v, m",
            "'...j,...j->...', x, a",
            "'i...j->j...', x",
            "'ii', square",
            "'ii->i', square",
            "'ij,ij->', a, row",
            "'ij,ij->ij', row, a",
            "'i,j', v, w",
        ]
    ),
    "T.FloatTensor(a.shape).zero_(), T.Tensor(x.size()[1:]).zero_(), T.FloatTensor((2, 3))",
    "T.LongTensor(range(3)), T.LongTensor([ids[0], ids[1]]), T.LongTensor(), T.LongTensor([1.5])",
    "n.new(2, 3).zero_(), a.new(x.shape).zero_(), a.new()",
    "T.empty(2, 3).zero_(), T.empty_like(n).zero_(), d.new_empty(2).zero_()",
    "T.full((2,), 1), T.full((2,), 1.5), T.full([2], True)",
    "T.full((1,), 0.1, dtype=T.double)",
    "T.arange(3), T.arange(1, 2, 0.25), T.arange(start=1, end=4)",
    "T.arange(end=2), T.arange(ids[0])",
    "T.linspace(0, 1, 5), T.linspace(-1, 1, steps=3, dtype=T.double)",
    "T.logspace(0, 2, 3), T.eye(2)",
    "T.from_numpy(np.arange(3.0)), T.as_tensor([1, 2]), T.as_tensor(a, dtype=T.double)",
    "T.tensor(1.5)",
    "T.where(mask, a, b), T.where(mask, 1.0, 0.0), T.where(mask), a.where(mask, b)",
    "T.broadcast_tensors(a, s, v)",
    "mask ^ row_mask, True ^ mask, reversed(a), x.mT",
    "[z := mask.clone(), z.__iand__(row_mask), z.__ior__(~mask), z.__ixor__(row_mask)]",
    "T.Size([2, 3]).numel(), x.shape[1:].numel(), x.size() + (1,), x.shape == (2, 3, 4)",
    "T.pi, T.e, T.inf, T.nan, float(T.finfo(T.float).eps), T.iinfo(T.int32).max",
    "a.cpu().type(), isinstance(a.dtype, T.dtype), T.get_default_dtype() == T.float32",
    "T.set_default_dtype(T.float32), T.set_default_tensor_type('torch.FloatTensor')",
    "a.max(1).values, a.min(1).indices, a.topk(2).indices, a.sort().values",
    "a.repeat(2, 1), a.flip(0, 1), row.expand(3, -1), a.split(split_size=2), T.pow(2, a)",
]


def list_forms(name, arguments):
    first_argument, other_arguments = re.fullmatch(
        r"((?:[^,(\[]|\(.*?\)|\[.*?\])+)(?:, (.*))?", arguments
    ).groups("")
    if name in tr.__all__ and callable(getattr(tr, name)) and name != "type":
        yield f"T.{name}({arguments})"
    if hasattr(torch.Tensor, name):
        yield (
            f"({first_argument}).clone().{name}({other_arguments})"
            if name.endswith("_")
            else f"({first_argument}).{name}({other_arguments})"
        )
    if hasattr(tr.Tensor, f"{name}_"):
        yield f"(z := ({first_argument}).clone(), z.{name}_({other_arguments}) is z)"


CASES = {}
for names, argument_lists in CALLS.items():
    for name in names.split():
        forms = [form for arguments in argument_lists for form in list_forms(name, arguments)]
        CASES.setdefault(name, []).extend(forms)
CASES |= {expression: [expression] for expression in EXPRESSIONS}


def flatten_results(result):
    if isinstance(result, tuple | list):
        return [leaf for element in result for leaf in flatten_results(element)]
    return [result]


def evaluate(library, expression, device):
    """The results of `expression`, and the gradients of a weighted sum of them."""
    names = sorted(ARRAYS.keys() & set(re.findall(r"(?<![.\w])\w+", expression)))
    inputs = {
        name: library.tensor(array, device=device, requires_grad=array.dtype.kind == "f")
        for name in names
        for array in [ARRAYS[name]]
    }
    results = flatten_results(eval(expression, {"T": library, "np": np, **inputs}))
    recorded_outputs = [y for y in results if getattr(y, "requires_grad", False)]
    if recorded_outputs:
        weights = [np.cos(np.arange(y.numel())).reshape(tuple(y.shape)) for y in recorded_outputs]
        sum((y * y.new_tensor(w)).sum().cpu() for y, w in zip(recorded_outputs, weights)).backward()
    grads = [x.new_zeros(x.shape) if x.grad is None else x.grad for x in inputs.values()]
    return [*results, *grads], [getattr(y, "requires_grad", None) for y in results]


def assert_same(actual, expected, expression):
    if isinstance(expected, torch.Tensor):
        actual, expected = actual.numpy(), expected.detach().numpy()
        np.testing.assert_allclose(actual, expected, 2e-5, 2e-6, err_msg=expression, strict=True)
    else:
        assert type(actual) is type(expected), expression
        np.testing.assert_equal(actual, expected, err_msg=expression)


@pytest.mark.parametrize("name", CASES)
def test_matches_pytorch(name, backend):
    for expression in CASES[name]:
        try:
            expected, expected_flags = evaluate(torch, expression, "cpu")
        except RuntimeError as error:
            if "can't be cast" not in str(error):
                raise
            with pytest.raises(TypeError, match="can't write floats"):
                evaluate(tr, expression, backend)
            continue
        actual, flags = evaluate(tr, expression, backend)
        assert flags == expected_flags, expression
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair, expression)


def test_every_exported_name_has_a_case():
    """The cases are the tables above, or a use in one of the other test_tensor_*.py files."""
    sources = [path.read_text("utf-8") for path in Path(__file__).parent.glob("test_tensor_*.py")]
    text = " ".join([*sources, *(form for forms in CASES.values() for form in forms)])
    modules = [module for module in vars(methods).values() if isinstance(module, ModuleType)]
    excluded_modules = (methods.autograd, methods.devices)  # test_autograd_api.py and test_run.py
    functions = {n for m in modules if m not in excluded_modules for n in getattr(m, "__all__", ())}
    assert functions <= set(tr.__all__)
    assert functions - set(re.findall(r"\b(?:T|tr)\.(\w+)", text)) == set()
    method_names = {
        name
        for name, value in (dict(vars(TensorMethods)) | EXTENDED_METHODS).items()
        if not name.startswith("__")
        and inspect.getmodule(getattr(value, "fget", value)) not in excluded_modules
    }
    assert method_names - set(re.findall(r"(?<!\bT)(?<!\btr)\.(\w+)", text)) == set()


@pytest.mark.parametrize(
    ("expression", "error", "message"),
    [
        ("x.t()", ValueError, "at most 2 dimensions"),
        ("a.size(2)", IndexError, "out of bounds"),
        ("a.narrow(0, 2, 2)", IndexError, "length=2"),
        ("a.split([1, 1])", ValueError, "sum to 3"),
        ("a.split(0)", ValueError, ">= 1"),
        ("a.chunk(0)", ValueError, "chunks"),
        ("a.repeat(2)", ValueError, "each dimension"),
        ("a.expand(6, 4)", ValueError, "broadcast"),
        ("row.data.expand(3, 4).add_(1)", RuntimeError, "expanded"),
        ("a.add_(1)", RuntimeError, "leaf"),
        ("a.unsqueeze_(0)", RuntimeError, "leaf"),
        ("a.data.fill_(v)", ValueError, "fill_"),
        ("a.gather(1, -columns).tolist()", IndexError, "out of range"),
        ("a.gather(1, ids)", ValueError, "as many dimensions"),
        ("a.gather(1, b)", TypeError, "int64"),
        ("a.index_select(0, ids + 1).tolist()", IndexError, "out of range"),
        ("a.scatter(1, columns, row)", ValueError, "src"),
        ("a.masked_fill(b, 0)", TypeError, "mask"),
        ("a.topk(5)", ValueError, "k must"),
        ("a.clamp()", ValueError, "min and max"),
        ("a.div(2, rounding_mode='up')", ValueError, "rounding_mode"),
        ("x.mm(m)", ValueError, "dimensions"),
        ("x.bmm(y[:1])", ValueError, "batch sizes"),
        ("T.einsum('ij,ij', a, m)", ValueError, "sizes"),
        ("T.einsum('ijk', a)", ValueError, "subscripts"),
        ("T.einsum('ij->k', a)", ValueError, "output label"),
        ("a.type('Tensor')", ValueError, "name of a type"),
        ("T.from_numpy([1])", TypeError, "array"),
        ("T.zeros(2, size=(2,))", TypeError, "twice"),
    ],
)
def test_rejects_what_pytorch_rejects(expression, error, message, backend):
    with pytest.raises((RuntimeError, TypeError, ValueError, IndexError)):
        evaluate(torch, expression, "cpu")
    with pytest.raises(error, match=message):
        evaluate(tr, expression, backend)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("s.backward(create_graph=True)", "create_graph"),
        ("s.backward(inputs=[s])", "inputs"),
        ("T.add(a, b, out=a)", "out"),
        ("T.zeros(2, layout=None)", "layout"),
        ("a.norm('nuc')", "nuc"),
        ("T.set_default_dtype(T.double)", "float32"),
        ("T.set_default_tensor_type(T.DoubleTensor)", "FloatTensor"),
    ],
)
def test_an_unsupported_argument_is_an_error(expression, message):
    with pytest.raises((NotImplementedError, TypeError), match=message):
        evaluate(tr, expression, "numpy")


def test_round_builtin():
    assert round(tr.tensor(2.5)).item() == 2
    assert round(tr.tensor(0.126, dtype=tr.double), 2).item() == 0.13


def test_print_options():
    x = tr.tensor([1 / 3, 2], dtype=tr.double, requires_grad=True)
    default = repr(x)
    try:
        tr.set_printoptions(precision=2)
        assert repr(x) == "tensor([0.33, 2.  ], dtype=float64, requires_grad=True)"
        tr.set_printoptions(sci_mode=True)
        assert repr(tr.tensor(12.0)) == "tensor(1.20e+01)"
        tr.set_printoptions(profile="full")
        assert "..." not in repr(tr.zeros(2000))
    finally:
        tr.set_printoptions(profile="default")
    assert repr(x) == default


def test_get_num_threads(monkeypatch):
    assert tr.get_num_threads() >= 1
    monkeypatch.setattr("tinyrnn.backend.num_threads", 3)
    assert tr.get_num_threads() == 3
