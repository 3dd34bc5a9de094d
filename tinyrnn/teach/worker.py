"""The process that runs a student's file. Requests and responses are lines of JSON.

Nothing here is trusted, as the student's code can modify all of it. It can only return data.
"""

from __future__ import annotations

import importlib
import io
import json
import os
import sys
from typing import Any

from tinyrnn.teach.program import SOLUTION_FILENAME, Program
from tinyrnn.teach.wire import decode, encode

MAX_OUTPUT_BYTES = MAX_FILE_BYTES = 20 << 20
MAX_CAPTURED_BYTES = 500
READY = {"value": "ready"}


class OutputLimitExceeded(BaseException):
    pass


class OutputCapture(io.RawIOBase):
    """The buffer of stdout and stderr. It keeps the first bytes that one request prints."""

    name, captured, byte_count = "<stdout>", b"", 0

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stay open, as a student's own TextIOWrapper closes its buffer when it is collected."""

    def fileno(self) -> int:
        return 1

    def write(self, data: Any) -> int:
        self.captured += bytes(data[: MAX_CAPTURED_BYTES - len(self.captured)])
        self.byte_count += len(data) + 20  # a cost for each write, so that short ones count too
        if self.byte_count > MAX_OUTPUT_BYTES:
            raise OutputLimitExceeded("it printed more than 20 MB: remove the print calls")
        return len(data)


def restrict_process(is_confined: bool, user: str) -> None:
    if sys.platform != "linux":
        return
    import pwd
    import resource

    from tinyrnn.teach.linux import restrict_system_calls

    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_FILE_BYTES, MAX_FILE_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if user:
        # Python may be installed where `user` can't read it, so import the usual modules first.
        for name in ("numpy.random", "numpy.linalg", "numpy.ma", "pydoc_data.topics"):
            importlib.import_module(name)
        account = pwd.getpwnam(user)
        os.chown(os.curdir, account.pw_uid, account.pw_gid)
        os.setgroups([])
        os.setgid(account.pw_gid)
        os.setuid(account.pw_uid)
    if is_confined:
        try:
            restrict_system_calls()
        except OSError:  # this limit also prevents child processes, but threads with them
            resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))


def main(is_confined: bool, user: str) -> None:
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    importlib.import_module("tinyrnn_backends.reference")
    restrict_process(is_confined, user)
    null_descriptor = os.open(os.devnull, os.O_RDWR)
    for descriptor in (0, 1, 2):
        os.dup2(null_descriptor, descriptor)

    def exchange_messages(response: dict[str, Any]) -> Any:
        responses.write(json.dumps(response).encode() + b"\n")
        responses.flush()
        return json.loads(requests.readline() or os._exit(0))

    def make_proxy(name: str) -> Any:
        def call_reference(*args: Any, **options: Any) -> Any:
            outcome = exchange_messages({"reference": name, "arguments": encode((args, options))})
            if "error" in outcome:
                raise ValueError(f"{name} does not accept these arguments")
            return decode(outcome["value"])

        return call_reference

    program = Program()
    sys.modules["solution"], sys.argv = program.module, [SOLUTION_FILENAME]
    sys.path.append(os.getcwd())
    capture = OutputCapture()
    stream = io.TextIOWrapper(capture, "utf-8", "backslashreplace", write_through=True)
    sys.stdout = sys.stderr = stream
    request = exchange_messages(READY)
    while True:
        capture.captured, capture.byte_count = b"", 0
        if "run" in request:
            outcome = program.run(*request["run"])
        else:
            overrides = {name: make_proxy(name) for name in request["overrides"]}
            outcome = program.call(request["call"], request["arguments"], overrides)
        request = exchange_messages(
            outcome | {"printed": capture.captured.decode(errors="replace")}
        )
