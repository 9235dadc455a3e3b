# cython: nonecheck=False, overflowcheck=False
"""Making calls. A call is a message in the lane of calls, whose tag its answer repeats.

A route of calls leads to one life of its server, and fails when that ends, after its last answers.
So each call that has no answer is kept with its route, whose failure says which were never taken.
"""

import os
from typing import Any

from rml import errors, limits
from rml.client.core.operation import Operation, Subject, unattached
from rml.client.core.session import Session
from rml.client.mail.lane import Receive
from rml.client.mail.receiving import Receiver
from rml.client.mail.route import Route, Send
from rml.client.mail.sending import Sender
from rml.formats import failures, records

_FAILED, CALLEES = failures.MAGIC, limits.CALLEES
_TOO_MANY = f"{CALLEES} addresses owe this client an answer; wait for some, or cancel them"


class Calling(Operation):
    """Gives the answer as a Message."""

    caller: "Caller"
    address: str
    data: object  # kept, as it is sent again if it misses its server's last moment
    send: Send
    receive: Receive
    route: Route | None

    def awaited(self) -> str:
        return f"{self.address} to answer a call"

    def subject(self) -> Subject:
        return "call", None, self.address

    def __call__(self) -> None:
        """Its receive has finished. As the callback itself, it needs no bound method."""
        if self.receive.error is not None:
            self.fail(self.receive.error)
            return
        try:
            answer = self.receive.collect()
        except errors.Closed as error:
            self.fail(unattached(error))
            return
        data: bytes = answer.data
        if data[: len(_FAILED)] == _FAILED:
            self.fail(self.agenda.guard.shielded(failures.decode, data, answer.source))
        elif not self.finished:
            self.result = answer
            self._conclude()

    def _conclude(self) -> None:
        self.data = None
        if self.error is not None:
            self.send.cancel(self.error)
            self.receive.cancel(self.error)
        self.caller._forget(self)
        self.settle()


class Caller:
    def __init__(self, session: Session, sender: Sender, receiver: Receiver) -> None:
        self._session, self._sender, self._receiver = session, sender, receiver
        self._outlet = sender.outlet(None, records.CALL)
        self._lane = receiver.answers
        self._anyone = receiver.source(None)
        # So that an answer to an earlier client of this name fits no call of ours.
        self._serial = int.from_bytes(os.urandom(8), "little") >> 1
        self._doomed: list[tuple[Calling, errors.DeliveryError]] = []  # until a pause is over
        self._drains: list[Receive] = []  # of late answers that are streams

    def call(self, to: object, data: object) -> Calling:
        self._serial += 1
        send = self._sender.prepare(self._outlet, to, self._serial, data)
        if self._sender.calling >= CALLEES:
            route = self._sender.routes.get(send.destination)
            if route is None or not route.calls:
                raise errors.Error(_TOO_MANY)
        calling: Calling = Calling.__new__(Calling)
        calling.agenda, calling.caller, calling.data = self._session.agenda, self, data
        try:
            self._send(calling, send)
            receive = calling.receive = self._lane.prepare(True, self._serial, self._anyone, None)
            receive.when_done(calling)
            self._receiver.post(receive)
            calling.enlist()
        except BaseException as error:
            self._session.agenda.cut_short(type(error).__name__)
            raise
        return calling

    def reuse(self, calling: Calling) -> None:
        """One whose answer its caller has, so that the next call allocates less."""
        if calling.send.finished:
            self._sender.reuse(calling.send)
        self._lane.reuse(calling.receive)

    def _send(self, calling: Calling, send: Send) -> None:
        self._sender.start(send)
        route = send.route
        assert route is not None
        calling.send, calling.route, calling.address = send, route, route.address
        route.calls[send.tag] = calling
        if len(route.calls) == 1:
            self._sender.count_calling(1)

    def _forget(self, calling: Calling) -> None:
        route, calling.route = calling.route, None
        if route is not None and not route.closed:
            del route.calls[calling.send.tag]
            if not route.calls and self._session.life.state.attached:
                self._sender.count_calling(-1)
                self._sender.consider(route)

    def on_failed(
        self, route: Route, reason: list[str], stored: int, untaken: list[int] | None
    ) -> None:
        """With `untaken`, the server's daemon has spoken, and no more than `stored` arrived."""
        self._receiver.pull(True)
        never_taken = set(untaken or ())
        calls, route.calls = route.calls, {}
        self._sender.count_calling(-1)
        for serial, calling in calls.items():
            ordinal = calling.send.ordinal
            missed = not (route.opened and ordinal) or (untaken is not None and ordinal > stored)
            if missed and untaken is not None and stored > 0:  # its name may have a new client
                send = self._sender.prepare(self._outlet, route.address, serial, calling.data)
                self._send(calling, send)
                continue
            started = not (missed or serial in never_taken)
            error = self._session.shielded(_error, reason, route.address, started)
            self._doomed.append((calling, error))
        self.fail_doomed()

    def fail_doomed(self) -> None:
        """During a pause an answer may be here, and not have met its receive."""
        if self._session.paused():
            return
        doomed, self._doomed = self._doomed, []
        for calling, error in doomed:
            if not calling.receive.finished:
                calling.fail(error)

    def drop_late_answers(self) -> None:
        if self._session.paused():
            return
        for mail in self._lane.backlog.all() + self._lane.slow.all():
            if mail.streamed():  # to refuse it would cost the answers behind it
                drain = self._lane.prepare(True, mail.tag, self._anyone, None)
                self._drains.append(drain)
                drain.when_done(self.end_drains)
                self._receiver.post(drain)
            else:
                self._lane.forget(mail)
                self._receiver.takings.mark(mail)

    def end_drains(self) -> None:
        """Those whose streams are done, or have been withdrawn."""
        for drain in self._drains:
            if drain.stream is None:
                drain.cancel()
        self._drains = [drain for drain in self._drains if not drain.finished]


def _error(reason: list[str], address: str, started: bool) -> Any:
    kind = type(errors.from_wire(reason))
    outcome = "may have been served" if started else "was not served"
    error: Any = kind(f"the call to {address} {outcome}: {reason[1]}", address)
    error.started = started
    return error
