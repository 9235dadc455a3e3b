# cython: nonecheck=False, overflowcheck=False
"""Matching by tag and source, at a cost that does not depend on how much is waiting."""

from typing import Any

from rml import limits
from rml.client.core.operation import Operation, Subject
from rml.client.mail import queues
from rml.client.mail.mail import Mail
from rml.client.mail.queues import Queues, Source

BY_TAG, BY_NODE, BY_NAME, ASIDE = queues.BY_TAG, queues.BY_NODE, queues.BY_NAME, queues.ASIDE
_BY_NUMBER = ASIDE | BY_TAG
_KEYS = (1 << ASIDE) - 1  # a bit for each shape that a receive can have
_NEAR = 8  # so many messages are looked through, rather than indexed

ANYONE = Source(None, None)


class Asking(Operation):
    """What a receive asks for. Its shape says whether it names the tag, the node and the name."""

    shape: int
    tag: int
    source: Source
    turn: int
    place: int

    def has_tag(self, tag: int) -> bool:
        return not self.shape & BY_TAG or self.tag == tag

    def matches(self, mail: Mail) -> bool:
        return self.has_tag(mail.tag) and self.source.agrees(mail.source, self.shape)

    def subject(self) -> Subject:
        return "recv", self.tag if self.shape & BY_TAG else None, _spell(self.source)

    def wanted(self, with_source: bool) -> str:
        _, tag, source = self.subject()
        with_tag = "" if tag is None else f" with tag {tag}"
        return f"a message{with_tag}" + (f" from {source}" if source and with_source else "")


def _spell(source: Source) -> str | None:
    """In the lane of groups, a context stands where the node would, and an address for the name."""
    if source.ranks is not None or "/" in (source.name or ""):
        return source.name
    return source.address if source.shape else None


class Backlog:
    """Mail that no receive has matched. It is indexed for each shape that receives have needed.

    A run of tiny messages with one tag and source waits as one. Whatever is given out is single."""

    def __init__(self) -> None:
        self.count = 0
        self._queues = Queues()
        self._indexed = 1  # a bit for each shape
        self._run: Mail | None = None  # the latest, while more may follow it

    def take_in(self, mail: Mail) -> None:
        """As `add`, for one whose bytes may be lent, and to which the caller keeps no reference."""
        plain = self.count >= _NEAR and not self._indexed >> _BY_NUMBER and mail.is_plain()
        if plain and self._run is not None and self._run.absorb(mail):
            self.count += 1
            return
        mail.own()
        self.add(mail)
        self._run = mail if plain else None

    def _split(self, mail: Mail) -> Mail | None:
        """Gives the rest of its run, which waits behind it."""
        rest = mail.split() if mail.length() > 1 else None
        if rest is not None:
            rest.place = self._queues.follow(rest, rest.number, mail.place)
        if mail is self._run:
            self._run = rest
        return rest

    def _singly(self, runs: list[Mail]) -> list[Mail]:
        single = []
        for run in runs:
            mail: Mail | None = run
            while mail is not None:
                single.append(mail)
                mail = self._split(mail)
        return single

    def add(self, mail: Mail) -> None:
        shape = 0
        while self._indexed >> shape:
            if self._indexed >> shape & 1:
                self._index(mail, shape)
            shape += 1
        self.count += 1

    def _index(self, mail: Mail, shape: int) -> None:
        tag = mail.number if shape == _BY_NUMBER else mail.tag
        mail.place = self._queues.add(mail, shape, tag, mail.source, mail.number, mail.place)

    def _index_all(self, shape: int) -> None:
        if not self._indexed >> shape & 1:
            runs = self.all() if shape == _BY_NUMBER else self._queues.all(0, 0, ANYONE)
            self._indexed |= 1 << shape
            for mail in runs:
                self._index(mail, shape)

    def matching(self, shape: int, tag: int, source: Source) -> list[Mail]:
        self._index_all(shape)
        return self._singly(self._queues.all(shape, tag, source))

    def _first(self, shape: int, tag: int, source: Source) -> Mail | None:
        self._index_all(shape)
        return self._queues.first(shape, tag, source)  # type: ignore[no-any-return]

    def oldest(self, shape: int, tag: int, source: Source) -> Mail | None:
        if not self.count:
            return None
        indexed = self._indexed >> shape & 1
        mail: Mail | None = None if indexed else self._queues.scan(shape, tag, source, _NEAR)
        if mail is None and (indexed or self.count > _NEAR):
            mail = self._first(shape, tag, source)
        if mail is not None:
            self._split(mail)
        return mail

    def numbered(self, number: int) -> Mail | None:
        return self._first(_BY_NUMBER, number, ANYONE) if self.count else None

    def remove(self, mail: Mail) -> None:
        self._queues.remove(mail.place)
        mail.place = 0
        self.count -= 1
        if not self.count:
            self._indexed = 1

    def all(self) -> list[Mail]:
        return self._singly(self._queues.all(0, 0, ANYONE))

    def summary(self, context: str | None = None) -> str:
        """For a time-out: the tags and sources of the oldest, within a group's `context` if any."""
        oldest = self._queues.all(0, 0, ANYONE, limits.NAMED_MAIL)
        counts: dict[str, int] = {}
        seen = 0
        for mail in oldest:
            seen += mail.length()
            if context in (None, mail.source.node):
                text = f"tag {mail.tag} from {_spell(mail.source)}"
                counts[text] = counts.get(text, 0) + mail.length()
        texts = [text + f" ({n} times)" * (n > 1) for text, n in counts.items()]
        more = len(texts) > limits.LISTED_KINDS or self.count > seen
        listed = ", ".join(texts[: limits.LISTED_KINDS]) + ", and more" * more
        return f"; waiting instead: {listed}" if texts else ""


class Posted:
    """Receives that wait. The latest is not indexed, as it is so often the next to match."""

    def __init__(self) -> None:
        self.count = 0
        self._queues = Queues()
        self._latest: Asking | None = None

    def add(self, receive: Asking) -> None:
        if self._latest is not None:
            self._index_latest()
        self._latest = receive
        self.count += 1

    def _index_latest(self) -> None:
        if self._latest is not None:
            self._index(self._latest)
            self._latest = None

    def _index(self, receive: Asking) -> None:
        source, turn = receive.source, receive.turn
        place = self._queues.add(receive, receive.shape, receive.tag, source, turn, 0)
        if source.shape & BY_NODE:
            place = self._queues.add(receive, ASIDE | BY_NODE, 0, source, turn, place)
        if source.shape == BY_NODE | BY_NAME:
            place = self._queues.add(receive, ASIDE | source.shape, 0, source, turn, place)
        receive.place = place

    def remove(self, receive: Asking) -> None:
        """It may be here or nowhere."""
        if receive is self._latest:
            self._latest = None
        elif receive.place:
            self._queues.remove(receive.place)
            receive.place = 0
        else:
            return
        self.count -= 1

    def earliest(self, mail: Mail) -> Asking | None:
        earliest = self._latest
        if earliest is not None and not earliest.matches(mail):
            earliest = None
        shape, shapes = 0, self._queues.shapes & _KEYS
        while shapes >> shape:
            if shapes >> shape & 1:
                first = self._queues.first(shape, mail.tag, mail.source)
                if first is not None and (earliest is None or first.turn < earliest.turn):
                    earliest = first
            shape += 1
        return earliest

    def naming(self, source: Source) -> list[Any]:
        """Those that name this address; or with no name in `source`, anyone on its node."""
        self._index_latest()
        return self._queues.all(ASIDE | source.shape, 0, source)

    def all(self) -> list[Any]:
        """In the order in which they were posted."""
        self._index_latest()
        return sorted(self._queues.of_shapes(_KEYS), key=_turn_of)


def _turn_of(receive: Asking) -> int:
    return receive.turn
