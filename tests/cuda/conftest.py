import pytest

from tinyrnn.backend import BackendUnavailable, get_backend

collect_ignore = ["fake_cupy"]


@pytest.fixture
def gpu():
    try:
        return get_backend("cupy")
    except BackendUnavailable:
        pytest.skip("needs a GPU, or the fake CuPy of `make check-cuda`")
