"""The checks for autograd. Run them with `pytest`."""

import operator

import numpy as np
from solution import (
    backward,
    backward_order,
    binary_backward,
    index_backward,
    matmul_backward,
    train,
    unary_backward,
    unbroadcast,
)

import tinyrnn as tr
from tinyrnn.teach import compare, generator, points

ENGINE = {
    "tanh": tr.tanh,
    "exp": tr.exp,
    "log": tr.log,
    "relu": tr.relu,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "matmul": operator.matmul,
    "transpose": lambda x: x.T,
    "index": lambda x, ids: x[ids],
    "sum": lambda x, axis: x.sum(axis, keepdim=True),
}


def sample_uniform(random, shape):
    """Numbers of both signs, far enough from zero to divide by."""
    return np.asarray(random.uniform(0.3, 1.5, shape) * random.choice([-1, 1], shape))


def check_unbroadcast(*cases):
    random = generator()
    for broadcast_shape, shape in cases:
        compare(unbroadcast, sample_uniform(random, broadcast_shape), shape)


def check_unary(ops, shape):
    random = generator()
    for op in ops:
        x = sample_uniform(random, shape)
        if op == "log":
            x = abs(x)
        if op == "relu":
            x.flat[:4] = 0, -1, 0.01, 2
        compare(
            unary_backward, op, sample_uniform(random, shape), x, ENGINE[op](tr.tensor(x)).numpy()
        )


def check_binary(*cases):
    random = generator()
    for a, b in cases:
        for op in ("add", "sub", "mul", "div"):
            arrays = [sample_uniform(random, shape) for shape in (np.broadcast_shapes(a, b), a, b)]
            compare(binary_backward, op, *arrays, names=("da", "db"))


def check_matmul(N, K, M):
    random = generator()
    arrays = [sample_uniform(random, shape) for shape in [(N, M), (N, K), (K, M)]]
    compare(matmul_backward, *arrays, names=("da", "db"))


def check_index(shape, ids_shape):
    random = generator()
    ids = random.integers(shape[0] - 1, size=ids_shape)  # The last row is never picked.
    ids.flat[-1] = ids.flat[0]
    compare(index_backward, sample_uniform(random, ids_shape + shape[1:]), shape, ids)


def build_graph(random, program, **shapes):
    """Run lines of (name, op, inputs, options) on random leaves, in tinyrnn's engine.

    Returns the graph, shuffled, and the engine's tensors.
    """
    nodes = {name: {"op": "leaf", "inputs": []} for name in shapes}
    tensors = {
        name: tr.tensor(sample_uniform(random, shapes[name]), requires_grad=True) for name in shapes
    }
    for name, op, inputs, *options in program:
        options = dict(*options)
        nodes[name] = {"op": op, "inputs": inputs.split(), **options}
        tensors[name] = ENGINE[op](*(tensors[source] for source in inputs.split()), **options)
        tensors[name].retain_grad()
    names = random.permutation(list(nodes)).tolist()
    return {n: {**nodes[n], "value": tensors[n].detach().numpy()} for n in names}, tensors


def check_backward(program, output, **shapes):
    random = generator()
    graph, _ = build_graph(random, program, **shapes)
    compare(backward, graph, output, sample_uniform(random, graph[output]["value"].shape))


# Each line uses the one before it, so there is only one right order.
SKIP_CONNECTIONS = [
    ("a", "tanh", "x"),
    ("b", "mul", "x a"),
    ("c", "tanh", "b"),
    ("d", "mul", "c c"),
    ("e", "add", "d b"),
    ("y", "add", "a e"),
]

# Two steps of an RNN, and a softmax. y doesn't depend on the last line.
RNN = [
    ("x1", "index", "E", {"ids": np.array([4, 0, 4])}),
    ("m1", "matmul", "h0 W"),
    ("a1", "add", "x1 m1"),
    ("h1", "relu", "a1"),
    ("x2", "index", "E", {"ids": np.array([1, 4, 2])}),
    ("m2", "matmul", "h1 W"),
    ("s2", "sub", "x2 m2"),
    ("a2", "add", "s2 b"),
    ("h2", "tanh", "a2"),
    ("exp", "exp", "h2"),
    ("total", "sum", "exp", {"axis": 1}),
    ("p", "div", "exp total"),
    ("y", "log", "p"),
    ("unused", "mul", "h1 y"),
]
RNN_LEAVES = {"E": (6, 4), "h0": (3, 4), "W": (4, 4), "b": (4,)}


def assert_order(graph, output, expected):
    """Any order will do that has the expected names, each before its inputs."""
    order = list(backward_order(graph, output))
    assert sorted(order) == sorted(expected), f"List {output} and all it depends on, once each."
    for index, name in enumerate(order):
        misordered_inputs = [source for source in graph[name]["inputs"] if source in order[:index]]
        assert not misordered_inputs, (
            f"The nodes are in the wrong order: {name} must come before {misordered_inputs[0]}."
        )


@points(2)
def test_unbroadcast():
    """unbroadcast"""
    check_unbroadcast(((2, 3), (2, 3)), ((2, 3), (3,)), ((2, 3), (2, 1)), ((5, 2, 3), (1, 3)))


@points(1)
def test_unary_backward_tanh_exp():
    """unary_backward: tanh and exp"""
    check_unary(["tanh", "exp"], (2, 3))


@points(1)
def test_unary_backward_log_relu():
    """unary_backward: log and relu"""
    check_unary(["log", "relu"], (2, 3))


@points(1)
def test_binary_backward():
    """binary_backward, for equal shapes"""
    check_binary(((2, 3), (2, 3)))


@points(1)
def test_binary_backward_broadcast():
    """binary_backward, with broadcasting"""
    check_binary(((2, 3), (3,)), ((4, 1), (1, 5)))


@points(1)
def test_matmul_backward():
    """matmul_backward"""
    check_matmul(N=2, K=3, M=4)


@points(1)
def test_matmul_backward_square():
    """matmul_backward, for square matrices"""
    check_matmul(N=3, K=3, M=3)


@points(1)
def test_index_backward():
    """index_backward"""
    check_index((6, 3), (4,))


@points(1)
def test_backward_order_skip_connections():
    """backward_order, with skip connections"""
    graph, _ = build_graph(generator(), SKIP_CONNECTIONS, x=(2, 3))
    compare(backward_order, graph, "y")


@points(1)
def test_backward_order_rnn():
    """backward_order, for an RNN"""
    graph, _ = build_graph(generator(), RNN, **RNN_LEAVES)
    assert_order(graph, "y", set(graph) - {"unused"})


@points(2)
def test_backward_pass():
    """backward, with nodes that are used twice"""
    check_backward(SKIP_CONNECTIONS, "y", x=(2, 3))
    for inputs in ("t xT", "xT t"):  # The rule of transpose returns a view of its gradient.
        program = [("t", "tanh", "x"), ("xT", "transpose", "x"), ("y", "matmul", inputs)]
        check_backward(program, "y", x=(2, 3))


@points(1)
def test_backward_pass_against_the_engine():
    """backward agrees with tinyrnn's engine on an RNN"""
    random = generator()
    graph, tensors = build_graph(random, RNN, **RNN_LEAVES)
    grad = sample_uniform(random, (3, 4))
    grads = compare(backward, graph, "y", grad)
    tensors["y"].backward(tr.tensor(grad))
    for name in set(graph) - {"unused"}:
        expected = tensors[name].grad.numpy()
        assert np.allclose(grads[name], expected, atol=1e-5 * abs(expected).max()), name


### BEGIN HIDDEN TESTS
@points(1)
def test_unbroadcast_other_shapes():
    """unbroadcast, with equal sizes, several axes and none"""
    check_unbroadcast(
        ((3, 3), (3,)),
        ((3, 3, 3), (3, 1)),
        ((2, 5, 4, 3), (4, 3)),
        ((2, 5, 4, 3), (1, 5, 1, 3)),
        ((1, 4), (4,)),
        ((1, 4), (1, 1)),
        ((2, 3), ()),
    )


@points(1)
def test_binary_backward_other_shapes():
    """binary_backward, with equal sizes, three axes and none"""
    check_binary(((3,), (3, 3)), ((2, 1, 4), (3, 1)), ((), (2, 3)), ((2, 3), ()))


@points(1)
def test_index_backward_other_shapes():
    """index_backward, with a table of ids, a vector and a square"""
    check_index((5, 4), (2, 3))
    check_index((4,), (7,))
    check_index((3, 3), (3,))


@points(1)
def test_backward_order_random_graphs():
    """backward_order, for random graphs and a lone leaf"""
    random = generator()
    for _ in range(10):
        dependencies, program = {name: {name} for name in "uvw"}, []
        for k in random.permutation(20):
            a, b = random.choice(list(dependencies), 2).tolist()
            program.append((f"n{k}", "add", f"{a} {b}"))
            dependencies[f"n{k}"] = {f"n{k}"} | dependencies[a] | dependencies[b]
        graph, _ = build_graph(random, program, u=(2,), v=(2,), w=(2,))
        output = program[-3][0]
        assert_order(graph, output, dependencies[output])
    assert_order(graph, "u", {"u"})


@points(2)
def test_backward_pass_many_paths():
    """backward, from the middle of a graph and through one with 2⁴⁰ paths"""
    check_backward(RNN, "m2", **RNN_LEAVES)
    program = []
    for k in range(40):
        program += [(f"t{k}", "tanh", f"h{k}"), (f"h{k + 1}", "add", f"h{k} t{k}")]
    check_backward(program, "h40", h0=(2, 3))


### END HIDDEN TESTS


@points(0, seconds=30)
def test_train():
    """Your engine teaches an RNN to spell"""
    words = ["hello", "world", "slope", "gates"]
    losses, predictions = train(words)
    assert losses[-1] < 0.1, f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}."
    assert list(predictions) == words
