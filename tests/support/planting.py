"""Plants a bug in a copy of the source, compiles that module if need be, and runs a check."""

import os
import shutil
import subprocess
import sys
from typing import NamedTuple

from tests.support import ROOT

_REBUILD = """
import pathlib, sys, setup
setup.build_in_place(setup.compiled([pathlib.Path(sys.argv[1])]))
"""


class Bug(NamedTuple):
    path: str  # under rml/
    right: str  # it must stand there exactly once
    wrong: str


def failure_with(bug, code, folder):
    """The last error of running `code`, or "" if it passes. Python finds the copy first."""
    shutil.copytree(ROOT / "rml", folder / "rml")
    (folder / "tests").symlink_to(ROOT / "tests")
    source = folder / "rml" / bug.path
    text = source.read_text()
    assert text.count(bug.right) == 1, f"{bug.path} has changed where the bug is planted"
    source.write_text(text.replace(bug.right, bug.wrong))
    if source.with_suffix(".pxd").exists():
        shutil.copy(ROOT / "setup.py", folder)
        command = [sys.executable, "-c", _REBUILD, f"rml/{bug.path}"]
        subprocess.run(command, cwd=folder, env=os.environ | {"CFLAGS": "-O0"}, check=True)
    code = f"import logging; logging.getLogger('rml').addHandler(logging.NullHandler()); {code}"
    ran = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    return ran.stderr.rpartition("Traceback")[2]
