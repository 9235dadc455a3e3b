"""Failing the receives that name someone who has gone.

The client watches every node and address on which a receive has waited. An address is asked about
afresh after its holder's death, as a successor may have come of whom we have yet to hear.
"""

from functools import partial
from itertools import count
from typing import TYPE_CHECKING

from rml import address, errors, limits
from rml.address import OWN_WATCH
from rml.client.core.operation import Operation
from rml.client.mail.receiving import Receive
from rml.formats.notes import Command, Notice

if TYPE_CHECKING:
    from rml.client.engine import Core

_FATES = {"lost": "is lost", "left": "has left", "absent": "has left"}


class Sources:
    def __init__(self, core: "Core") -> None:
        self._core = core
        self._watches: dict[str, int] = {}  # with serials, which tell a repeat from the former
        self._unanswered: dict[str, Operation[None] | None] = {}
        self._naming: dict[str, dict[Receive, None]] = {}  # by address, receives that have waited
        self._serials = count()
        self._gone: dict[str, str] = {}  # nodes, and addresses that the user watches
        self._crowded_at = limits.SOURCES
        core.handlers[Notice.SOURCE] = self._news

    def check(self, receive: Receive, caught_up: bool = False) -> None:
        """Fails a receive that has found no mail, if none can come."""
        _, node, name = receive.key
        if node is None or self._core.receiver.paused:
            return
        for target in (node, _source(receive)):
            if target in self._gone and (caught_up or not self._catch_up(receive)):
                _fail(receive, target, self._gone[target])
        if node != self._core.node:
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
        if target not in self._watches:
            if len(self._watches) >= self._crowded_at:
                self._forget_idle()
            serial = self._watches[target] = next(self._serials)
            self._unanswered[target] = None
            self._core.tell(Command.WATCH, OWN_WATCH + target, serial)

    def first_answer(self, receive: Receive) -> Operation[None] | None:
        """Whether its source lives. Only one call waits for that, as its node may be silent."""
        for target in (_source(receive), receive.key[1] or ""):
            if target in self._unanswered and self._unanswered[target] is None:
                answer = self._unanswered[target] = Operation(self._core)
                return answer
        return None

    def _forget_idle(self) -> None:
        named = {each for r in self._core.receiver.mail.posted for each in (r.key[1], _source(r))}
        for target in self._watches.keys() - named:
            self._forget(target)
        self._crowded_at = len(self._watches) + max(limits.SOURCES, len(named) // 4)

    def _forget(self, target: str) -> None:
        del self._watches[target]
        self._answered(target)
        if "/" not in target:
            self._gone.pop(target, None)
        self._core.tell(Command.UNWATCH, OWN_WATCH + target)

    def _answered(self, target: str) -> None:
        if answer := self._unanswered.pop(target, None):
            answer.finish(None)

    def _news(self, watch: str, serial: int, target: str, kind: str | None) -> None:
        if self._watches.get(watch.removeprefix(OWN_WATCH)) != serial:
            return
        self._answered(target)
        if kind is None:
            return
        if "/" not in target:
            self.note(target, kind)
        elif kind == "lost" or _never_comes_again(target, kind):
            self._forget(target)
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
        receiver = self._core.receiver
        receiver.pull(everything=True)
        named = self._naming.get(target, ()) if "/" in target else receiver.mail.posted
        return [] if receiver.paused else [r for r in named if not (r.mail or r.finished)]

    def _catch_up(self, receive: Receive) -> bool:
        """Postpones the check while the news of a return may still be behind other mail."""

        def check_again() -> None:
            receive.postponed = False
            if not core.detached:
                core.receiver.advance()
            if receive.mail is None and not receive.finished:
                self.check(receive, caught_up=True)

        core = self._core
        if not core.receiver.behind or (echo := core.ask(Command.ECHO, True)).finished:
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
