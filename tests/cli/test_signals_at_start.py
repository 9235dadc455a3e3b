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
@pytest.mark.parametrize(
    ("command", "module"),
    [
        ("status", "rml.limits"),
        ("status", "click"),
        ("status", "rml_cli.looking"),
        ("run -- echo ran", "rml.launch.copies"),
        ("selftest", "rml.selftest"),
        ("worker tasks", "rml.futures"),
        ("doctor", "rml.doctor"),
        ("providers", "rml.providers.inventory"),
    ],
)
def test_rml_cli(fate, command, module, tmp_path, env):
    env |= mishandled(signal.SIGINT, fate, tmp_path, "import", module)
    with started(None, *command.split(), env=env) as process:
        assert process.communicate(timeout=PATIENCE) == (b"", b"")
    assert process.returncode == 128 + signal.SIGINT
