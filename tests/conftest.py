"""The `backend` fixture: a test that takes it runs once for each available backend.

`--backend NAME` selects a backend, and fails if NAME can't run. The conformance suite also runs on
"fake" (fake_device.py), which emulates a GPU on any machine.
"""

import functools

import fake_device
import pytest

import tinyrnn as tr
from tinyrnn.backend import BackendUnavailable, get_backend, list_backends

fake_device.install()


def pytest_addoption(parser):
    parser.addoption(
        "--backend",
        action="append",
        metavar="NAME",
        help="test only this backend, and fail if it can't run; may be given more than once",
    )


def pytest_configure(config):
    for name in config.getoption("backend") or ():
        try:
            get_backend(name)
        except (BackendUnavailable, ValueError) as error:
            raise pytest.UsageError(f"--backend {name}: {error}") from error


@functools.cache
def list_available_backends():
    names = []
    for name in list_backends():
        try:
            get_backend(name)
        except BackendUnavailable:
            continue
        names.append(name)
    return names


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = metafunc.config.getoption("backend") or [*list_available_backends(), "fake"]
        path = metafunc.definition.path
        if path.parent.name not in ("conformance", "compat") or path.name == "test_run.py":
            names = [name for name in names if name != "fake"]  # not registered in subprocesses
        metafunc.parametrize("backend", names, indirect=True)


@pytest.fixture
def backend(request):
    """The name of a backend."""
    return get_backend(request.param).name


@pytest.fixture(autouse=True)
def seed_generator():
    tr.manual_seed(0)
