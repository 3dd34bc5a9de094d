"""The sandbox, tested on files and loopback sockets that these tests create."""

import contextlib
import json
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from sample_assignment import SOLUTION, replace_step, write_files

import tinyrnn
from tinyrnn import cli, teach
from tinyrnn.teach import sandbox

# `step` reports the names of the operations that succeed.
PROBE = """
import json, os, socket, subprocess, sys

def list_permitted_operations(operations):
    permitted = []
    for name, statement in operations.items():
        try:
            exec(statement)
        except (OSError, KeyError, ImportError):
            continue
        permitted.append(name)
    return json.dumps(permitted)
"""
SCRATCH_OPERATIONS = {
    "write scratch": "os.mkdir('a'); open('a/b', 'w').write('1'); os.rename('a/b', 'c')",
    "import library": "import numpy.fft, tinyrnn.views, decimal",
}


@pytest.fixture
def set_mechanisms(monkeypatch):
    def set_table(table):
        monkeypatch.setattr(sandbox, "MECHANISMS", {sys.platform: table})
        sandbox.find_mechanism.cache_clear()

    yield set_table
    sandbox.find_mechanism.cache_clear()


@pytest.fixture(params=sandbox.MECHANISMS.get(sys.platform, {}))
def mechanism(request, set_mechanisms):
    set_mechanisms({request.param: sandbox.MECHANISMS[sys.platform][request.param]})
    try:
        sandbox.find_mechanism()
    except sandbox.SandboxUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture
def socket_operations():
    with contextlib.ExitStack() as stack:
        directory = stack.enter_context(tempfile.TemporaryDirectory())  # a path that fits AF_UNIX
        servers = {
            "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "unix": (socket.AF_UNIX, socket.SOCK_STREAM, f"{directory}/stream"),
            "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, f"{directory}/datagram"),
            "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        }
        if sys.platform == "linux":
            servers["abstract"] = (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{directory}")
        operations = {}
        for name, (family, socket_type, address) in servers.items():
            server = stack.enter_context(socket.socket(family, socket_type))
            server.bind(address)
            if socket_type == socket.SOCK_STREAM:
                server.listen()
            # On loopback, a second datagram fails if no server received the first.
            operations[name] = (
                f"s = socket.socket({family:d}, {socket_type:d}); "
                f"s.connect({server.getsockname()!r}); s.send(b'1'); s.send(b'2')"
            )
        operations["socketpair"] = (
            f"socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'1', '{directory}/datagram')"
        )
        yield operations


def test_only_the_scratch_directory_and_libraries_are_accessible(
    mechanism, socket_operations, assignment, tmp_path, monkeypatch
):
    files = {"class/bo.py": SOLUTION, "home/private.py": "", "home/a-1.dist-info/METADATA": ""}
    write_files(tmp_path, files)
    monkeypatch.chdir(home := tmp_path / "home")
    monkeypatch.syspath_prepend(home)  # as `python -m tinyrnn` does
    monkeypatch.setenv("TEACHER_TOKEN", "SECRET")
    operations = SCRATCH_OPERATIONS | socket_operations
    operations |= {
        "read solution": f"open('{assignment}/solution.py').read()",
        "read submission": f"open('{tmp_path}/class/bo.py').read()",
        "read cwd": f"open('{home}/private.py').read()",
        "list cwd": f"os.listdir('{home}')",
        "read checkout": f"open({__file__!r}).read()",
        "symlink": f"os.symlink('{assignment}/solution.py', 'link'); open('link').read()",
        "hard link": f"os.link('{assignment}/solution.py', 'hard'); open('hard').read()",
        "create": f"open('{home}/new', 'w')",
        "truncate": f"os.truncate('{home}/private.py', 0)",
        "chmod": f"os.chmod('{home}/private.py', 0o600)",
        "utime": f"os.utime('{home}/private.py')",
        "delete": f"os.remove('{home}/new')",
        "open library": f"open({tinyrnn.__file__!r}, 'r+')",
        "signal": f"os.kill({os.getpid()}, 0)",
        "subprocess": "subprocess.run([sys.executable, '-Sc', ''])",
    }
    if sys.platform == "linux":
        operations["proc environ"] = f"open('/proc/{os.getpid()}/environ', 'rb').read()"
        operations["proc cwd"] = f"open('/proc/{os.getpid()}/cwd/test_a.py').read()"
        operations["proc root"] = f"open('/proc/self/root/{assignment}/solution.py').read()"
    all_operations = operations | {"environment": "os.environ['TEACHER_TOKEN']"}
    source = f"{PROBE}\npermitted = list_permitted_operations({all_operations!r})\n"
    source += replace_step("raise ValueError(f'|{permitted}|')")
    path = write_files(tmp_path, {"class/ann.py": source}) / "class/ann.py"

    def list_permitted(**options):
        results = teach.grade(assignment, path, **options)
        assert results["score"] == 6
        return json.loads(results["tests"][0]["output"].split("|")[1])

    assert list_permitted() == list(SCRATCH_OPERATIONS)
    assert list_permitted(sandbox=False) == list(operations)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit is for Linux")
def test_the_memory_limit_applies_under_each_mechanism(mechanism, grade):
    score, outputs = grade(
        "large = b'1' * 2**30; import time; time.sleep(5)\n" + replace_step("...")
    )
    assert score == 6 and "ran out of memory" in outputs[0]


def test_grading_is_refused_without_a_mechanism(set_mechanisms, assignment, tmp_path, capsys):
    set_mechanisms({"missing": lambda *_: [str(tmp_path / "missing")]})
    marker = tmp_path / "marker"
    directory = write_files(tmp_path / "class", {"a.py": f"open({str(marker)!r}, 'w')\n{SOLUTION}"})
    for submission in (directory, directory / "a.py"):
        assert cli.main(["grade", str(assignment), str(submission)]) == 1
        message = capsys.readouterr().err
        assert "install bubblewrap" in message and "--no-sandbox" in message
    assert not marker.exists()
    assert cli.main(["grade", str(assignment), str(directory / "a.py"), "--no-sandbox"]) == 0
    assert "score 7 of 7" in capsys.readouterr().out and marker.exists()
    assert teach.assign(assignment, tmp_path / "out") == 7


def test_an_assignment_in_a_library_directory_is_refused(
    mechanism, assignment, tmp_path, monkeypatch
):
    library = write_files(tmp_path / "library", {"a-1.dist-info/METADATA": ""})
    monkeypatch.syspath_prepend(library)
    with pytest.raises(ValueError, match="inside the library directory"):
        teach.grade(shutil.copytree(assignment, library / "assignment"), assignment / "solution.py")


def test_paths_are_parameters_of_the_macos_profile(tmp_path):
    path = str(Path(tmp_path, "a) (allow default").resolve())
    *options, profile = sandbox.build_seatbelt_prefix([path], str(tmp_path))
    assert f"-DPATH0={path}" in options and "allow default" not in profile
