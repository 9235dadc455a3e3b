"""What a copy that `rml-cli run` has started learns from it, and tells it."""

import os

from rml import address, errors
from rml.client.core import arguments
from rml.client.mail.sending import Destination, Sender
from rml.formats import records


def bystander_tag(rank: int) -> int:
    return 1 << 32 | rank


class Launcher:
    def __init__(self, sender: Sender) -> None:
        self._sender = sender
        self._place: tuple[str, int] | None = None  # once this client has asked for its world
        self._told = False

    def world(self) -> tuple[str, int, int]:
        """Its name and size, and our rank."""
        try:
            name, size, rank = (os.environ[f"RML_{v}"] for v in ("WORLD", "WORLD_SIZE", "RANK"))
        except KeyError:
            raise errors.Error("there is no world: start this program with rml-cli run") from None
        self._place = (
            address.check_name(name, "group name"),
            arguments.integer(int(rank), "RML_RANK"),
        )
        return name, int(size), self._place[1]

    def tell_of_broken_group(self) -> None:
        """If this copy fails now, another may be the cause."""
        if self._place and not self._told and (node := os.environ.get("RML_RUN_NODE")):
            self._told = True
            name, rank = self._place
            run = Destination(address.check_node(node), name, records.MAIL, None)
            self._sender.start(run, bystander_tag(rank), [])
