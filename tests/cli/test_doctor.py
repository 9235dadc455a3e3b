"""`rml-cli doctor` on a healthy machine and on broken set-ups."""

import json
import os
import re
import resource
import signal
import socket
import subprocess
import sys
from dataclasses import replace

import pytest

from rml import limits
from rml.daemon.config import keyfile
from rml.daemon.config.settings import Settings
from rml.doctor import cards, machine
from rml.doctor.child import Child
from rml.errors import SetupError
from rml.providers.pyfabric.loading import Library

# Stands in for a provider's crash, in the one child that tries shm.
CRASH = """
import os
from rml.doctor import trials
real = trials.round_trip
trials.round_trip = lambda name, r: os.kill(os.getpid(), 11) if name == "shm" else real(name, r)
"""


def doctor(folder, *options, rlimits=None, **variables):
    def restrict():
        for kind, value in (rlimits or {}).items():
            resource.setrlimit(kind, (value, value))

    own = {"XDG_CONFIG_HOME": str(folder), "RML_SOCKET": str(folder / "socket")}
    command = [sys.executable, "-m", "rml_cli", "doctor", *options]
    environment = os.environ | own | variables
    return subprocess.run(
        command, env=environment, capture_output=True, text=True, preexec_fn=restrict
    )


def by_subject(result):
    findings = json.loads(result.stdout)
    assert all(finding["remedy"] for finding in findings if finding["level"] != "ok")
    return {finding["subject"]: finding for finding in findings}


def test_a_healthy_machine_passes_and_is_left_unchanged(tmp_path):
    result = doctor(tmp_path, "--json")
    findings = by_subject(result)
    assert result.returncode == 0, result.stdout
    assert re.match(r"version \d+\.\d+, /.*libfabric.* \(.+\)", findings["libfabric"]["text"])
    assert findings["provider tcp"]["text"].startswith("used, round trip")
    assert "only when named" in findings["provider shm"]["text"]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_setting_that_rmld_would_refuse_is_a_problem(tmp_path):
    result = doctor(tmp_path, "--json", RML_SOCKET_GROUP="no-such-group", RML_PROVIDER="tcp")
    assert result.returncode == 1
    assert "no Unix group" in by_subject(result)["settings"]["text"]


@pytest.mark.slow
def test_it_takes_the_daemon_s_flags_over_its_variables(tmp_path):
    flags = ["--provider", "tcp;ofi_rxm", "--socket-group", "no-such-group"]
    findings = by_subject(doctor(tmp_path, "--json", *flags, RML_PROVIDER="tcp"))
    assert findings["provider tcp;ofi_rxm"]["text"].startswith("used")
    assert not findings["provider tcp"]["text"].startswith("used")
    assert "no Unix group" in findings["settings"]["text"]


@pytest.mark.slow
def test_a_wrong_setting_leaves_the_other_flags_in_force(tmp_path):
    flags = ["--peer-timeout", "soon", "--socket", str(tmp_path / "chosen")]
    findings = by_subject(doctor(tmp_path, "--json", *flags))
    assert "soon" in findings["settings"]["text"]
    assert str(tmp_path / "chosen") in findings["socket"]["text"]


@pytest.mark.slow
def test_each_fault_is_found_with_its_remedy(tmp_path):
    keyfile.generate(tmp_path / "key")
    (tmp_path / "key").chmod(0o644)
    (tmp_path / "socket").touch()
    (tmp_path / "sitecustomize.py").write_text(CRASH)
    result = doctor(
        tmp_path,
        "--json",
        rlimits={resource.RLIMIT_NOFILE: 256, resource.RLIMIT_CORE: 0},
        FI_PROVIDER="shm",
        PYTHONPATH=str(tmp_path),
        RML_PROVIDERS="shm,tcp",
        RML_KEY_FILE=str(tmp_path / "key"),
        RML_FABRIC_INTERFACE="a..b",
    )
    findings = by_subject(result)
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert "crashed (Segmentation fault)" in findings["provider shm"]["text"]
    assert "tcp on lo" in findings["FI_* variables"]["text"]
    assert "unset FI_PROVIDER" in findings["FI_* variables"]["remedy"]
    assert "chmod 600" in findings["key file"]["remedy"]
    assert "256" in findings["descriptor limit"]["text"]
    problems = {subject for subject, finding in findings.items() if finding["level"] == "problem"}
    assert problems >= {"interface", "provider tcp", "providers", "key file", "socket"}


def refuse():
    raise SetupError("a: cause; in parts", "a: remedy")


@pytest.mark.parametrize(
    ("job", "cause", "remedy"),
    [
        (refuse, "a: cause; in parts", "a: remedy"),
        (lambda: os._exit(3), "it ended its process with status 3", None),
    ],
)
def test_a_child_s_failure_comes_back_in_its_parts(job, cause, remedy):
    error = Child(job).answer()
    assert (error.cause, error.remedy) == (cause, remedy)


def test_a_child_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr(limits, "DOCTOR_CHILD_TIMEOUT", 0.01)
    assert "hung" in Child(signal.pause).answer().cause


SITE = Library("2.1", "/opt/lib/libfabric.so.1", "site")


def plug_in(classes, name, driver, state="4: ACTIVE"):
    card = classes / "infiniband" / name
    (card / "ports/1").mkdir(parents=True)
    (card / "ports/1/state").write_text(state)
    (card / "device").mkdir()
    (card / "device/driver").symlink_to(f"../../bus/pci/drivers/{driver}")


def test_hardware_that_carries_no_traffic_is_a_warning(tmp_path):
    plug_in(tmp_path, "mlx5_0", "mlx5_core")

    def finding(state, working, usable, library=SITE):
        (tmp_path / "infiniband/mlx5_0/ports/1/state").write_text(state)
        (only,) = cards.check(cards.present(tmp_path), library, working, usable)
        assert "mlx5_0" in only.text
        assert only.level == ("warning" if working == ["tcp"] else "ok")
        return only

    both = ["verbs;ofi_rxm", "tcp"]
    assert "cable" in finding("1: DOWN\n", ["tcp"], ["tcp"]).remedy
    unreached = finding("4: ACTIVE\n", ["tcp"], ["tcp"])
    assert f"{SITE.path} cannot reach" in unreached.text and "driver" in unreached.remedy
    unreached = finding("4: ACTIVE\n", ["tcp"], ["tcp"], replace(SITE, origin="bundled"))
    assert "bundled libfabric cannot reach" in unreached.text
    assert "RML_LIBFABRIC" in unreached.remedy
    assert "--fabric-interface" in finding("4: ACTIVE\n", ["tcp"], both).remedy
    assert "used through verbs" in finding("4: ACTIVE\n", both, both).text


def test_one_card_in_use_does_not_hide_another_that_is_out_of_reach(tmp_path):
    (tmp_path / "cxi/cxi0").mkdir(parents=True)
    plug_in(tmp_path, "mlx5_0", "mlx5_core")
    plug_in(tmp_path, "rdmap0s6", "efa")
    working = ["verbs;ofi_rxm", "tcp"]
    cxi, verbs, efa = cards.check(cards.present(tmp_path), SITE, working, working)
    assert [cxi.level, verbs.level, efa.level] == ["warning", "ok", "warning"]
    assert "cxi0" in cxi.text and "the cxi provider" in cxi.remedy
    assert "rdmap0s6" in efa.text and "the efa provider" in efa.remedy


def test_a_libfabric_that_does_not_load_is_a_problem_with_its_own_remedy(tmp_path):
    (tmp_path / "libfabric.so.1").write_text("cut short")
    result = doctor(tmp_path, "--json", LD_LIBRARY_PATH=str(tmp_path), RML_LIBFABRIC="")
    finding = by_subject(result)["libfabric"]
    assert (result.returncode, finding["level"]) == (1, "problem")
    assert f"{tmp_path}/libfabric.so.1" in finding["text"]
    assert "RML_LIBFABRIC" in finding["remedy"]


def test_a_socket_path_that_cannot_be_made_is_a_problem(tmp_path):
    (tmp_path / "file").touch()
    assert machine.check_socket(Settings(socket=str(tmp_path / "file/s"))).level == "problem"


@pytest.mark.slow
def test_ports_that_rmld_would_find_taken(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = doctor(tmp_path, "--json", f"--listen=127.0.0.1:{port}", f"--fabric-ports={port}")
    assert result.returncode == 1
    listen, fabric_ports = (
        each for each in json.loads(result.stdout) if each["subject"] == "ports"
    )
    assert (listen["level"], fabric_ports["level"]) == ("problem", "problem")
    assert "give --listen another port" in listen["remedy"]
    assert "widen --fabric-ports" in fabric_ports["remedy"]
