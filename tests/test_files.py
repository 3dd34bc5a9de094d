import errno
import os
import pickle
import stat
import zipfile

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import files, views

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and special files")


@pytest.fixture
def path(tmp_path):
    tr.save({"old": np.arange(100)}, tmp_path / "weights")
    return tmp_path / "weights"


def test_names_dtypes_and_values_round_trip(path):
    weight = tr.randn(2, 3, requires_grad=True).T
    tr.save({"0.weight": weight, "file": 3, "글/자": np.array([True])}, path)
    loaded_arrays = {name: (array.dtype, array.tolist()) for name, array in tr.load(path).items()}
    assert loaded_arrays == {
        "0.weight": ("float32", weight.tolist()),
        "file": ("int64", 3),
        "글/자": ("bool", [True]),
    }


@pytest.mark.parametrize("value", [{"a": [1], "nested": {"b": {2}}}, np.array([{}])])
def test_unsupported_value_keeps_the_previous_file(path, value):
    with pytest.raises(TypeError, match="does not pickle"):
        tr.save(value, path)
    assert (list(tr.load(path)), os.listdir(path.parent)) == (["old"], ["weights"])


def raise_disk_full(descriptor):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_full_disk_keeps_the_previous_file(path, monkeypatch):
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space.*weights'$"):
        tr.save({"new": [1]}, path)
    assert (list(tr.load(path)), os.listdir(path.parent)) == (["old"], ["weights"])


def write_text_archive(file, _):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "hello")


@pytest.mark.parametrize(
    "write",
    [
        lambda file, content: file.write(content[:-30]),
        lambda file, content: file.write(content[:400] + b"\xff" + content[401:]),
        lambda file, _: None,
        lambda file, _: pickle.dump({"a": 1}, file),
        lambda file, _: np.save(file, [1]),
        lambda file, _: np.savez(file, a=np.array([{}])),
        write_text_archive,
    ],
    ids=["truncated", "corrupt", "empty", "pickle", "npy", "objects", "zip"],
)
def test_load_rejects_invalid_files(path, write):
    content = path.read_bytes()
    with path.open("wb") as file:
        write(file, content)
    with pytest.raises(ValueError, match="weights is not a valid"):
        tr.load(path)


@posix_only
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_save_preserves_the_mode_and_never_exposes_the_data(path, mode, monkeypatch):
    modes = []

    def record_modes(*args, **options):
        modes.extend(stat.S_IMODE(entry.stat().st_mode) for entry in path.parent.iterdir())

    monkeypatch.setattr(np.lib.format, "write_array", record_modes)
    path.chmod(mode)
    tr.save({"new": np.ones(1)}, path)
    assert modes == [mode, mode] and stat.S_IMODE(path.stat().st_mode) == mode


@posix_only
def test_save_preserves_the_owner_and_group(path):
    if os.geteuid() != 0:
        pytest.skip("only root can change a file's owner")
    os.chown(path, 1234, 5678)
    tr.save({"new": [1]}, path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@posix_only
def test_new_file_has_the_default_mode(path):
    path.with_name("reference").touch()
    assert path.stat().st_mode == path.with_name("reference").stat().st_mode


def test_read_only_file_is_not_replaced(path, monkeypatch):
    path.chmod(0o444)
    if os.access(path, os.W_OK):  # root may write any file
        monkeypatch.setattr(os, "access", lambda path, _: bool(os.stat(path).st_mode & 0o200))
    with pytest.raises(PermissionError, match="read-only"):
        tr.save({"new": [1]}, path)
    assert list(tr.load(path)) == ["old"]


@posix_only
@pytest.mark.parametrize("name", ["fifo", "link"])
def test_special_file_is_not_replaced(name, tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "link").symlink_to("fifo")
    with pytest.raises(OSError, match="not a regular file"):
        tr.save({"new": [1]}, tmp_path / name)
    assert (tmp_path / name).is_fifo() and sorted(os.listdir(tmp_path)) == ["fifo", "link"]


@posix_only
def test_save_follows_a_symbolic_link_and_accepts_a_long_name(path):
    link = path.with_name("link")
    link.symlink_to("w" * 255)
    tr.save({"new": [1]}, link)
    assert link.is_symlink() and list(tr.load(path.with_name("w" * 255))) == ["new"]


def test_interrupted_write_keeps_the_previous_file(path):
    with pytest.raises(KeyboardInterrupt), files.write_atomically(path) as file:
        file.write(b"incomplete")
        raise KeyboardInterrupt
    assert (list(tr.load(path)), os.listdir(path.parent)) == (["old"], ["weights"])


def test_full_disk_keeps_the_previous_drawing(tmp_path, monkeypatch):
    drawing, path = views.draw(tr.ones(1, requires_grad=True) * 2), tmp_path / "graph.svg"
    path.write_text("previous")
    monkeypatch.setattr(drawing, "_render", lambda _: b"<svg/>")  # Graphviz is optional
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        drawing.save(path)
    assert path.read_text() == "previous"
