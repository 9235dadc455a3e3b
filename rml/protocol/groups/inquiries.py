"""What members ask about each other, which their daemons can answer without them."""

from collections.abc import Callable, Iterable
from functools import partial

from rml.protocol.flows.outflow import Outflow
from rml.protocol.links.calls import Call
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.timers import Alarm, Timers

_SHORTER = 0.9  # each hop's share of the wait, so that its answer is in time


class RollCall:
    """Adds what the neighbours find to the absent members here, for as long as `seconds`."""

    def __init__(self, timers: Timers, absent: list[str], respond: Respond) -> None:
        self._absent, self._awaited = absent, 1
        self._respond: Respond | None = respond
        self._alarm = Alarm(timers, self._end)

    def ask(self, nodes: Iterable[Conversation], group: int, serial: int, seconds: float) -> None:
        self._alarm.within(seconds)
        for conversation in nodes:
            self._awaited += 1
            conversation.request(self._heard, Call.ROLL_CALL, group, serial, seconds * _SHORTER)
        self._heard([])

    def _heard(self, absent: list[str] | Exception) -> None:
        self._awaited -= 1
        if not isinstance(absent, Exception):
            self._absent += absent
        if not self._awaited:
            self._end()

    def _end(self) -> None:
        respond, self._respond = self._respond, None
        self._alarm.cancel()
        if respond is not None:
            respond(self._absent)


def after_mail(flows: Iterable[Outflow], follower: str, then: Callable[[], None]) -> None:
    """Once those of the flows that go to that address have brought all that they can."""
    left = [flow for flow in flows if f"{flow.key.node}/{flow.key.name}" == follower]

    def stored(flow: Outflow, error: Exception | None) -> None:
        left.remove(flow)
        if not left:
            then()

    if not left:
        then()
    for flow in list(left):
        flow.when_stored(partial(stored, flow))
