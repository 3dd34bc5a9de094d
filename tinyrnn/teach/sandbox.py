"""Commands that run Python under the operating system's sandbox.

Every mechanism has the same policy: Python and its libraries are readable, the scratch directory
is writable, and all other files and the network are denied.
"""

from __future__ import annotations

import functools
import json
import os
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

# A mechanism maps (readable_paths, scratch_directory) to the prefix of a command.
Mechanism = Callable[[Sequence[str], str], list[str]]

SYSTEM_PATHS = [
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/etc/localtime", "/usr/share/zoneinfo", "/usr/share/fonts", "/sys/devices/system/cpu"),
    *("/nix/store", "/home/linuxbrew/.linuxbrew/Cellar", "/home/linuxbrew/.linuxbrew/opt"),
    *("/opt/homebrew/Cellar", "/usr/local/Cellar", "/opt/local/lib", "/usr/share/icu"),
    *("/System/Library", "/System/Volumes/Preboot/Cryptexes", "/private/var/db/dyld"),
]
INHERITED_VARIABLES = ["LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONUTF8"]
SEATBELT_PROFILE = """\
(version 1)
(deny default)
(allow process-exec file-read-metadata)
(allow process-info* signal (target self))
(allow sysctl-read (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.")
    (sysctl-name-prefix "kern.os") (sysctl-name "kern.hostname") (sysctl-name "kern.version")
    (sysctl-name "kern.usrstack64") (sysctl-name "kern.maxfilesperproc"))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom"))
(allow file-read* file-write-data (literal "/dev/null"))
(allow file-read* file-write* (subpath (param "SCRATCH")))
"""


class SandboxUnavailableError(OSError):
    pass


def build_landlock_prefix(readable_paths: Sequence[str], scratch_directory: str) -> list[str]:
    launcher = str(Path(__file__).with_name("linux.py"))
    return [sys.executable, "-I", "-S", "-B", launcher, json.dumps(readable_paths)]


def build_bubblewrap_prefix(readable_paths: Sequence[str], scratch_directory: str) -> list[str]:
    prefix = ["bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    for path in readable_paths:
        if any(Path(path).parent.is_relative_to(readable_path) for readable_path in readable_paths):
            continue
        # The executable remains a symbolic link, as Python finds its prefix by resolving it.
        if os.path.islink(path) and os.path.isfile(path):
            prefix += ["--symlink", os.path.realpath(path), path]
        else:
            prefix += ["--ro-bind", path, path]
    prefix += ["--proc", "/proc", "--dev", "/dev", "--bind", scratch_directory, scratch_directory]
    for path in ("/proc", "/dev", "/"):
        prefix += ["--remount-ro", path]
    return [*prefix, "--chdir", scratch_directory, "--"]


def build_seatbelt_prefix(readable_paths: Sequence[str], scratch_directory: str) -> list[str]:
    # Paths are passed as parameters, so that none needs quoting in the profile.
    profile, parameters = SEATBELT_PROFILE, [f"-DSCRATCH={os.path.realpath(scratch_directory)}"]
    for index, path in enumerate(readable_paths):
        profile += f'(allow file-read* file-map-executable (subpath (param "PATH{index}")))\n'
        parameters.append(f"-DPATH{index}={os.path.realpath(path)}")
    return ["/usr/bin/sandbox-exec", *parameters, "-p", profile]


MECHANISMS: dict[str, dict[str, Mechanism]] = {
    "linux": {"Landlock": build_landlock_prefix, "bubblewrap": build_bubblewrap_prefix},
    "darwin": {"sandbox-exec": build_seatbelt_prefix},
}


@functools.cache
def find_mechanism() -> Mechanism:
    """Return the first mechanism under which Python starts, or raise SandboxUnavailableError."""
    causes = []
    for name, mechanism in MECHANISMS.get(sys.platform, {}).items():
        with tempfile.TemporaryDirectory() as scratch:
            command = [*mechanism(list_readable_paths(), scratch), sys.executable, "-sBc", ""]
            try:
                result = subprocess.run(
                    command,
                    cwd=scratch,
                    env=build_environment(scratch),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                )
            except OSError as error:
                causes.append(f"{name}: {error}")
                continue
        if result.returncode == 0:
            return mechanism
        lines = result.stderr.decode(errors="replace").strip().splitlines()
        causes.append(f"{name}: {lines[-1] if lines else f'exit status {result.returncode}'}")
    raise SandboxUnavailableError(
        f"no sandbox is available ({'; '.join(causes) or f'none is supported on {sys.platform}'}). "
        "On Linux, use a kernel from 6.2 with Landlock enabled, or install bubblewrap (apt install "
        "bubblewrap). On Windows, grade in WSL 2. To run submissions with your own permissions, "
        "pass --no-sandbox (sandbox=False in Python)"
    )


def is_sandbox_available() -> bool:
    try:
        find_mechanism()
    except SandboxUnavailableError:
        return False
    return True


def build_environment(scratch_directory: str) -> dict[str, str]:
    """Return a worker's environment variables, which include none of the teacher's secrets."""
    names = INHERITED_VARIABLES + (["PATH", "SYSTEMROOT"] if sys.platform == "win32" else [])
    return (
        {name: os.environ[name] for name in names if name in os.environ}
        | dict.fromkeys(["HOME", "USERPROFILE", "TMPDIR", "TEMP"], scratch_directory)
        | dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"], "1")
        | {"MPLBACKEND": "agg"}
    )


def get_package_directories() -> dict[str, str]:
    """Return the directory of each of our packages, whose parent may contain a teacher's files."""
    import tinyrnn_backends

    return {
        "tinyrnn": str(Path(__file__).resolve().parents[1]),
        "tinyrnn_backends": str(Path(tinyrnn_backends.__file__).resolve().parent),
    }


def list_import_paths() -> list[str]:
    """Return the entries of sys.path that hold the standard library or installed distributions."""
    standard = Path(os.path.dirname(os.__file__))
    site_directories = [*site.getsitepackages(), site.getusersitepackages()]

    def is_library(path: Path) -> bool:
        if path.is_relative_to(standard) or path in map(Path, site_directories):
            return True
        if path.name in ("lib-dynload", "DLLs") or path.match("python3*.zip"):
            return True
        return not Path.cwd().is_relative_to(path.resolve()) and any(path.glob("*.dist-info"))

    return [path for path in sys.path if os.path.isabs(path) and is_library(Path(path))]


def list_readable_paths() -> list[str]:
    paths = [*SYSTEM_PATHS, *list_import_paths(), *get_package_directories().values()]
    paths += [sys.executable, os.path.realpath(sys.executable)]
    paths += [str(Path(sys.executable).parents[1] / "pyvenv.cfg"), f"{sys.base_prefix}/lib"]
    if sysconfig.get_config_var("PYTHONFRAMEWORK"):
        paths.append(sys.base_prefix)
    for directory in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep):
        paths += map(str, Path(directory).glob("*.so*")) if os.path.isabs(directory) else []
    return sorted({os.path.abspath(path) for path in paths if os.path.exists(path)})


def check_paths_hidden(private_paths: Iterable[Path]) -> None:
    """Raise ValueError if a sandboxed process could read any of `private_paths`."""
    readable_paths = [os.path.realpath(path) for path in list_readable_paths()]
    for path in private_paths:
        for readable_path in filter(path.resolve().is_relative_to, readable_paths):
            raise ValueError(
                f"{path} is inside the library directory {readable_path}, "
                "which submissions can read; move it elsewhere"
            )
