"""The causes that the tracer reports for a cell that it can't compile."""

import pytest

import tinyrnn as tr
from tinyrnn.nn import functional as F


def normalize(x):
    return F.softmax(x, dim=1)


class SoftmaxCell(tr.nn.Cell):
    def update(self, x, h, state):
        return (normalize(x[0] + h[0]),)


def test_the_fallback_warning_names_the_innermost_user_line():
    with pytest.warns(UserWarning, match="not a pointwise") as warning_records:
        tr.nn.Recurrent(SoftmaxCell, 2, 3)(tr.ones(4, 2, 2))
    line_number = normalize.__code__.co_firstlineno + 1
    expected = f"(at test_cpu_tracing.py:{line_number}: `return F.softmax(x, dim=1)`)"
    assert expected in str(warning_records[0].message)
