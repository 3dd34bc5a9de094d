"""A fake GPU backend that runs on the CPU.

Its arrays can't be operands with NumPy arrays or be converted implicitly, and an invalid value
raises its error only at the next `to_host`. Code that assumes host arrays therefore fails on it.
"""

import operator

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tinyrnn import backend
from tinyrnn_backends.reference import NumpyBackend


def unwrap(value, allow_host=False):
    if isinstance(value, DeviceArray):
        return value.values
    if type(value) in (tuple, list):
        return type(value)(unwrap(element, allow_host) for element in value)
    if isinstance(value, np.ndarray) and not allow_host:
        raise TypeError("operands include a host array and a device array")
    return value


def wrap(value):
    return DeviceArray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def wrap_function(function):
    def call(*args, **options):
        return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in options.items()}))

    return call


class DeviceArray(NDArrayOperatorsMixin):
    def __init__(self, values):
        self.values = values

    def __getattr__(self, name):
        if name.startswith("__") or name == "values":
            raise AttributeError(name)
        attribute = getattr(self.values, name)
        return wrap_function(attribute) if callable(attribute) else wrap(attribute)

    def __array__(self, *args, **options):
        raise TypeError("a device array must be converted with to_host")

    def __array_ufunc__(self, ufunc, method, *args, **options):
        if method == "at":  # as in CuPy, an index may be on the host
            return ufunc.at(unwrap(args[0]), unwrap(args[1], allow_host=True), unwrap(args[2]))
        return wrap_function(getattr(ufunc, method))(*args, **options)

    def __getitem__(self, key):
        return wrap(self.values[unwrap(key, allow_host=True)])

    def __setitem__(self, key, value):
        self.values[unwrap(key, allow_host=True)] = unwrap(value)

    def __len__(self):
        return len(self.values)

    def __bool__(self):
        return operator.truth(self.values)

    def __float__(self):
        return float(self.values)


class DeviceNamespace:
    def __getattr__(self, name):
        function = getattr(np, name)
        return function if name == "add" else wrap_function(function)


class FakeDevice(NumpyBackend):
    name = "fake"
    xp = DeviceNamespace()
    on_host = False
    pending_error = None

    def from_host(self, array):
        assert isinstance(array, np.ndarray | np.generic)
        return DeviceArray(np.array(array))

    def to_host(self, array):
        error, self.pending_error = self.pending_error, None
        if error is not None:
            raise error
        return array.values.copy()

    def _defer_error(self, check, fallback, *args):
        try:
            return check(*args)
        except (IndexError, FloatingPointError) as error:
            self.pending_error = error
            return fallback

    def check_range(self, ids, *args):
        return self._defer_error(super().check_range, ids * 0, ids, *args)

    def check_finite(self, grad):
        self._defer_error(super().check_finite, None, grad)

    def apply_updates(self, update, step, records):
        if self.pending_error is not None:
            return [(p, *slots) for p, _, *slots in records]
        return super().apply_updates(update, step, records)


def install():
    backend._loaded_backends.setdefault(FakeDevice.name, FakeDevice())
