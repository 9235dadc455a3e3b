"""Telling systemd how the daemon is doing (sd_notify). Without systemd these do nothing."""

import logging
import os
import socket

log = logging.getLogger(__name__)


def notify(state: str) -> None:
    """Send a state such as READY=1, WATCHDOG=1 or STOPPING=1. It never waits."""
    path = os.environ.get("NOTIFY_SOCKET")
    if not path:
        return
    target = "\0" + path[1:] if path.startswith("@") else path
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(state.encode(), socket.MSG_DONTWAIT, target)
    except OSError as error:
        log.warning("cannot tell systemd %s at %s: %s", state, path, error)


def watchdog_interval() -> float | None:
    """Seconds between WATCHDOG=1 notices, which is half of systemd's limit; None if unwatched."""
    limit = os.environ.get("WATCHDOG_USEC", "")
    watched = os.environ.get("WATCHDOG_PID", str(os.getpid()))
    if not limit.isdecimal() or watched != str(os.getpid()):
        return None
    return int(limit) / 2e6 or None
