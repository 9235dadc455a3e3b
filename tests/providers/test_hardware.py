"""What hardware providers demand, as far as that can be seen without their cards."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import rml.testing
from rml import limits
from rml.providers import quirks
from tests.providers import stand_ins
from tests.support import ROOT
from tests.support.fabric_rig import Rig


@pytest.mark.slow
def test_real_daemons_work_on_the_stand_ins(tmp_path):
    """`make test-matrix` runs the other cases, and the conformance tests."""
    cases = Path(stand_ins.__file__).with_name("cases.py")
    command = [sys.executable, "-m", "pytest", "-qp", "no:cacheprovider", cases, "-k", "carry_mail"]
    assert subprocess.run(command, cwd=ROOT, env=stand_ins.build(tmp_path)).returncode == 0


@pytest.mark.parametrize(("cached", "rma"), [("0", True), ("1024", False)])
def test_no_rma_where_the_cache_would_keep_keys_alive(monkeypatch, cached, rma):
    like_verbs = replace(quirks.quirks_of("tcp"), cache_keeps_keys=True)
    monkeypatch.setattr("rml.providers.offers.quirks_of", lambda _: like_verbs)
    monkeypatch.setenv("FI_MR_CACHE_MAX_COUNT", cached)
    with Rig("tcp") as rig:
        assert rig.open().rma == rma


def shared_memory():
    return int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


@pytest.mark.parametrize(
    ("cached", "kept"), [pytest.param("0", False, marks=pytest.mark.slow), ("1024", True)]
)
def test_a_client_replaces_no_page_that_its_daemon_s_cache_may_hold(cached, kept):
    """The cache sees only its own process let go of a page, and would send the old one."""
    size = limits.NODE_STAGING
    with (
        rml.testing.cluster(1, env={"FI_MR_CACHE_MAX_COUNT": cached}) as (node,),
        node.connect() as client,
    ):
        staging, before = client._engine.staging, shared_memory()
        offset = staging.allocate(size)
        staging.area.part(offset, size)[:] = bytes(size)
        staging.release(offset)
        assert (shared_memory() - before > 3 * size // 4) == kept
