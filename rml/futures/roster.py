"""The workers that an executor can use: those who offer its service, and have been greeted."""

import logging
import math
import time
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import Any

import rml
from rml.futures import outcomes, protocol
from rml.futures.pickling import Pickled
from rml.limits import INITIALIZER_DEATHS, WORKERS
from rml.stdio import printable

_GREETING_PAUSE = 0.5  # seconds before a worker that was out of reach is tried again

Awaited = dict[rml.Request[Any], Callable[[rml.Request[Any]], None]]  # and what to do then

log = logging.getLogger("concurrent.futures")


class Seat:
    """What an executor has at one worker."""

    def __init__(self, address: str, key: bytes) -> None:
        self.address = address
        self.key = key  # of the board
        self.batches = 0
        self.knocking = False
        self.lost = False


class Roster:
    def __init__(
        self, client: rml.Client, service: str, initializer: Pickled | None, awaited: Awaited
    ) -> None:
        self._client, self._initializer, self._awaited = client, initializer, awaited
        self.seats: dict[str, Seat] = {}
        self.free: dict[Seat, None] = {}  # with no task of ours; the last is likeliest to be idle
        self.due = math.inf  # when to call `greet_the_rest`
        self._offered: set[str] = set()
        self._greeted: set[str] = set()  # and yet to answer
        self._deaths = self._most = 0
        client.watch(service=service)
        awaited[client.ievent()] = self._on_event

    def release(self, seat: Seat) -> None:
        self.free.pop(seat, None)
        if seat.lost or seat.address not in self._offered:
            del self.seats[seat.address]
            self._greet_later()
        else:
            self.free[seat] = None

    def greet_the_rest(self) -> None:
        self.due = math.inf
        for address in self._offered:
            self._greet(address)

    def _greet_later(self) -> None:
        self.due = min(self.due, time.monotonic() + _GREETING_PAUSE)

    def _on_event(self, request: rml.Request[rml.Event]) -> None:
        address, kind = request.wait(0)
        self._awaited[self._client.ievent()] = self._on_event
        if kind == "up":
            self._offered.add(address)
            self._most = max(self._most, len(self._offered))
            self._greet(address)
            return
        self._offered.discard(address)
        if (seat := self.seats.get(address)) in self.free:  # a busy one's calls say how it ended
            self.release(seat)

    def _greet(self, address: str) -> None:
        known = address in self.seats or address in self._greeted
        if not known and len(self.seats) + len(self._greeted) < WORKERS:
            self._greeted.add(address)
            greeting = [protocol.GREET, protocol.DIALECT, self._initializer]
            self._awaited[self._client.icall(address, greeting)] = partial(self._on_answer, address)

    def _on_answer(self, address: str, request: rml.Request[Any]) -> None:
        self._greeted.remove(address)
        try:
            answer = request.wait(0)
        except rml.DeliveryError as error:
            self._deaths += bool(error.started and self._initializer)
            if self._deaths >= INITIALIZER_DEATHS * self._most:
                raise BrokenProcessPool(
                    f"{self._deaths} workers in a row have died in the initializer"
                ) from error
            self._greet_later()
            return
        except (rml.RemoteError, ValueError) as error:
            self._shun(address, str(error))
            return
        match answer:
            case {"key": bytes(key)}:
                self._deaths = 0
                self.seats[address] = Seat(address, key)
                self.release(self.seats[address])
            case {"failure": str(trace)}:
                lines = "\n".join(map(printable, trace.splitlines()))
                log.critical("Exception in initializer, in the worker %s:\n%s", address, lines)
                cause = outcomes.remote_traceback(trace, address)
                raise BrokenProcessPool(f"the initializer has failed in {address}") from cause
            case _:
                self._shun(address, "it does not answer as `rml-cli worker` does")

    def _shun(self, address: str, why: str) -> None:
        log.warning("%s gets no tasks: %s", address, printable(why[:300]))
        self._offered.discard(address)
        self._greet_later()
