"""A client as the owner of a channel's end: what it is told, and how it meets a neighbour."""

import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rml import errors
from rml.formats.notes import Notice
from rml.ipc import descriptors, shortage
from rml.protocol.channels import End, Nearness, Tally
from rml.protocol.links.network import Network
from rml.providers import locality


class ChannelOwner:
    def __init__(
        self,
        network: Network,
        notify: Callable[..., None],
        number: int,
        pid: int,
        hatch: socket.socket | None,
    ) -> None:
        """Within a node the client has made a pair of sockets, of which `hatch` is one."""
        self._network = network
        self._notify = notify
        self._number = number
        self._pid = pid
        self._hatch = hatch

    def introduced(self, end: End, guest: "ChannelOwner | None") -> None:
        site = None
        if end.card is not None:
            carrier: Any = self._network.contacts.carriers[end.card]
            site = carrier.for_clients()
        elif guest is not None:
            self._hand_hatch_to(guest)
        self.close()
        self._notify(Notice.INTRODUCED, self._number, end.hosts, end.sealed, site)

    def _hand_hatch_to(self, guest: "ChannelOwner") -> None:
        assert self._hatch is not None and guest._hatch is not None
        try:
            descriptors.send(guest._hatch, self._hatch.fileno())
        except BrokenPipeError:
            return  # the guest has gone, and its end follows
        except OSError as error:
            text = f"the daemon cannot join two clients: {shortage.reason(error)}"
            raise errors.Error(text) from None

    def told(self, words: bytes) -> None:
        self._notify(Notice.SAID, self._number, words)

    def asked(self) -> None:
        self._notify(Notice.ASKED, self._number)

    def ended(self, error: Exception, tally: Tally | None) -> None:
        self.close()
        self._notify(Notice.ENDED, self._number, errors.to_wire(error), tally)

    def is_stopped(self) -> bool:
        """By a signal. One that a debugger holds is not."""
        try:
            stat = Path(f"/proc/{self._pid}/stat").read_bytes()
        except OSError:  # it has ended, or is hidden from us
            return False
        return stat.rpartition(b")")[2].split()[0] == b"T"

    def nearness(self) -> Nearness:
        carriers = self._network.contacts.carriers
        if len({each.name for each in carriers.values()}) == len(carriers):
            return {}  # there is no choice
        try:
            cores = os.sched_getaffinity(self._pid)
        except ProcessLookupError:  # its end follows
            return {}
        return {card: locality.nearness(each.domain, cores) for card, each in carriers.items()}

    def close(self) -> None:
        hatch, self._hatch = self._hatch, None
        if hatch is not None:
            hatch.close()
