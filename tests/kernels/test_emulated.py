"""Processors that this machine is not."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from spec.kernels.native import native

ROOT = Path(__file__).parents[2]


def require(*programs):
    if platform.machine() != "x86_64" or not all(map(shutil.which, programs)):
        assert not os.environ.get("SPEC_TEST_REQUIRE_EMULATOR")
        pytest.skip(f"this needs x86-64 Linux with {', '.join(programs)}")


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def cross_compile(folder, system, processor, compiler, **more):
    settings = {
        "SPEC_CHECK": "ON",
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_SYSTEM_NAME": system,
        "CMAKE_SYSTEM_PROCESSOR": processor,
        "CMAKE_CXX_COMPILER": compiler,
        "CMAKE_EXE_LINKER_FLAGS": "-static",
    } | more
    output_of("cmake", "-S", ROOT, "-B", folder, *(f"-D{name}={value}" for name, value in settings.items()))
    output_of("cmake", "--build", folder, "--parallel", "2")


@pytest.mark.slow
def test_windows(tmp_path, monkeypatch):
    """With Clang, as the wheel is, but on MinGW's libraries. GCC misaligns AVX's stack slots on Windows."""
    require("cmake", "clang++", "x86_64-w64-mingw32-g++-posix", "wine")
    libraries = Path(output_of("x86_64-w64-mingw32-g++-posix", "-print-libgcc-file-name").strip()).parent
    headers = libraries / "include/c++"
    flags = {
        "CMAKE_CXX_COMPILER_TARGET": "x86_64-w64-mingw32",
        "CMAKE_CXX_FLAGS": f"-nostdinc++ -isystem {headers} -isystem {headers}/x86_64-w64-mingw32",
        "CMAKE_EXE_LINKER_FLAGS": f"-static -L{libraries} -pthread",
    }
    cross_compile(tmp_path, "Windows", "AMD64", "clang++", **flags)
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    assert output_of("wine", tmp_path / "check.exe").splitlines()[-2:] == ["checked avx2", "checked portable"]


@pytest.mark.slow
def test_neon(tmp_path):
    require("cmake", "aarch64-linux-gnu-g++", "qemu-aarch64")
    cross_compile(tmp_path, "Linux", "aarch64", "aarch64-linux-gnu-g++")
    assert (
        output_of("qemu-aarch64", "-cpu", "neoverse-n1", tmp_path / "check")
        == "checked neon\nchecked portable\n"
    )
    assert output_of("qemu-aarch64", "-cpu", "cortex-a53", tmp_path / "check") == "checked portable\n"


def test_a_processor_without_avx_gets_the_portable_kernels():
    """Without numpy, whose BLAS uses AVX2 on any processor if OPENBLAS_CORETYPE tells it to."""
    require("qemu-x86_64")
    code = """
import array, sys, types
view = lambda values, **_: memoryview(values)  # in place of the array that the binding asks numpy for
sys.modules["numpy"] = types.SimpleNamespace(array=view, asarray=view)
sys.path.insert(0, sys.argv[1])
import _native as native
usable, ones = native.instruction_sets(), memoryview(array.array("f", [1] * 8)).cast("B")
device = native.Device(usable[0], 1, [])
matrix = native.Matrix(device, "F32", 1, 8, native.Grid([]))
matrix.append(ones.cast("B", (1, 32)))
product = native.Projection(device, [matrix], None, [])(native.Rows.from_numpy(ones.cast("f", (1, 8))))
print(usable, product.numpy().tolist())
"""
    python = "qemu-x86_64", "-cpu", "Nehalem", sys.executable
    assert output_of(*python, "-c", code, Path(native.__file__).parent) == "['portable'] [[8.0]]\n"
