"""Backward functions against finite differences, and forward functions against NumPy's."""

import functools
import operator

import numpy as np
import pytest
from support import assert_close, make_leaf

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.backend import get_backend
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import split_columns
from tinyrnn.engine.primitives import Primitive
from tinyrnn.engine.tape import sort_topologically
from tinyrnn.engine.tensor import apply
from tinyrnn.nn import functional as F
from tinyrnn.nn import primitives as nn_primitives

SEEDS = range(6)


class Sampler:
    def __init__(self, seed, backend):
        self.random, self.backend = np.random.default_rng(seed), backend

    def sample_shape(self, min_ndim=0):
        return tuple(self.random.integers(1, 4, self.random.integers(min_ndim, 4)).tolist())

    def sample_axis(self, ndim):
        return int(self.random.integers(-ndim, ndim))

    def sample_broadcastable_shape(self, shape):
        """A random shape that broadcasts to `shape`."""
        trailing_dims = shape[self.random.integers(len(shape) + 1) * self.random.integers(2) :]
        return tuple(1 if self.random.random() < 0.3 else n for n in trailing_dims)

    def __call__(self, shape=None, positive=False):
        shape = self.sample_shape() if shape is None else shape
        signs = 1 if positive else self.random.choice([-1, 1], shape)
        return make_leaf(self.random.uniform(0.3, 2, shape) * signs, self.backend, tr.float64)

    def sample_pair(self, positive=False):
        shape = self.sample_shape()
        first = self(self.sample_broadcastable_shape(shape), positive)
        return first, self(self.sample_broadcastable_shape(shape))


# Each factory returns the tinyrnn function, the NumPy reference function, and the inputs.
CASE_FACTORIES = {}


def register_unary(name, function, reference, positive=False):
    CASE_FACTORIES[name] = lambda sampler: (function, reference, [sampler(positive=positive)])


def register_binary(function, positive=False):
    name = function.__name__
    CASE_FACTORIES[name] = lambda sampler: (function, function, sampler.sample_pair(positive))
    register_unary(
        f"{name}_scalar", lambda x: function(x, 1.7), lambda x: function(x, 1.7), positive
    )
    register_unary(f"scalar_{name}", lambda x: function(1.7, x), lambda x: function(1.7, x))


def register_case(factory):
    CASE_FACTORIES[factory.__name__.removeprefix("make_").removesuffix("_case")] = factory


for function in (operator.add, operator.sub, operator.mul, operator.truediv, operator.mod):
    register_binary(function)
register_binary(operator.pow, positive=True)
register_unary("cube", lambda x: x**3, lambda x: x**3)
register_unary("inverse_square", lambda x: x**-2, lambda x: x**-2)
register_unary("negate", operator.neg, operator.neg)
register_unary("abs", abs, abs)
register_unary("exp", tr.exp, np.exp)
register_unary("log", tr.log, np.log, positive=True)
register_unary("sqrt", tr.sqrt, np.sqrt, positive=True)
register_unary("tanh", tr.tanh, np.tanh)
register_unary("sigmoid", tr.sigmoid, lambda x: 1 / (1 + np.exp(-x)))
register_unary("relu", tr.relu, lambda x: x * (x > 0))
register_unary("T", lambda x: x.T, np.transpose)
register_unary("flatten", lambda x: x.T.reshape(-1), lambda x: x.T.reshape(-1))
register_unary("squeeze", lambda x: x.squeeze(), np.squeeze)
register_unary("sum_of_all", lambda x: x.sum(), np.sum)
register_unary("mean_of_all", lambda x: x.mean(), np.mean)
register_unary("max_of_all", lambda x: x.max(), np.max)
register_unary("backend_round_trip", lambda x: (x.to("numpy") * 2).to(x.backend), lambda x: x * 2)


@register_case
def make_where_case(sampler):
    a, b = sampler.sample_pair()
    mask_shape = sampler.sample_broadcastable_shape(np.broadcast_shapes(a.shape, b.shape))
    mask = sampler.random.random(mask_shape) < 0.5
    return lambda a, b: tr.where(mask, a, b), lambda a, b: np.where(mask, a, b), [a, b]


@register_case
def make_matmul_case(sampler):
    batch = sampler.sample_shape()[:2]
    a, b = (
        sampler((*sampler.sample_broadcastable_shape(batch), 2, 3)),
        sampler((*sampler.sample_broadcastable_shape(batch), 3, 2)),
    )
    return operator.matmul, operator.matmul, [a, b]


@register_case
def make_matmul_with_vectors_case(sampler):
    def multiply_vectors(a, v):
        return (a @ v) * (v @ a) + v @ v

    return (
        multiply_vectors,
        multiply_vectors,
        [sampler((*sampler.sample_shape()[:2], 3, 3)), sampler((3,))],
    )


@register_case
def make_sum_and_mean_case(sampler):
    x, keepdim = sampler(sampler.sample_shape(1)), bool(sampler.random.integers(2))
    dims = tuple({sampler.sample_axis(x.ndim) % x.ndim - x.ndim for _ in range(2)})
    return (
        lambda x: x.sum(dims, keepdim) * x.mean(dim=dims, keepdim=keepdim),
        lambda x: x.sum(dims, keepdims=keepdim) * x.mean(dims, keepdims=keepdim),
        [x],
    )


@register_case
def make_max_along_dim_case(sampler):
    x, keepdim = sampler(sampler.sample_shape(1)), bool(sampler.random.integers(2))
    dim = sampler.sample_axis(x.ndim)
    return (
        lambda x: x.max(dim, keepdim).values + x.max(dim, keepdim).indices,
        lambda x: x.max(dim, keepdims=keepdim) + x.argmax(dim, keepdims=keepdim),
        [x],
    )


@register_case
def make_permute_case(sampler):
    x = sampler(sampler.sample_shape(2))
    order, i, j = (
        sampler.random.permutation(x.ndim).tolist(),
        sampler.sample_axis(x.ndim),
        sampler.sample_axis(x.ndim),
    )
    return (
        lambda x: x.permute(*order).transpose(i, j).unsqueeze(i),
        lambda x: np.expand_dims(x.transpose(order).swapaxes(i, j), i),
        [x],
    )


@register_case
def make_cat_case(sampler):
    shape = list(sampler.sample_shape(1))
    dim, tensors = sampler.sample_axis(len(shape)), []
    for shape[dim] in (2, 1, 3):
        tensors.append(sampler(tuple(shape)))
    return lambda *xs: tr.cat(xs, dim), lambda *xs: np.concatenate(xs, dim), tensors


@register_case
def make_stack_case(sampler):
    shape = sampler.sample_shape()
    dim, tensors = sampler.sample_axis(len(shape) + 1), [sampler(shape), sampler(shape)]
    return lambda a, b: tr.stack([a, b, a], dim), lambda a, b: np.stack([a, b, a], dim), tensors


@register_case
def make_chunk_case(sampler):
    def combine(first, unused, last):
        return first * last

    inputs = [sampler((2, 3 * sampler.random.integers(1, 4)))]
    return lambda x: combine(*split_columns(x, 3)), lambda x: combine(*np.split(x, 3, 1)), inputs


@register_case
def make_slices_and_base_case(sampler):
    def combine_slices(x):
        return x[0] * x + x[-1] + x[[0, 0]].sum() + x

    return combine_slices, combine_slices, [sampler(sampler.sample_shape(1))]


@register_case
def make_linear_case(sampler):
    x, W, b = sampler((*sampler.sample_shape()[:2], 3)), sampler((2, 3)), sampler((2,))
    return functools.partial(apply, nn_primitives.linear), lambda x, W, b: x @ W.T + b, [x, W, b]


@register_case
def make_embedding_case(sampler):
    table = nn.Embedding(4, 3).double().to(sampler.backend)
    ids = sampler.random.integers(4, size=sampler.sample_shape())
    return lambda _: table(ids), lambda weight: weight[ids], [table.weight]


def compute_log_softmax(x, axis):
    return x - np.log(np.exp(x).sum(axis, keepdims=True))


@register_case
def make_softmax_case(sampler):
    x = sampler(sampler.sample_shape(1))
    dim = sampler.sample_axis(x.ndim)
    return (
        lambda x: F.log_softmax(x, dim) + F.softmax(x, dim),
        lambda x: compute_log_softmax(x, dim) + np.exp(compute_log_softmax(x, dim)),
        [x],
    )


@register_case
def make_cross_entropy_case(sampler):
    N, C = sampler.random.integers(1, 6, 2)
    targets = sampler.random.integers(-1, C, N)
    return (
        lambda x: F.cross_entropy(x, targets, ignore_index=-1, reduction="none"),
        lambda x: -compute_log_softmax(x, 1)[range(N), targets] * (targets >= 0),
        [sampler((N, C))],
    )


@register_case
def make_binary_cross_entropy_case(sampler):
    x = sampler()
    return (
        F.binary_cross_entropy_with_logits,
        lambda x, y: np.mean(np.logaddexp(0, x) - x * y),
        [x, sampler(x.shape)],
    )


@register_case
def make_layer_norm_case(sampler):
    def compute_layer_norm(x, gain, bias):
        centered = x - x.mean(-1, keepdims=True)
        return centered / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gain + bias

    inputs = [sampler((*sampler.sample_shape()[:2], 4)), sampler((4,)), sampler((4,))]
    return lambda x, gain, bias: F.layer_norm(x, (4,), gain, bias), compute_layer_norm, inputs


@register_case
def make_dropout_case(sampler):
    def apply_dropout(x):
        tr.manual_seed(1)
        return nn.Dropout(0.4)(x)

    return (
        apply_dropout,
        lambda x: x / 0.6 * apply_dropout(tr.ones(x.shape)).numpy().astype(bool),
        [sampler()],
    )


@pytest.mark.parametrize("name", CASE_FACTORIES)
def test_values_and_gradients(backend, name):
    for seed in SEEDS:
        function, reference, inputs = CASE_FACTORIES[name](Sampler(seed, backend))
        result = function(*inputs)
        assert (result.dtype, result.backend) == (tr.float64, backend)
        assert_close(result, reference(*(x.numpy() for x in inputs)), 1e-12)
        assert tr.gradcheck(function, inputs, atol=1e-7, rtol=1e-6)


def test_every_primitive_has_a_case(backend):
    recorded_primitives = set()
    for factory in CASE_FACTORIES.values():
        function, _, inputs = factory(Sampler(0, backend))
        recorded_primitives |= {
            node.backward for node in sort_topologically([function(*inputs).edge])
        }
    members = [*vars(primitives).values(), *vars(nn_primitives).values()]
    defined_primitives = [member for member in members if isinstance(member, Primitive)]
    assert len(defined_primitives) > 25
    replacements = get_backend(backend).operations
    assert [
        p.name
        for p in defined_primitives
        if replacements.get(p, p).backward not in recorded_primitives
    ] == []


MASK = np.arange(12).reshape(3, 4) % 5 < 2
KEYS = np.s_[
    1, -1, (), ..., None, 1:, ::-1, 2:2, (1, 2, 0), (..., 1), (None, 0, ..., None), np.int64(2),
    [2, 0, 2], [-1, 2], [], np.array(1), np.array([[0, 1], [1, 1]]), ([0, 0, 2], [1, 1, 3]),
    ([0, 0], slice(None), [1, 1]), (slice(None), [3, 3, 0]), (1, [0, 0]), range(2), MASK,
    [True, False, True], (slice(None), MASK[0]), (MASK, 1), np.array([2, 2], np.int8),
]  # fmt: skip


@pytest.mark.parametrize("key", KEYS, ids=range(len(KEYS)))
def test_indexing_matches_numpy(backend, key):
    x = Sampler(0, backend)((3, 4, 2))
    expected = x.numpy()[key]
    keys = [key]
    if isinstance(key, np.ndarray):
        keys += [tr.tensor(key), tr.tensor(key, backend=backend)]
    for index in keys:
        assert_close(x[index], expected)
        assert tr.gradcheck(operator.getitem, [x, index], atol=1e-7, rtol=1e-6)


def test_powers_at_zero(backend):
    x, exponent = make_leaf([0.0, 0.0, 0.0], backend), make_leaf([2.0, 3.0], backend)
    (x ** [0, 1, 2]).sum().backward()
    (0**exponent).sum().backward()
    assert (x.grad.tolist(), exponent.grad.tolist()) == ([0, 1, 0], [0, 0])


@pytest.mark.parametrize("cell", [nn.RNNCell, nn.LSTMCell, nn.GRUCell, nn.TextbookGRUCell])
def test_backpropagation_through_time(backend, cell):
    sampler = Sampler(0, backend)
    layer = nn.Recurrent(cell, 2, 2, bidirectional=True).double().to(backend)
    x, state = sampler((3, 3, 2)), tuple(sampler((2, 3, 2)) for _ in cell.states)
    inputs = [x, *state, *layer.parameters()]
    assert tr.gradcheck(lambda *_: layer(x, state, [3, 0, 2]), inputs, atol=1e-7, rtol=1e-6)
