"""The stable ABI is not that of a free-threaded Python."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    "step",
    ["import rml", "runpy.run_module('rmld')", "runpy.run_path('setup.py', run_name='__main__')"],
)
def test_it_is_refused_before_anything_is_built_or_loaded(step):
    # sysconfig finds its data by these flags, so it has to read that first.
    pretend = "import runpy, sys, sysconfig; sysconfig.get_config_vars(); sys.abiflags = 't'"
    command = [sys.executable, "-c", f"{pretend}; {step}"]
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 1
    assert "does not run on free-threaded Python" in ended.stderr.splitlines()[-1]
