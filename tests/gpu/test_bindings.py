"""NVIDIA's own bindings, between rml and the stand-in. This needs them, but no GPU."""

import ctypes
import importlib
import re
import subprocess
import sys

import pytest

from tests.gpu import driver as stand_in
from tests.support import ROOT
from tests.support.compiling import build_library

# The bindings ask the driver for each of its functions by name.
LIBCUDA = """
#include <string.h>
void *(*find)(const char *name);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    *function = strcmp(name, "cuGetProcAddress") ? find(name) : (void *)cuGetProcAddress_v2;
    return 0;
}
"""


@pytest.fixture(autouse=True)
def bindings():
    pytest.importorskip("cuda.bindings")


def test_the_stand_in_has_their_signatures():
    exported = importlib.import_module("cuda.bindings.cydriver").__pyx_capi__
    for name, arguments in stand_in.SIGNATURES.items():
        theirs = re.sub(r"__pyx_t_\w+?cydriver_", "", repr(exported[name]).split('"')[1])
        assert theirs.removeprefix("enum ") == f"CUresult ({arguments})"


def test_and_their_constants_and_structure():
    cuda = importlib.import_module("cuda.bindings.driver")
    assert {code: cuda.CUresult(code).name.encode() for code in stand_in.NAMES} == stand_in.NAMES
    assert cuda.CUstream_flags.CU_STREAM_NON_BLOCKING == stand_in.NON_BLOCKING
    assert cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING == stand_in.UNTIMED
    assert cuda.CUmemorytype.CU_MEMORYTYPE_HOST == stand_in.HOST
    assert cuda.CUmemorytype.CU_MEMORYTYPE_DEVICE == stand_in.DEVICE
    ours = stand_in.Rows(*range(1, len(stand_in.Rows._fields_) + 1))
    ours.srcMemoryType, ours.dstMemoryType = stand_in.DEVICE, stand_in.HOST
    theirs = cuda.CUDA_MEMCPY2D(ctypes.addressof(ours))
    for name, _ in ours._fields_:
        assert int(getattr(theirs, name)) == getattr(ours, name), name


def test_copies_and_errors_pass_through_them(tmp_path):
    library = tmp_path / "libcuda.so.1"
    build_library(library, "-Wl,-soname,libcuda.so.1", source=LIBCUDA)
    script = f"import {__name__} as test; test.copy_through({str(library)!r})"
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


def copy_through(path):
    """In a process of its own, as the bindings load a driver only once."""
    import rml
    from rml.client.core import arguments
    from tests.gpu.libraries import StandIn
    from tests.support.array_rig import noise

    driver = stand_in.Driver()

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    def find(name):
        return ctypes.cast(driver.functions.get(name.decode()), ctypes.c_void_p).value

    hook = ctypes.c_void_p.in_dll(ctypes.CDLL(path), "find")
    hook.value = ctypes.cast(find, ctypes.c_void_p).value
    gpu, values = StandIn(driver), noise((3000, 2000))
    for index in slice(None), slice(None, None, 2):
        into = gpu.put(values * 0)
        arguments.fill(into[index], gpu.put(values)[index])
        assert (gpu.get(into)[index] == values[index]).all()
    driver.fail("cuMemcpyDtoHAsync")
    with pytest.raises(rml.Error, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
        arguments.joined(into)
    assert driver.faults == [] and set(driver.calls) == set(stand_in.SIGNATURES)
