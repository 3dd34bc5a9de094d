"""Imports, backend discovery, requirements, and the examples in the docs."""

import configparser
import doctest
import importlib.util
import pkgutil
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import tinyrnn as tr
from tinyrnn import backend as backends
from tinyrnn import data, nn, optim
from tinyrnn_backends.reference import NumpyBackend

ROOT = Path(__file__).parents[1]


def run_python(code, directory):
    command = [sys.executable, "-W", "error", "-c", code]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_importing_loads_only_the_core(tmp_path):
    code = "import sys; old = set(sys.modules); import tinyrnn; print(*set(sys.modules) - old)"
    loaded_modules = set(run_python(code, tmp_path))
    assert "tinyrnn.nn.bptt" in loaded_modules
    assert not loaded_modules & {
        "tinyrnn.lm",
        "tinyrnn.cli",
        "tinyrnn_backends",
        "importlib.metadata",
    }
    assert not loaded_modules & {"tqdm", "numba", "cupy", "torch"}


def test_the_core_depends_only_on_numpy(tmp_path):
    code = """
import sys
sys.modules.update(dict.fromkeys(["numba", "cupy", "threadpoolctl", "tqdm", "torch"]))
import tinyrnn as tr
tr.set_num_threads(1)
layer = tr.nn.LSTM(2, 3).to("auto")
layer(tr.ones(4, 1, 2))[0].sum().backward()
print(layer.weight_hh_l0.grad.backend)
for name in ("numba", "cupy"):
    try:
        layer.to(name)
    except RuntimeError as error:
        print("pip install" in str(error))
"""
    assert run_python(code, tmp_path) == ["numpy", "True", "True"]


def test_a_third_party_backend_is_found_by_its_entry_point(tmp_path):
    (tmp_path / "custom-1.dist-info").mkdir()
    (tmp_path / "custom-1.dist-info/METADATA").write_text("Name: custom\nVersion: 1\n")
    (tmp_path / "custom-1.dist-info/entry_points.txt").write_text(
        "[tinyrnn.backends]\ncustom = custom:CustomBackend\nnumpy = custom:CustomBackend\n"
    )
    (tmp_path / "custom.py").write_text(
        "from tinyrnn.backend import Backend\nclass CustomBackend(Backend):\n    name = 'custom'\n"
    )
    code = """
import tinyrnn as tr
layer = tr.nn.GRU(2, 3).double().to("custom")
x = tr.randn(4, 2, 2, dtype=tr.float64)
print(x.backend, layer(x)[0].backend, tr.gradcheck(lambda *_: layer(x), layer.parameters()))
"""
    assert run_python(code, tmp_path) == ["numpy", "custom", "True"]


@pytest.mark.parametrize("base", [backends.Backend, NumpyBackend])
@pytest.mark.parametrize("decorate", [lambda method: method, staticmethod, classmethod])
@pytest.mark.parametrize("name", ["scan_foward", "update_all"])
def test_a_misspelt_backend_method_is_an_error(base, decorate, name):
    with pytest.raises(TypeError, match=rf"Custom\.{name} overrides no method of Backend"):
        type("Custom", (base,), {name: decorate(lambda *args: None)})


def test_a_backend_may_add_private_methods_and_attributes():
    class CountingBackend(backends.Backend):
        name, call_count = "counting", 0

        def _count_call(self):
            self.call_count += 1

        def describe(self):
            self._count_call()
            return f"{self.call_count} call"

    assert CountingBackend().describe() == "1 call"


@pytest.mark.parametrize(
    ("name", "error", "message"),
    [
        ("cuda:1", ValueError, "CUDA_VISIBLE_DEVICES"),
        ("nmupy", ValueError, "choose from auto.*numpy"),
        (1.5, TypeError, "not the name of a backend"),
    ],
)
def test_an_invalid_backend_name(name, error, message):
    for transfer in (tr.ones(1).to, nn.Linear(1, 1).to, lambda name: tr.ones(1, backend=name)):
        with pytest.raises(error, match=message):
            transfer(name)


def test_auto_is_the_first_available_backend(backend):
    order = list(backends.list_backends())
    assert order.index(tr.ones(1).to("auto").backend) <= order.index(backend)


@pytest.mark.parametrize("count", [0, 1.5, "2"])
def test_an_invalid_thread_count(count):
    with pytest.raises(ValueError, match="threads"):
        tr.set_num_threads(count)


def find_modules_with_examples():
    submodules = [info.name for info in pkgutil.walk_packages(tr.__path__, "tinyrnn.")]
    for name in ["tinyrnn", *submodules]:
        if ">>>" in Path(importlib.util.find_spec(name).origin).read_text(encoding="utf-8"):
            yield name


@pytest.mark.parametrize("name", list(find_modules_with_examples()))
def test_docstrings(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(importlib.import_module(name))
    assert results.attempted
    assert not results.failed


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def read_python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if read_python_blocks(page)], ids=lambda p: p.name
)
def test_the_python_blocks_of_a_page_run_in_order(page, tmp_path):
    """A fragment that can't run is fenced as `py`."""
    code = "\n".join(read_python_blocks(page))
    if "import torch" in code:
        for library in ("safetensors", "torch"):
            if not importlib.util.find_spec(library):
                pytest.skip(f"needs {library}")
    if "views." in code:
        for library in ("graphviz", "matplotlib"):
            pytest.importorskip(library)
        if not shutil.which("dot"):
            pytest.skip("needs Graphviz")
    assert run_python(code + "\nprint('\\nfinished')", tmp_path)[-1] == "finished"


@pytest.mark.parametrize("module", [tr, nn, nn.functional, nn.utils, optim, data])
def test_the_manual_has_every_public_name(module):
    manual = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("api.md", "pytorch.md"))
    assert [name for name in module.__all__ if not re.search(rf"[`.]{name}\b", manual)] == []


@pytest.mark.parametrize(
    ("system", "machine", "python_version", "package", "expected"),
    [
        ("darwin", "x86_64", "3.13", "numba", ["0.60.0", "0.62.1"]),  # the releases with wheels
        ("darwin", "x86_64", "3.14", "numba", None),
        ("darwin", "arm64", "3.14", "numba", ["0.60.0", "0.62.1", "0.63.0"]),
        ("linux", "x86_64", "3.14", "numba", ["0.60.0", "0.62.1", "0.63.0"]),
        ("darwin", "arm64", "3.11", "numpy", ["2.3.5"]),  # no spurious matmul warning on an M4
        ("darwin", "arm64", "3.10", "numpy", ["2.1.3", "2.3.4", "2.3.5"]),
        ("linux", "x86_64", "3.13", "numpy", ["2.1.3", "2.3.4", "2.3.5"]),
    ],
)
def test_allowed_versions_on_each_platform(system, machine, python_version, package, expected):
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg", encoding="utf-8")
    lines = config["options"]["install_requires"] + config["options.extras_require"]["fast"]
    markers = {
        "sys_platform": system,
        "platform_machine": machine,
        "python_version": python_version,
    }
    specifiers = [
        requirement.specifier
        for requirement in map(Requirement, lines.strip().splitlines())
        if requirement.name == package
        and (requirement.marker is None or requirement.marker.evaluate(markers))
    ]
    releases = {"numba": ["0.60.0", "0.62.1", "0.63.0"], "numpy": ["2.1.3", "2.3.4", "2.3.5"]}
    allowed_versions = [
        v for v in releases[package] if all(v in specifier for specifier in specifiers)
    ]
    assert (allowed_versions if specifiers else None) == expected
