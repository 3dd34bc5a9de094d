"""Starting a worker process, and killing it when it exceeds its time or memory limit."""

from __future__ import annotations

import contextlib
import json
import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from tinyrnn.teach import sandbox
from tinyrnn.teach.wire import MAX_MESSAGE_BYTES
from tinyrnn.teach.worker import READY

MAX_MEMORY_BYTES = 600 << 20
START_TIMEOUT, POLL_INTERVAL = 120, 0.01  # seconds
# Our packages are imported by location, as the directory that contains them is not readable.
BOOTSTRAP = """\
import sys
del sys.path[0]  # the working directory, where a student's file could shadow a standard module
import importlib.util, json
settings = json.loads(sys.stdin.buffer.readline())
sys.path[:] = settings["import_paths"]
sys.modules.update(dict.fromkeys(settings["blocked_modules"]))
for name, directory in settings["packages"].items():
    spec = importlib.util.spec_from_file_location(name, directory + "/__init__.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
importlib.import_module("tinyrnn.teach.worker").main(settings["is_confined"], settings["user"])
"""


def configure_worker(directory: Path, use_sandbox: bool, user: str) -> dict[str, Any]:
    """Return the settings of a worker in `directory`, confined by the sandbox or as `user`."""
    command = [sys.executable, "-sBc", BOOTSTRAP]
    if use_sandbox:
        command[:0] = sandbox.find_mechanism()(sandbox.list_readable_paths(), str(directory))
    return {
        "command": command,
        "directory": str(directory),
        "import_paths": sandbox.list_import_paths(),
        "blocked_modules": [name for name, module in sys.modules.items() if module is None],
        "packages": sandbox.get_package_directories(),
        "is_confined": use_sandbox or bool(user),
        "user": user,
    }


class WorkerProcess:
    def __init__(self, settings: dict[str, Any]) -> None:
        self.deadline = time.monotonic() + START_TIMEOUT
        self.exceeded_limit = ""  # "time" or "memory", once the watchdog has killed the process
        try:
            self._process = subprocess.Popen(
                settings["command"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=settings["directory"],
                env=sandbox.build_environment(settings["directory"]),
                start_new_session=True,
            )
        except OSError as error:
            raise OSError(f"the worker process failed to start: {error}") from error
        self._process_ids: list[int] = []
        self._closed = threading.Event()
        self._watchdog = threading.Thread(target=self._enforce_limits, daemon=True)
        self._watchdog.start()
        try:
            self._wait_until_ready(settings)
        except BaseException:
            self.close()
            raise

    def _wait_until_ready(self, settings: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # the process has exited, and its output says why
            self.send(settings)
        cause = "no output"
        while (line := self.receive().decode(errors="replace")).strip() != json.dumps(READY):
            if not line:
                raise OSError(f"the worker process failed to start: {cause}")
            cause = line.strip() or cause
        self.deadline = math.inf
        self._process_ids = _list_process_group(self._process.pid)
        for process_id in self._process_ids:
            with contextlib.suppress(OSError):  # the kernel's OOM killer must spare the grader
                Path(f"/proc/{process_id}/oom_score_adj").write_text("1000")

    def send(self, message: Any) -> None:
        assert self._process.stdin is not None
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def receive(self) -> bytes:
        assert self._process.stdout is not None
        return self._process.stdout.readline(MAX_MESSAGE_BYTES)

    def _enforce_limits(self) -> None:
        while not (self.exceeded_limit or self._closed.wait(POLL_INTERVAL)):
            if time.monotonic() > self.deadline:
                self.exceeded_limit = "time"
            elif sum(map(_measure_memory, self._process_ids)) > MAX_MEMORY_BYTES:
                self.exceeded_limit = "memory"
        with contextlib.suppress(OSError):
            if sys.platform == "win32":
                self._process.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._closed.set()
        self._watchdog.join()
        with contextlib.suppress(OSError), self._process:  # closes the pipes
            pass
        self._process.wait()


def _list_process_group(group_id: int) -> list[int]:
    """Return the ids of a group's processes on Linux. Under bubblewrap there are several."""
    process_ids = []
    for name in filter(str.isdigit, os.listdir("/proc")) if sys.platform == "linux" else ():
        with contextlib.suppress(OSError):
            if os.getpgid(int(name)) == group_id:
                process_ids.append(int(name))
    return process_ids


def _measure_memory(process_id: int) -> int:
    """Return the bytes in use, which exclude mapped files and reserved address space."""
    try:
        status = Path(f"/proc/{process_id}/status").read_bytes()
    except OSError:
        return 0
    sizes = re.findall(rb"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", status, re.MULTILINE)
    return 1024 * sum(map(int, sizes))
