"""Compile with NVRTC every kernel that the fake CuPy ran, and check its API against CuPy's.

This needs CuPy and NVRTC, and no GPU. Usage: python compile_with_nvrtc.py BUILD_DIRECTORY
"""

import ast
import inspect
import re
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cupy
from cupy.cuda import nvrtc

TESTS_DIRECTORY = Path(__file__).parent
ARCHITECTURES = ("sm_75", "sm_90")
LIST_API_PROGRAM = """
import inspect
import cupy
from cupy.arrays import ATTRIBUTES, METHODS
def list_keywords(function):
    parameters = inspect.signature(function).parameters.values()
    return " ".join(p.name for p in parameters if p.kind != p.POSITIONAL_ONLY)
functions = {name: list_keywords(f) for name, f in vars(cupy).items()
             if getattr(f, "__module__", "") == "cupy" and not name.startswith("_")}
print([functions | cupy.FUNCTIONS, dict.fromkeys(ATTRIBUTES.split(), "") | METHODS,
       dict.fromkeys(vars(cupy.cuda.runtime), "")])
"""


def check_fake_api():
    """Check that CuPy has every name and keyword argument that the fake has."""
    command = [sys.executable, "-c", LIST_API_PROGRAM]
    fake_api = ast.literal_eval(
        subprocess.check_output(command, cwd=TESTS_DIRECTORY / "fake_cupy", text=True)
    )
    for owner, names in zip((cupy, cupy.ndarray, cupy.cuda.runtime), fake_api):
        for name, keywords in names.items():
            attribute = getattr(owner, name)
            for keyword in keywords.split():
                is_extension = not inspect.isfunction(
                    attribute
                )  # then its docstring starts with this
                signature = (
                    attribute.__doc__.splitlines()[0]
                    if is_extension
                    else inspect.signature(attribute)
                )
                assert keyword in str(signature), f"{name} has no {keyword}"


def compile_source(source):
    for architecture in ARCHITECTURES:
        program = nvrtc.createProgram(source, "kernel.cu", (), ())
        try:
            nvrtc.compileProgram(program, [f"-arch={architecture}", "-ftz=true", "--std=c++17"])
        except nvrtc.NVRTCError:
            raise RuntimeError(f"{source}\n{nvrtc.getProgramLog(program)}") from None
        assert nvrtc.getCUBIN(program)
        nvrtc.destroyProgram(program)


def main(build_directory):
    check_fake_api()
    files = list(Path(build_directory).glob("*.cu"))
    kernel_source = "".join(
        path.read_text() for path in (TESTS_DIRECTORY / "../../backends/cuda").glob("*.cu")
    )
    untested_kernels = set(re.findall(r"^KERNEL (\w+)", kernel_source, re.M)) - {
        f.suffixes[0][1:] for f in files
    }
    assert not untested_kernels, f"no test ran {untested_kernels}"
    sources = {file.read_text() for file in files}
    with ProcessPoolExecutor() as pool:
        list(pool.map(compile_source, sources))
    version = ".".join(map(str, nvrtc.getVersion()))
    print(f"NVRTC {version} compiled {len(sources)} sources for {' and '.join(ARCHITECTURES)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
