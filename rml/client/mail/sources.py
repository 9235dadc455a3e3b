"""Failing the receives that name someone who has gone.

The client watches every node and address on which a receive has waited. An address is asked about
afresh after its holder's death, as a successor may have come of whom we have yet to hear.
"""

from functools import partial

from rml import address, errors, limits
from rml.client.core.operation import Operation
from rml.client.core.session import Session
from rml.client.mail.lane import Receive
from rml.client.mail.receiving import Receiver
from rml.client.mail.watches import Watches
from rml.formats.notes import Command

_FATES = {"lost": "is lost", "left": "has left", "absent": "has left"}


class Sources:
    def __init__(self, session: Session, receiver: Receiver) -> None:
        self.watches = Watches(session, address.OWN_WATCH)
        self._session = session
        self._receiver = receiver
        self._naming: dict[str, dict[Receive, None]] = {}  # by address, receives that have waited
        self._gone: dict[str, str] = {}  # nodes, and addresses that the user watches
        self._crowded_at = limits.SOURCES

    def check(self, receive: Receive, caught_up: bool = False) -> None:
        """Fails a receive that has found no mail, if none can come."""
        _, node, name = receive.key
        if node is None or receive.finished or receive.stream or self._session.paused:
            return
        for target in (node, _source(receive)):
            if target in self._gone and (caught_up or not self._catch_up(receive)):
                _fail(receive, target, self._gone[target])
        if node != self._session.node:
            self._watch(node)
        if name is not None and not receive.finished:
            self._watch(_source(receive))
            naming = self._naming.setdefault(_source(receive), {})
            if receive not in naming:
                naming[receive] = None
                receive.callbacks.append(partial(self._finished, receive))

    def _finished(self, receive: Receive) -> None:
        naming = self._naming[_source(receive)]
        del naming[receive]
        if not naming:
            del self._naming[_source(receive)]

    def _watch(self, target: str) -> None:
        if target not in self.watches.serials:
            if len(self.watches.serials) >= self._crowded_at:
                self._forget_idle()
            self.watches.add(target)

    def first_answer(self, receive: Receive) -> Operation[None] | None:
        """Whether its source lives. Only one call waits for that, as its node may be silent."""
        for target in (_source(receive), receive.key[1] or ""):
            if (waiting := self.watches.unanswered.get(target)) == []:
                waiting.append(Operation(self._session.agenda))
                return waiting[0]
        return None

    def _forget_idle(self) -> None:
        named = {each for r in self._receiver.mail.posted for each in (r.key[1], _source(r))}
        for target in self.watches.serials.keys() - named:
            self.watches.remove(target)
            if "/" not in target:
                self._gone.pop(target, None)
        self._crowded_at = len(self.watches.serials) + max(limits.SOURCES, len(named) // 4)

    def on_source(self, watch: str, serial: int, target: str, kind: str | None) -> None:
        if not self.watches.answer(watch, serial) or kind is None:
            return
        if "/" not in target:
            self.note(target, kind)
        elif kind == "lost" or _never_comes_again(target, kind):
            self.watches.remove(target)
            for receive in self._waiting_after_last_mail(target):
                _fail(receive, target, kind)

    def note(self, target: str, kind: str) -> None:
        """News that holds until the next."""
        if kind == "up" or (kind == "absent" and not _never_comes_again(target, kind)):
            self._gone.pop(target, None)
            return
        self._gone[target] = kind
        for receive in self._waiting_after_last_mail(target):
            if not receive.postponed:
                self.check(receive, caught_up=True)

    def _waiting_after_last_mail(self, target: str) -> list[Receive]:
        """None during a pause: all are checked again after it."""
        self._receiver.pull(everything=True)
        named = self._naming.get(target, ()) if "/" in target else self._receiver.mail.posted
        return [] if self._session.paused else [r for r in named if not (r.stream or r.finished)]

    def _catch_up(self, receive: Receive) -> bool:
        """Postpones the check while the news of a return may still be behind other mail."""

        def check_again() -> None:
            receive.postponed = False
            if self._session.life.state.attached:
                self._receiver.advance()
            self.check(receive, caught_up=True)

        if not self._receiver.behind or (echo := self._session.ask(Command.ECHO, True)).finished:
            return False
        echo.callbacks.append(check_again)
        receive.postponed = True
        return True


def _source(receive: Receive) -> str:
    return f"{receive.key[1]}/{receive.key[2] or '*'}"


def _never_comes_again(target: str, kind: str) -> bool:
    return kind != "up" and address.is_generated(target.partition("/")[2])


def _fail(receive: Receive, target: str, kind: str) -> None:
    what = "the client" if "/" in target else "node"
    receive.cancel(errors.PeerLost(f"{what} {target} {_FATES[kind]}", _source(receive)))
