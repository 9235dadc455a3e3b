"""torch's calls, faults and models. Each module in ranks/ is one job, with many checks."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import pytest

from tests.gpu.libraries import need_gpu
from tests.support.launching import finish, python
from tests.support.marks import lengthy

RANKS = Path(__file__).with_name("ranks")


STATUSES = {"calls": [0] * 3, "faults": [-signal.SIGKILL, 0, 0], "models": [0] * 4}
CHECKS = [
    check
    for module in STATUSES
    for check in re.findall(r"^def (check_\w+)", (RANKS / f"{module}.py").read_text(), re.M)
]
WAYS = [
    pytest.param(way, marks=[pytest.mark.xdist_group(f"torch-{way}"), *marks])
    for way, marks in (("daemons", [pytest.mark.slow]), ("direct", lengthy), ("cuda", lengthy))
]


@pytest.fixture(scope="module", params=WAYS)
def jobs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torch")
    env = {**os.environ, "TMPDIR": str(folder), "GLOO_SOCKET_IFNAME": "lo"}
    if request.param == "cuda":
        need_gpu("torch")
        env["PYTORCH_KERNEL_CACHE_PATH"] = str(folder)
    else:
        env["CUDA_VISIBLE_DEVICES"] = ""  # or torch's PowerSGD takes the CPU for a GPU
    # This also waits for the daemons, which have the same standard error.
    ended = finish([sys.executable, RANKS / "jobs.py", request.param, *STATUSES], env=env)
    return [json.loads(line) for line in ended.stdout.splitlines()], ended.stderr


@pytest.mark.parametrize("check", CHECKS)
def test(jobs, check):
    reports, stderr = jobs
    failures = [each["failure"] for each in reports if each.get("check") == check]
    assert failures, f"the job ended before this check: {stderr[-300:]}"
    assert not any(failures), next(filter(None, failures))


def test_the_jobs_end_quietly(jobs):
    reports, stderr = jobs
    assert {each["job"]: each["statuses"] for each in reports if "job" in each} == STATUSES
    assert stderr == ""


def test_without_torch_the_import_says_what_to_install():
    ended = finish(python("import sys; sys.modules['torch'] = None; import rml.torch"))
    assert "pip install '.[torch]'" in ended.stderr
