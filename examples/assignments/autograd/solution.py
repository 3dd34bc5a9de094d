"""Automatic differentiation: the derivative rules and the backward pass. See README.md."""

from itertools import pairwise

import numpy as np


def unbroadcast(grad, shape):
    """The gradient of an array of this shape, given the gradient of its broadcast copy."""
    ### BEGIN SOLUTION
    while grad.ndim > len(shape):
        grad = grad.sum(axis=0)
    for axis, size in enumerate(shape):
        if size == 1:
            grad = grad.sum(axis=axis, keepdims=True)
    return grad
    ### END SOLUTION


def unary_backward(op, grad, x, y):
    """The gradient of x, where y = op(x) and op is "tanh", "exp", "log" or "relu"."""
    ### BEGIN SOLUTION
    if op == "tanh":
        return grad * (1 - y**2)
    if op == "exp":
        return grad * y
    if op == "log":
        return grad / x
    return grad * (x > 0)
    ### END SOLUTION


def binary_backward(op, grad, a, b):
    """The gradients (da, db), where op is "add", "sub", "mul" or "div", and may have broadcast."""
    ### BEGIN SOLUTION
    if op == "add":
        da, db = grad, grad
    elif op == "sub":
        da, db = grad, -grad
    elif op == "mul":
        da, db = grad * b, grad * a
    else:
        da, db = grad / b, -grad * a / b**2
    return unbroadcast(da, a.shape), unbroadcast(db, b.shape)
    ### END SOLUTION


def matmul_backward(grad, a, b):
    """The gradients (da, db) for a @ b, where a is [N, K] and b is [K, M]."""
    ### BEGIN SOLUTION
    return grad @ b.T, a.T @ grad
    ### END SOLUTION


def index_backward(grad, shape, ids):
    """The gradient of x, which has this shape, for x[ids]. An id may occur more than once."""
    ### BEGIN SOLUTION
    dx = np.zeros(shape)
    np.add.at(dx, ids, grad)
    return dx
    ### END SOLUTION


def backward_order(graph, output):
    """A list of the names of output and of all that it depends on, each before its inputs."""
    ### BEGIN SOLUTION
    postorder, visited = [], set()

    def visit(name):
        if name not in visited:
            visited.add(name)
            for source in graph[name]["inputs"]:
                visit(source)
            postorder.append(name)

    visit(output)
    return postorder[::-1]
    ### END SOLUTION


def backward(graph, output, grad):
    """A dict with the gradient of output, which is grad, and of every node that it depends on."""
    ### BEGIN SOLUTION
    grads = {output: grad}
    for name in backward_order(graph, output):
        input_grads = node_backward(graph, name, grads[name])
        for source, contribution in zip(graph[name]["inputs"], input_grads):
            grads[source] = grads.get(source, 0) + contribution
    return grads
    ### END SOLUTION


# The rest is given. It records graphs, and trains an RNN with your functions.


def node_backward(graph, name, grad):
    """Apply the rule of one node to its gradient. Returns one gradient for each of its inputs."""
    node = graph[name]
    op, inputs = node["op"], [graph[source]["value"] for source in node["inputs"]]
    if op == "leaf":
        return []
    if op == "transpose":
        return [grad.T]
    if op == "sum":
        return [grad + np.zeros_like(inputs[0])]
    if op == "index":
        return [index_backward(grad, inputs[0].shape, node["ids"])]
    if op == "matmul":
        return matmul_backward(grad, *inputs)
    if len(inputs) == 1:
        return [unary_backward(op, grad, inputs[0], node["value"])]
    return binary_backward(op, grad, *inputs)


FORWARD = {
    "leaf": lambda value: np.array(value, dtype=float),
    "tanh": np.tanh,
    "exp": np.exp,
    "log": np.log,
    "relu": lambda x: np.maximum(x, 0),
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "matmul": np.matmul,
    "transpose": np.transpose,
    "index": lambda x, ids: x[ids],
    "sum": lambda x, axis: x.sum(axis=axis, keepdims=True),
}


def record(graph, op, *inputs, **options):
    """Compute one operation on the named nodes, add it to the graph, and return its name."""
    name = f"{op}{len(graph)}"
    value = FORWARD[op](*(graph[source]["value"] for source in inputs), **options)
    graph[name] = {"op": op, "inputs": list(inputs), **options, "value": value}
    return name


def rnn_step(graph, weights, ids, h):
    """Record one step of an RNN that reads the letters ids. Returns its state and its logits."""
    embedding, W_hh, b, W_hy = weights
    a = record(graph, "add", record(graph, "index", embedding, ids=ids), b)
    h = record(graph, "tanh", record(graph, "add", a, record(graph, "matmul", h, W_hh)))
    return h, record(graph, "matmul", h, W_hy)


def train(words=("hello", "graph", "chain", "nodes", "train"), epochs=250, H=16, rate=0.3):
    """Learn words of one length. Returns each epoch's loss, and the generated words."""
    alphabet = sorted(set("".join(words)))
    letters = np.array([[alphabet.index(letter) for letter in word] for word in words]).T
    random, V = np.random.default_rng(0), len(alphabet)
    parameters = [random.normal(0, 0.2, shape) for shape in [(V, H), (H, H), H, (H, V)]]

    def create_graph():
        graph = {}
        values = [*parameters, np.zeros((len(words), H))]
        *weights, h = (record(graph, "leaf", value=value) for value in values)
        return graph, weights, h

    losses = []
    for _ in range(epochs):
        graph, weights, h = create_graph()
        loss = record(graph, "leaf", value=0)
        for ids, targets in pairwise(letters):
            h, logits = rnn_step(graph, weights, ids, h)
            exponentials = record(graph, "exp", logits)
            p = record(graph, "div", exponentials, record(graph, "sum", exponentials, axis=1))
            one_hot = record(graph, "leaf", value=np.eye(V)[targets] / letters[1:].size)
            terms = record(graph, "mul", one_hot, record(graph, "log", p))
            loss = record(graph, "sub", loss, record(graph, "sum", terms, axis=None))
        losses.append(graph[loss]["value"].item())
        grads = backward(graph, loss, np.ones((1, 1)))
        for parameter, name in zip(parameters, weights):
            parameter -= rate * grads[name]

    graph, weights, h = create_graph()
    predictions = [letters[0]]
    for _ in letters[1:]:
        h, logits = rnn_step(graph, weights, predictions[-1], h)
        predictions.append(graph[logits]["value"].argmax(axis=1))
    return losses, ["".join(alphabet[i] for i in ids) for ids in zip(*predictions)]


if __name__ == "__main__":
    losses, predictions = train()
    for epoch in range(0, len(losses), 50):
        print(f"epoch {epoch:3}  loss {losses[epoch]:.3f}")
    print("From their first letters:", *predictions)
