"""Running one function on tinyrnn and on PyTorch, and comparing the results and the gradients."""

import warnings

import numpy as np
import pytest

import tinyrnn as tr

torch = pytest.importorskip("torch")


class Library:
    """The names that a case uses. Both libraries get the same random values."""

    def __init__(self, module, device, dtype):
        self.torch, self.nn, self.F = module, module.nn, module.nn.functional
        self.init, self.rnn = module.nn.init, module.nn.utils.rnn
        self.device, self.dtype = device, getattr(module, dtype)
        self.generator, self.leaves = np.random.default_rng(0), []

    def constant(self, values):
        array = np.array(values)
        dtype = self.dtype if array.dtype.kind == "f" else None
        return self.torch.tensor(array, dtype=dtype, device=self.device)

    def leaf(self, values):
        self.leaves.append(self.constant(values).requires_grad_())
        return self.leaves[-1]

    def randn(self, *shape):
        return self.leaf(self.generator.standard_normal(shape))

    def rand(self, *shape):
        return self.leaf(self.generator.uniform(0.05, 0.95, shape))

    def ids(self, count, *shape):
        return self.constant(self.generator.integers(count, size=shape))

    def prepare(self, module):
        """Move a module to the device and dtype, and give it the shared random weights."""
        module.to(self.device, self.dtype)
        for _, parameter in sorted(module.named_parameters(), key=lambda item: item[0]):
            parameter.data.copy_(self.constant(self.generator.uniform(-1, 1, parameter.shape)))
            self.leaves.append(parameter)
        return module

    def run(self, function):
        results = list(self.flatten(function(self)))
        outputs = [x for x in results if isinstance(x, self.torch.Tensor) and x.requires_grad]
        if outputs:
            weights = [self.constant(self.generator.standard_normal(x.shape)) for x in outputs]
            sum((x * weight).sum() for x, weight in zip(outputs, weights)).backward()
        return [self.export(x) for x in (*results, *(leaf.grad for leaf in self.leaves))]

    def flatten(self, value):
        if isinstance(value, dict):
            value = sorted(value.items())
        if isinstance(value, tuple | list | self.rnn.PackedSequence):
            for element in value:
                yield from self.flatten(element)
        else:
            yield value

    def export(self, value):
        if isinstance(value, self.torch.Tensor):
            return value.requires_grad, value.detach().numpy()
        return repr(value) if isinstance(value, self.nn.Module) else value


def compare_with_pytorch(case, backend, dtype="float64"):
    """`case` is a function of a Library, or an expression in a Library's attributes."""

    def evaluate(lib):
        if callable(case):
            return case(lib)
        return eval(case, {name: getattr(lib, name) for name in dir(lib)} | {"np": np})

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # PyTorch deprecates the older arguments
        expected_results = Library(torch, "cpu", dtype).run(evaluate)
    actual_results = Library(tr, backend, dtype).run(evaluate)
    tolerance = 1e-11 if dtype == "float64" else 2e-5
    for index, (actual, expected) in enumerate(zip(actual_results, expected_results, strict=True)):
        if isinstance(expected, tuple):
            assert actual[0] == expected[0], f"requires_grad of result {index}"
            np.testing.assert_allclose(
                actual[1], expected[1], tolerance, tolerance, err_msg=f"result {index}", strict=True
            )
        else:
            assert actual == expected, f"result {index}"
