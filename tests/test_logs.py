import json
import logging
import os
import socket

import pytest

from rml import limits
from rml.daemon import logs, systemd
from rml.daemon.settings import Settings


@pytest.fixture
def log(monkeypatch):
    logger = logging.getLogger("rml")
    for attribute in ("handlers", "propagate"):
        monkeypatch.setattr(logger, attribute, getattr(logger, attribute))
    yield logger
    logger.setLevel(logging.NOTSET)


def test_text_from_outside_stays_on_its_line(log, capsys):
    logs.configure(Settings(), "a")
    log.debug("too quiet")
    log.warning("bad name %s", "x\n\x1b[2J\u202e\udcff")
    (line,) = capsys.readouterr().err.splitlines()
    assert line.endswith(r"Z a warning: bad name x\n\x1b[2J\u202e\udcff")


def test_json_is_one_object_a_line(log, capsys):
    logs.configure(Settings(log_format="json"), "a")
    log.getChild("link").error("lost %s", 'b"\n', exc_info=KeyError("why"))
    (line,) = capsys.readouterr().err.splitlines()
    record = json.loads(line)
    assert (record["node"], record["level"], record["logger"]) == ("a", "error", "rml.link")
    assert record["message"] == 'lost b"\n'
    assert "KeyError" in record["traceback"]


@pytest.mark.parametrize("ending", ["a later line", "exit"])
def test_a_flood_is_counted_and_hides_no_other_line(log, capsys, ending):
    logs.configure(Settings(), "a")
    now = 0.0
    handler = logs.RateLimitedHandler(lambda: now)
    handler.setFormatter(log.handlers[0].formatter)
    log.handlers = [handler]
    for number in range(1000):
        log.warning("junk %d", number)
    log.warning("something else")
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == limits.LOG_BURST + 1
    assert lines[-1].endswith("something else")
    if ending == "exit":
        handler.close()
    else:
        now += limits.LOG_WINDOW
        log.info("later")
    summary = capsys.readouterr().err.splitlines()[0]
    assert summary.endswith(f"junk 999 ({999 - limits.LOG_BURST} more like this suppressed)")


@pytest.mark.parametrize("abstract", [False, True])
def test_notify_reaches_the_service_manager(tmp_path, monkeypatch, abstract):
    path = str(tmp_path / "notify")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind("\0" + path if abstract else path)
        monkeypatch.setenv("NOTIFY_SOCKET", "@" + path if abstract else path)
        systemd.notify("READY=1")
        assert manager.recv(100, socket.MSG_DONTWAIT) == b"READY=1"


def test_the_watchdog_is_fed_twice_a_period_and_only_by_its_own_process(monkeypatch):
    monkeypatch.setenv("WATCHDOG_USEC", "30000000")
    monkeypatch.setenv("WATCHDOG_PID", str(os.getpid()))
    assert systemd.watchdog_interval() == 15
    monkeypatch.setenv("WATCHDOG_PID", str(os.getppid()))
    assert systemd.watchdog_interval() is None
