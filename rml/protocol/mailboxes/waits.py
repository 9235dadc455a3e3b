"""What this node's clients have long been waiting for, and what lies in their mailboxes."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from rml import limits
from rml.formats import records
from rml.protocol.links.conversation import Conversation, Respond
from rml.protocol.mailboxes.directory import Mailboxes
from rml.protocol.mailboxes.mail import Origin

_KINDS = {records.MAIL: "mail", records.NOTE: "mail", records.CALL: "call"}


class Wait(NamedTuple):
    pid: int
    rank: int | None
    call: str
    tag: int | None
    source: str | None
    what: str
    one_of_several: bool


class Waits:
    def __init__(self, node: str, mailboxes: Mailboxes) -> None:
        self._node = node
        self._mailboxes = mailboxes
        self._timers = mailboxes.store.timers
        self._by_client: dict[str, dict[int, tuple[float, Wait]]] = {}  # each with its beginning

    def add(self, name: str, number: int, wait: Wait) -> None:
        waits = self._by_client.setdefault(name, {})
        if len(waits) >= limits.WAITS:
            raise ValueError("it tells of too many waits")
        waits[number] = self._timers.now - limits.LONG_WAIT, wait

    def remove(self, name: str, number: int) -> None:
        del self._by_client[name][number]

    def client_went(self, name: str) -> None:
        self._by_client.pop(name, None)

    def list_all(self, conversation: Conversation, respond: Respond) -> None:
        respond(list(islice(self._rows(), limits.LISTED_WAITS)))

    def _rows(self) -> Iterator[dict[str, Any]]:
        for name, waits in self._by_client.items():
            unmatched = self._summary(name) if waits else []
            for since, wait in waits.values():
                yield wait._asdict() | {
                    "address": f"{self._node}/{name}",
                    "seconds": self._timers.now - since,
                    "unmatched": unmatched,
                }

    def _summary(self, name: str) -> list[dict[str, Any]]:
        counts = Counter((each["kind"], each["source"], each["tag"]) for each in self._mail(name))
        return [
            {"kind": kind, "source": source, "tag": tag, "count": count}
            for (kind, source, tag), count in islice(counts.items(), limits.LISTED_KINDS)
        ]

    def peek(self, conversation: Conversation, respond: Respond, name: str) -> None:
        respond(self._mail(name))

    def _mail(self, name: str) -> list[dict[str, Any]]:
        """The oldest."""
        if name not in self._mailboxes:
            return []
        mailbox = self._mailboxes[name]
        mailbox.reap()
        rows = (
            {
                "kind": kind,
                "source": entry.origin.address,
                "tag": None if kind == "call" else tag,
                "size": size,
                "seconds": self._timers.now - entry.came,
            }
            for entry in mailbox.entries()
            if (kind := _kind_of(entry.origin))
            for tag, size in entry.messages()
        )
        return list(islice(rows, limits.LISTED_MAIL))


def _kind_of(origin: Origin) -> str | None:
    """None for what is the library's own affair: answers, and the parts of collectives."""
    return "group" if origin.group & records.BY_RANK else _KINDS.get(origin.lane)
