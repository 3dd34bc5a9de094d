"""`save` and `load` of nested values, against PyTorch's."""

import io
import json

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn.compat import serialization

torch = pytest.importorskip("torch")


def describe(value):
    if isinstance(value, tr.Tensor | torch.Tensor):
        return str(value.dtype).removeprefix("torch."), value.requires_grad, value.tolist()
    if isinstance(value, dict):
        return [(key, describe(item)) for key, item in value.items()]
    return (type(value), [*map(describe, value)]) if type(value) in (list, tuple) else repr(value)


def save_and_load(library, value, **options):
    file = io.BytesIO()
    library.save(value, file)
    file.seek(0)
    return library.load(file, weights_only=False, **options)


def list_values(library, **options):
    x = library.arange(6.0, requires_grad=True, **options).reshape(2, 3).T
    return [
        x,
        [x.long(), (x > 2, None)],
        {"epoch": 3, "model": {"w": x.detach()}, "losses": [0.1, float("nan"), float("inf")]},
        {0: "글", "0": np.arange(2), (1, "a"): np.float32(2), None: 2**80, "tuple": (), 1.5: True},
        {"a": 0, "b": 1},
        {},
        "text",
    ]


@pytest.mark.parametrize("location", [None, "cpu", {"cuda:0": "cpu"}, lambda storage, _: storage])
def test_round_trip_matches_pytorch(backend, location):
    for value, reference in zip(list_values(tr, backend=backend), list_values(torch)):
        expected = save_and_load(torch, reference, map_location=location)
        assert describe(save_and_load(tr, value, map_location=location)) == describe(expected)


def test_map_location_and_repeated_tensors(backend):
    a, b = save_and_load(tr, [tr.ones(2)] * 2, map_location=backend)
    assert a is b and a.backend == backend


def test_flat_dict_is_a_plain_npz(tmp_path):
    tr.save({"w": tr.ones(2), "epoch": 3}, path := tmp_path / "flat.pt")
    with np.load(path) as archive:
        expected = {"w": np.ones(2, np.float32), "epoch": np.array(3)}
        assert describe(dict(archive)) == describe(tr.load(path)) == describe(expected)


def test_objects_are_errors_that_say_what_to_save():
    with pytest.raises(TypeError, match=r"obj\['model'\] is a Linear.*state_dict"):
        tr.save({"model": tr.nn.Linear(1, 1)}, io.BytesIO())
    with pytest.raises(TypeError, match=r"obj\[0\] is a set.*Convert"):
        tr.save([{1}], io.BytesIO())


@pytest.mark.parametrize("is_zip", [True, False])
def test_pytorchs_file_is_an_error_that_says_how_to_convert_it(tmp_path, is_zip):
    torch.save({"w": torch.ones(1)}, tmp_path / "w.pt", _use_new_zipfile_serialization=is_zip)
    with pytest.raises(ValueError, match=r"w\.pt.*pickle.*numpy\.savez"):
        tr.load(tmp_path / "w.pt")


def test_limits_apply_to_saving_and_loading(tmp_path, monkeypatch):
    cycle = []
    cycle.append(cycle)
    with pytest.raises(ValueError, match="contains itself"):
        tr.save(cycle, io.BytesIO())
    tr.save(list(range(50)), path := tmp_path / "list.pt")
    for name in ("MAX_VALUE_COUNT", "MAX_STRUCTURE_BYTES"):
        with monkeypatch.context() as patch:
            patch.setattr(serialization, name, 20)
            with pytest.raises(ValueError, match="convert long lists"):
                tr.save(list(range(50)), path)
            with pytest.raises(ValueError, match="convert long lists"):
                tr.load(path)


@pytest.mark.parametrize(
    "text",
    ["{", "[" * 100 + "]" * 100, "[" * 100_000, *map(json.dumps, [{"tensor": 7}, {"dict": 1}, {}])],
    ids=range(6),
)
def test_corrupt_structure_is_an_error(tmp_path, text):
    np.savez(
        tmp_path / "a.npz", **{serialization.STRUCTURE_NAME: np.frombuffer(text.encode(), "B")}
    )
    with pytest.raises(ValueError, match=r"a\.npz cannot be loaded"):
        tr.load(tmp_path / "a.npz")
