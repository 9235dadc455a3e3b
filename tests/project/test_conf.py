import re
import shutil
import subprocess

import pytest

from rml.daemon.config import sources
from tests.support import ROOT

CONF = ROOT / "conf"


@pytest.mark.parametrize("scope", ["system", "user"])
def test_systemd_accepts_the_unit(scope, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is not installed")
    text = (CONF / "systemd" / scope / "rmld.service").read_text()
    # verify insists that the program is there, and rmld is not installed at that path.
    text, replaced = re.subn(r"(?m)^ExecStart=\S*/rmld ", "ExecStart=/bin/true ", text)
    assert replaced == 1
    (tmp_path / "rmld.service").write_text(text)
    done = subprocess.run(
        ["systemd-analyze", f"--{scope}", "verify", tmp_path / "rmld.service"],
        env={"XDG_RUNTIME_DIR": str(tmp_path), "HOME": str(tmp_path), "PATH": "/usr/bin:/bin"},
        capture_output=True,
        text=True,
    )
    # An unknown key is only a warning.
    assert (done.returncode, re.findall(".*rmld.*", done.stderr)) == (0, [])


def test_the_system_unit_s_variables_are_settings():
    text = (CONF / "systemd/system/rmld.service").read_text()
    env = dict(re.findall(r"(RML_\w+)=(\S+)", text))
    assert env and set(sources.load({}, env).origins.values()) > {*env}
