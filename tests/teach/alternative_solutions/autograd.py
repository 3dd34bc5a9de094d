"""autograd with loops, einsum and lists. Its topological sort is Kahn's algorithm."""

from collections import Counter, deque

import numpy as np

DERIVATIVES = {"tanh": lambda x: np.cosh(x) ** -2, "exp": np.exp, "log": np.reciprocal}


def unbroadcast(grad, shape):
    size = int(np.prod(shape))
    source_indices = np.broadcast_to(np.arange(size).reshape(shape), grad.shape)
    return np.bincount(source_indices.ravel(), grad.ravel(), size).reshape(shape)


def unary_backward(op, grad, x, y):
    return np.where(y == 0, 0, grad) if op == "relu" else DERIVATIVES[op](x) * grad


def binary_backward(op, grad, a, b):
    if op == "div":
        da, dinverse = binary_backward("mul", grad, a, np.asarray(1 / b))
        return [da, -dinverse / b / b]
    derivatives = {"add": [1, 1], "sub": [1, -1], "mul": [b, a]}[op]
    return [unbroadcast(derivative * grad, x.shape) for derivative, x in zip(derivatives, [a, b])]


def matmul_backward(grad, a, b):
    return [np.einsum("nm,km->nk", grad, b), np.einsum("nm,nk->km", grad, a)]


def index_backward(grad, shape, ids):
    return np.array([grad[ids == row].sum(axis=0) for row in range(shape[0])])


def backward_order(graph, output):
    use_counts, stack = Counter(), [output]
    while stack:
        for source in graph[stack.pop()]["inputs"]:
            if source not in use_counts:
                stack.append(source)
            use_counts[source] += 1
    order, ready_queue = [], deque([output])
    while ready_queue:
        order.append(ready_queue.popleft())
        for source in graph[order[-1]]["inputs"]:
            use_counts[source] -= 1
            if not use_counts[source]:
                ready_queue.append(source)
    return tuple(order)


def compute_input_gradients(graph, node, grad):
    values = [graph[source]["value"] for source in node["inputs"]]
    match node["op"], values:
        case "leaf", _:
            return []
        case "transpose", _:
            return [np.einsum("ij->ji", grad)]
        case "sum", [x]:
            return [np.broadcast_to(grad, x.shape)]
        case "index", [x]:
            return [index_backward(grad, x.shape, node["ids"])]
        case "matmul", [a, b]:
            return matmul_backward(grad, a, b)
        case op, [x]:
            return [unary_backward(op, grad, x, node["value"])]
        case op, [a, b]:
            return binary_backward(op, grad, a, b)


def backward(graph, output, grad):
    order = backward_order(graph, output)
    grads = {name: np.zeros(graph[name]["value"].shape) for name in sorted(order)}
    grads[output] += grad
    for name in order:
        contributions = compute_input_gradients(graph, graph[name], grads[name])
        for k, contribution in enumerate(contributions):
            grads[graph[name]["inputs"][k]] += contribution
    return grads
