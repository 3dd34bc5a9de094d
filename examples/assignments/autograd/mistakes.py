"""What students get wrong in this assignment, as edits to the solution."""

from tinyrnn.teach import Mistake

BREADTH_FIRST = """order = [output]
    for name in order:
        order += [source for source in dict.fromkeys(graph[name]["inputs"]) if source not in order]
    return order"""

MISTAKES = [
    Mistake(
        "A broadcast is not summed over the axes that it added in front.",
        {"while grad.ndim > len(shape):": "while False:"},
    ),
    Mistake(
        "A broadcast is not summed over the axes of size 1 that it stretched.",
        {"if size == 1:": "if False:"},
    ),
    Mistake(
        "A broadcast is averaged: each copy adds to the gradient, so take the sum.",
        {"grad.sum(": "grad.mean("},
    ),
    Mistake(
        "A broadcast is not summed: pass each gradient through unbroadcast.",
        {"unbroadcast(da, a.shape), unbroadcast(db, b.shape)": "da, db"},
    ),
    Mistake(
        "The derivative of tanh is left out: multiply grad by 1 - y².",
        {"grad * (1 - y**2)": "grad"},
    ),
    Mistake(
        "The derivative of tanh is 1 - y², from the result y, and you have 1 - x².",
        {"(1 - y**2)": "(1 - x**2)"},
    ),
    Mistake(
        "The local derivative is returned alone: the chain rule multiplies it by grad.",
        {
            "return grad * (1 - y**2)": "return 1 - y**2",
            "return grad * y": "return y",
            "return grad / x": "return 1 / x",
            "return grad * (x > 0)": "return 1.0 * (x > 0)",
        },
    ),
    Mistake(
        "You give relu the derivative 1 at x = 0, and this assignment gives it 0.",
        {"(x > 0)": "(x >= 0)"},
        convention=True,
    ),
    Mistake("The sign of db is lost in a - b.", {"da, db = grad, -grad": "da, db = grad, grad"}),
    Mistake("The sign of db is lost in a / b.", {"-grad * a / b**2": "grad * a / b**2"}),
    Mistake(
        "The factors of a * b are swapped: the gradient of each is scaled by the other one.",
        {"grad * b, grad * a": "grad * a, grad * b"},
    ),
    Mistake(
        "b is not transposed in the backward pass: da is grad @ b.T.", {"grad @ b.T": "grad @ b"}
    ),
    Mistake(
        "a is not transposed in the backward pass: db is a.T @ grad.", {"a.T @ grad": "a @ grad"}
    ),
    Mistake("db is transposed: it has the shape of b.", {"a.T @ grad": "grad.T @ a"}),
    Mistake(
        "The gradients of repeated indices are overwritten: dx[ids] = grad keeps one for each id, "
        "and so does dx[ids] += grad. Use a loop, or np.add.at.",
        {"np.add.at(dx, ids, grad)": "dx[ids] = grad"},
    ),
    Mistake(
        "The nodes are in the wrong order: inputs come first, as they do going forward.",
        {"return postorder[::-1]": "return postorder"},
    ),
    Mistake(
        "The nodes are in the wrong order: each is listed when a depth-first search first visits "
        "it, which can be before another node that uses it.",
        {
            "visited.add(name)": "visited.add(name); postorder.insert(0, name)",
            "postorder.append(name)": "pass",
        },
    ),
    Mistake(
        "The nodes are in the wrong order: breadth first, a skip connection reaches a node before "
        "all the nodes that use it.",
        {"return postorder[::-1]": BREADTH_FIRST},
    ),
    Mistake(
        "The nodes are in the wrong order: the order of the dict means nothing.",
        {"return postorder[::-1]": "return list(graph)[::-1]"},
    ),
    Mistake(
        "The nodes are visited in the wrong order: backward must start at the output.",
        {"in backward_order(graph, output):": "in backward_order(graph, output)[::-1]:"},
    ),
    Mistake(
        "The gradients from a node's several uses are not added: the last overwrites the others.",
        {"grads.get(source, 0) + contribution": "contribution"},
    ),
    Mistake(
        "A gradient is changed in place: a rule may return the array that it was given, so += on "
        "one gradient changes others too. Write total = total + contribution.",
        {
            "grads[source] = grads.get(source, 0) + contribution": "grads[source] = "
            "np.add(grads[source], contribution, out=grads[source]) "
            "if source in grads else contribution"
        },
    ),
    Mistake(
        "The argument grad is ignored: the backward pass starts from it, not from ones.",
        {"{output: grad}": "{output: np.ones_like(grad)}"},
    ),
]
