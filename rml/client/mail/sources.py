"""Failing the receives that name someone who has gone.

The client watches every node and address on which a receive has waited. An address is asked about
afresh after its holder's death, as a successor may have come of whom we have yet to hear.
"""

from functools import partial

from rml import address, errors, limits
from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.client.mail.lane import Receive
from rml.client.mail.queues import Source
from rml.client.mail.receiving import Receiver
from rml.client.mail.watches import Watches
from rml.formats.notes import Command

_FATES = {"lost": "is lost", "left": "has left", "absent": "has left"}


class Sources:
    def __init__(self, session: Session, receiver: Receiver) -> None:
        self.watches = Watches(session, address.OWN_WATCH)
        self._session = session
        self._receiver = receiver
        self._gone: dict[str, str] = {}  # nodes, and addresses that the user watches
        self._crowded_at = limits.SOURCES
        self._era = 1  # a source that was watched and there during this one still is

    def check(self, receive: Receive, caught_up: bool) -> None:
        """Fails a receive that has found no mail, if none can come."""
        source = receive.source
        if source.node is None or source.vouched == self._era or receive.finished:
            return
        if receive.stream is not None or self._session.paused():
            return
        there = True
        for target in (source.node, source.address):
            if target in self._gone:
                there = False
                if caught_up or not self._catch_up(receive):
                    self._fail(receive, target, self._gone[target])
        if source.node != self._session.node:
            self._watch(source.node)
        if source.name is not None and not receive.finished:
            self._watch(source.address)
        if there:
            source.vouched = self._era

    def _watch(self, target: str) -> None:
        if target not in self.watches.serials:
            if len(self.watches.serials) >= self._crowded_at:
                self._forget_idle()
            self.watches.add(target)

    def _unwatch(self, target: str) -> None:
        self._era += 1
        self.watches.remove(target)

    def first_answer(self, receive: Receive) -> Operation | None:
        """Whether its source lives. Only one call waits for that, as its node may be silent."""
        for target in (receive.source.address, receive.source.node or ""):
            if (waiting := self.watches.unanswered.get(target)) == []:
                waiting.append(Operation(self._session.agenda))
                return waiting[0]
        return None

    def _forget_idle(self) -> None:
        sources = [receive.source for receive in self._receiver.mail.posted.all()]
        named = {each.node for each in sources} | {each.address for each in sources}
        for target in self.watches.serials.keys() - named:
            self._unwatch(target)
            if "/" not in target:
                self._gone.pop(target, None)
        self._crowded_at = len(self.watches.serials) + max(limits.SOURCES, len(sources) // 4)

    def on_source(self, watch: str, serial: int, target: str, kind: str | None) -> None:
        if not self.watches.answer(watch, serial) or kind is None:
            return
        if "/" not in target:
            self.note(target, kind)
        elif kind == "lost" or self._never_comes_again(target, kind):
            self._unwatch(target)
            for receive in self._waiting_after_last_mail(target):
                self._fail(receive, target, kind)

    def note(self, target: str, kind: str) -> None:
        """News that holds until the next."""
        if kind == "up" or (kind == "absent" and not self._never_comes_again(target, kind)):
            self._gone.pop(target, None)
            return
        self._gone[target] = kind
        self._era += 1
        for receive in self._waiting_after_last_mail(target):
            if not receive.postponed:
                self.check(receive, True)

    def _waiting_after_last_mail(self, target: str) -> list[Receive]:
        """None during a pause: all are checked again after it."""
        self._receiver.pull(True)
        node, _, name = target.partition("/")
        named = self._receiver.mail.posted.naming(Source(node, name or None))
        return [] if self._session.paused() else named

    def _catch_up(self, receive: Receive) -> bool:
        """Postpones the check while the news of a return may still be behind other mail."""
        if not self._receiver.behind or (echo := self._session.ask(Command.ECHO, True)).finished:
            return False
        echo.when_done(partial(self._check_again, receive, receive.turn))
        receive.postponed = True
        return True

    def _check_again(self, receive: Receive, turn: int) -> None:
        if receive.turn != turn:  # it has ended, and serves another call
            return
        receive.postponed = False
        if self._session.life.state.attached:
            self._receiver.advance(False)
        self.check(receive, True)

    def _never_comes_again(self, target: str, kind: str) -> bool:
        name = target.partition("/")[2]
        return kind != "up" and self._session.shielded(address.is_generated, name)

    def _fail(self, receive: Receive, target: str, kind: str) -> None:
        text = f"{'the client' if '/' in target else 'node'} {target} {_FATES[kind]}"
        receive.cancel(self._session.shielded(errors.PeerLost, text, receive.source.address))
