"""A signal ends a command that is still starting, whatever the code that it lands in does."""

import signal

import pytest

from rml.testing import cluster
from tests.support.command_line import PATIENCE, started
from tests.support.signalling import FATES, mishandled


@pytest.mark.parametrize("fate", FATES)
@pytest.mark.parametrize("module", ["rml.daemon.config.settings", "rml.daemon.daemon"])
def test_rmld(fate, module, tmp_path):
    with cluster(0, env=mishandled(signal.SIGTERM, fate, tmp_path, "import", module)) as nodes:
        node = nodes.add(wait=False)
        assert node.process.wait(PATIENCE) == 0
        assert "Traceback" not in node.log()


@pytest.mark.parametrize("fate", FATES)
def test_the_keeper_of_a_job(fate, tmp_path, env):
    env |= mishandled(signal.SIGTERM, fate, tmp_path, "os.link")  # of the job's key
    with started(None, "run", "--", "echo", "ran", env=env) as process:
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("fate", ["interrupted", *FATES])
@pytest.mark.parametrize("module", ["rml.limits", "click", "rml_cli.looking"])
def test_rml_cli(fate, module, tmp_path):
    env = mishandled(signal.SIGINT, fate, tmp_path, "import", module)
    with started(None, "status", env=env) as process:
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
    assert process.returncode == 128 + signal.SIGINT
