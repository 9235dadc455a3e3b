"""The extensions, the package list and the version. All other metadata is in pyproject.toml."""

import os
import runpy
from glob import glob
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

BINDING = "rml.providers.pyfabric._fabric"
IN_CALLS = ("rml.client.", "rml.formats.", "rml.ipc.")  # see RML_CLIENT in prelude.h
JOBS = min(len(os.sched_getaffinity(0)), 8)
FLAGS = ["-std=gnu11", "-fvisibility=hidden", "-fno-plt", "-Wno-unused-const-variable"]
FLAGS += [] if "-O" in os.environ.get("CFLAGS", "") else ["-O2", "-g0"]
# The error catches a cimported cpdef method that is passed on, which Cython would call wrongly.
FOR_CYTHON = ["-include", "prelude.h", "-Werror=incompatible-pointer-types"]
DIRECTIVES = {
    "annotation_typing": False,  # annotations are mypy's
    "auto_pickle": False,
    "binding": False,
    "infer_types": True,
    "nonecheck": True,  # so that a mistake raises, as it does in Python
    "overflowcheck": True,
}


def extension(name: str, sources: list[str], *flags: str) -> Extension:
    """On the stable ABI, so that one wheel serves Python 3.11 and everything later."""
    return Extension(
        name,
        sources,
        depends=sorted(glob("rml/**/*.h", recursive=True)),
        include_dirs=["rml/ipc/native"],
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("CYTHON_CLINE_IN_TRACEBACK", "0")],
        extra_compile_args=[*FLAGS, *flags],
        py_limited_api=True,
    )


def cython_sources() -> list[Path]:
    """A module is compiled if it is a .pyx, or has a .pxd beside it that gives it C types."""
    declared = [path.with_suffix(".py") for path in Path("rml").rglob("*.pxd")]
    return sorted([*Path("rml").rglob("*.pyx"), *filter(Path.exists, declared)])


def compiled(paths: list[Path]) -> list[Extension]:
    names = {".".join(path.with_suffix("").parts): str(path) for path in paths}
    modules = [extension(name, [source], *FOR_CYTHON) for name, source in names.items()]
    for module in modules:
        module.define_macros += [("RML_CLIENT", "1")] * module.name.startswith(IN_CALLS)
    return modules


def rings() -> Extension:
    return extension("rml.ipc._native", sorted(glob("rml/ipc/native/*.c")))


class Build(build_ext):
    """Cython runs only here, so that an sdist or the metadata do not wait for it."""

    def build_extensions(self) -> None:
        modules = {module.name: module for module in self.extensions}
        if BINDING in modules:
            self.build_extension(modules[BINDING])  # first, as it may find libfabric missing
        options = {"nthreads": JOBS, "quiet": True, "compiler_directives": DIRECTIVES}
        for translated in cythonize(self.extensions, build_dir="build/cython", **options):
            modules[translated.name].sources = translated.sources
        super().build_extensions()


def build_in_place(modules: list[Extension]) -> None:
    """For the tests that build only some."""
    command = ["--quiet", "build_ext", "--inplace", "--parallel", str(JOBS)]
    setup(packages=[], ext_modules=modules, cmdclass={"build_ext": Build}, script_args=command)


if __name__ == "__main__":
    release = runpy.run_path("rml/release.py")
    release["check_python"]()
    setup(
        version=release["VERSION"],
        packages=[*find_packages(include=["rml", "rml.*"]), *find_packages("cli")],
        package_dir={"rml": "rml", "rml_cli": "cli/rml_cli", "rmld": "cli/rmld"},
        package_data={"": ["py.typed", "*.pyi", "bundled/*"]},  # scripts/wheel fills that folder
        include_package_data=False,
        ext_modules=[rings(), *compiled(cython_sources())],
        cffi_modules=["rml/providers/pyfabric/build.py:ffibuilder"],
        cmdclass={"build_ext": Build},
        options={"build": {"parallel": JOBS}, "bdist_wheel": {"py_limited_api": "cp311"}},
    )
