"""Shared libraries that tests build from C."""

import os
import shlex
import subprocess


def build_library(path, *arguments, source=None, cwd=None):
    """From the files among the compiler's arguments, and from `source`."""
    compiler = shlex.split(os.environ.get("CC", "cc"))
    command = [*compiler, "-shared", "-fPIC", "-o", path, *arguments]
    command += [] if source is None else ["-xc", "-"]
    subprocess.run(command, input=source, text=True, cwd=cwd, check=True)
