"""One rank's daemons on one provider and card, and the steps of a test as that rank takes them.

Each step gives a note for each of those daemons, and returns within the time limit.
"""

import contextlib
import dataclasses
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import rml
from rml import limits
from rml.bootstrap import patience
from rml.daemon.config.settings import daemon_command
from rml.daemon.config.sources import without_settings
from rml.launch import keeper
from rml.launch.plan import Plan, Slot
from rml.selftest import checks
from rml.selftest.cards import DOMAIN, INTERFACE, Card

Note = dict[str, Any]  # with "fault", or else with what the step has found
_LAST_LINES = 3  # of a process's output, told with a fault


class _Process:
    def __init__(self, label: str, command: Sequence[str], log: Path, **variables: str) -> None:
        self._label, self._log, parent = label, log, os.getpid()
        env = without_settings(os.environ) | variables
        env.pop("NOTIFY_SOCKET", None)
        with log.open("wb") as output:
            self.popen = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=env,
                preexec_fn=lambda: keeper.die_with(parent),
            )

    def ends_by(self, deadline: float) -> bool:
        """Or else it is killed. One that is stuck in a driver may not even die."""
        try:
            self.popen.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            self.popen.kill()
            return False
        return True

    def fate(self) -> str:
        if (code := self.popen.returncode) < 0:
            return f"{self._label} was killed by signal {-code} ({signal.strsignal(-code)})"
        return f"{self._label} exited with status {code}"

    def last_words(self) -> list[str]:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - limits.LOG_TAIL))
            lines = log.read().decode(errors="replace").strip().splitlines()
        return [f"{self._label} said: {line}" for line in lines[-_LAST_LINES:]]


class Rig:
    def __init__(self, plan: Plan, provider: str, card: Card, folder: Path, timeout: float) -> None:
        self._plan, self._folder, self._timeout = plan, folder, timeout
        self._slots = plan.slots()
        flags = [f"--provider={provider}", f"{DOMAIN}={card.domain}"]
        flags += [f"{INTERFACE}={card.address}"] if card.address else []
        self._daemons = {}
        for slot in self._slots:
            settings = dataclasses.replace(slot.daemon, providers=(), drain_timeout=0)
            command = daemon_command(dataclasses.asdict(settings))
            command = [word for word in command if not word.startswith((DOMAIN, INTERFACE))]
            log = folder / f"daemon-{slot.rank}.log"
            self._daemons[slot.rank] = _Process("its daemon", [*command, *flags], log)

    def start(self) -> list[Note]:
        def attach(slot: Slot, deadline: float) -> Note:
            for _ in patience.polls(deadline - time.monotonic()):
                if self._daemons[slot.rank].popen.poll() is not None:
                    return {"fault": "it has no daemon"}
                with contextlib.suppress(rml.DaemonUnavailable, rml.Timeout):
                    _connect(slot, deadline).abort()
                    return {}
            return {"fault": f"its daemon is not ready after {self._timeout:g} s"}

        return self._each(attach)

    def link(self) -> list[Note]:
        """A round trip between daemons. A relay would hide the fault of a card."""

        def reach(slot: Slot, deadline: float) -> Note:
            target = self._neighbours(slot)[1]
            with _connect(slot, deadline) as client:
                for _ in patience.polls(deadline - time.monotonic()):
                    nodes = client.nodes(timeout=_left(deadline))
                    up = {node.name for node in nodes if node.state == "up"}
                    if not (absent := [name for name in self._plan.nodes if name not in up]):
                        break
                else:
                    raise rml.Error(
                        f"{absent[0]} is not up after {self._timeout:g} s: check that all nodes "
                        "share the key file, and can reach each other's control ports"
                    )
                try:
                    trip = client.trace(target, timeout=_left(deadline))
                except rml.Timeout:
                    raise rml.Error(f"no answer from {target} in {self._timeout:g} s") from None
                if trip.via:
                    raise rml.Error(f"it reaches {target} only by way of {trip.via}")
                status = client.status(timeout=_left(deadline))
            sealed = next(peer["sealed"] for peer in status["peers"] if peer["node"] == target)
            return {"sealed": sealed, "rma": status["providers"][0]["rma"] and not sealed}

        return self._each(reach)

    def check(self, name: str) -> list[Note]:
        running = {}
        for slot in self._slots:
            note = self._folder / f"check-{slot.rank}"
            note.write_text(json.dumps({"doing": "starting"}))
            place = [str(slot.rank), str(self._plan.size), *self._neighbours(slot)]
            command = [sys.executable, "-P", "-m", checks.__name__, name, str(note), *place]
            log, socket = note.with_suffix(".log"), slot.daemon.socket
            running[slot.rank] = _Process("its client", command, log, RML_SOCKET=socket), note

        def await_end(slot: Slot, deadline: float) -> Note:
            process, path = running[slot.rank]
            ended = process.ends_by(deadline)
            note: Note = json.loads(path.read_text())
            if ended and not process.popen.returncode:
                return note
            fate = process.fate() if ended else f"stuck after {self._timeout:g} s"
            fault = note.get("fault") or f"{fate}, while {note.get('doing', 'exiting')}"
            return {"fault": "\n".join([fault, *process.last_words()])}

        return self._each(await_end)

    def stop(self) -> list[Note]:
        for daemon in self._daemons.values():
            daemon.popen.terminate()

        def await_end(slot: Slot, deadline: float) -> Note:
            daemon = self._daemons[slot.rank]
            if not daemon.ends_by(deadline):
                return {"fault": f"its daemon has not stopped after {self._timeout:g} s"}
            return {"fault": "it did not stop cleanly"} if daemon.popen.returncode else {}

        return self._each(await_end)

    def _neighbours(self, slot: Slot) -> list[str]:
        nodes = self._plan.nodes
        return [nodes[slot.rank - 1], nodes[(slot.rank + 1) % len(nodes)]]

    def _each(self, step: Callable[[Slot, float], Note]) -> list[Note]:
        deadline, notes = time.monotonic() + self._timeout, []
        for slot in self._slots:
            try:
                note = step(slot, deadline)
            except rml.Error as error:
                note = {"fault": str(error)}
            if fault := note.get("fault"):
                daemon = self._daemons[slot.rank]
                fate = [] if daemon.popen.poll() is None else [daemon.fate()]
                note["fault"] = "\n".join([fault, *fate, *daemon.last_words()])[: limits.LOG_LINE]
            notes.append(note)
        return notes


def _connect(slot: Slot, deadline: float) -> rml.Client:
    return rml.connect(socket=slot.daemon.socket, timeout=_left(deadline))


def _left(deadline: float) -> float:
    """Never so little that a healthy daemon could not answer."""
    return max(deadline - time.monotonic(), limits.LAST_GRACE)
