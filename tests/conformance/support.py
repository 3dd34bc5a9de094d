"""Helpers that the conformance tests share."""

import contextlib
import gc

import numpy as np

import tinyrnn as tr

TOLERANCE = {"float64": 1e-9, "float32": 1e-4}


def assert_close(actual, expected, tolerance=None, label=""):
    """Assert equal shapes, and equal values within the tolerance of `actual`'s dtype."""
    actual, expected = (v.numpy() if isinstance(v, tr.Tensor) else v for v in (actual, expected))
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape, label
    tolerance = tolerance or TOLERANCE[actual.dtype.name]
    np.testing.assert_allclose(
        actual, expected, tolerance, tolerance, equal_nan=False, err_msg=label
    )


def make_leaf(values, backend, dtype=tr.float32):
    return tr.tensor(values, dtype, requires_grad=True, backend=backend)


def to_state_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def get_weights(module):
    return {name: value.tolist() for name, value in module.state_dict().items()}


@contextlib.contextmanager
def disable_gc():
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
