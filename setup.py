"""The two extensions and the package list. All other metadata is in pyproject.toml."""

from glob import glob

from setuptools import Extension, find_packages, setup

# Both extensions use the stable ABI, so one wheel serves Python 3.11 and everything later.
rings = Extension(
    "rml.ipc._native",
    sources=sorted(glob("rml/ipc/native/*.c")),
    depends=sorted(glob("rml/ipc/native/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")],
    extra_compile_args=["-std=gnu11", "-O2", "-fvisibility=hidden"],
    py_limited_api=True,
)

setup(
    packages=[*find_packages(include=["rml", "rml.*"]), *find_packages("cli")],
    package_dir={"rml": "rml", "rml_cli": "cli/rml_cli"},
    package_data={"": ["py.typed", "*.pyi"]},
    include_package_data=False,
    ext_modules=[rings],
    cffi_modules=["rml/providers/pyfabric/build.py:ffibuilder"],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
