"""A client's requests about its channels."""

from rml import address, errors, limits
from rml.daemon.sessions.channel_owner import ChannelOwner
from rml.daemon.sessions.connection import Connection
from rml.daemon.sessions.reader import Reader
from rml.daemon.sessions.region_requests import RegionRequests
from rml.daemon.sessions.staging import Staging
from rml.formats import channel_frames
from rml.formats.notes import Notice
from rml.protocol.channels import End, Tally
from rml.protocol.node import Node
from rml.protocol.shapes import Natural

_FATES = {
    channel_frames.UNOPENED: "has given up opening the channel",
    channel_frames.CLOSED: "has closed the channel",
}


class ChannelRequests(RegionRequests):
    def __init__(
        self, node: Node, reader: Reader, connection: Connection, staging: Staging
    ) -> None:
        super().__init__(node, reader, connection, staging)
        self._channels = node.channels
        self._ends: dict[int, tuple[End, ChannelOwner]] = {}

    def end_channels(self, fate: str) -> None:
        while self._ends:
            end, owner = self._ends.popitem()[1]
            owner.close()
            self._channels.close(end, fate)

    def do_channel(
        self, number: Natural, node: str, name: str, inode: Natural, group: Natural
    ) -> None:
        node, name = address.check_node(node), address.check_name(name)
        full = len(self._ends) >= limits.CHANNELS
        if full or number in self._ends or f"{node}/{name}" == self._address:
            raise ValueError("it opened a channel that it may not")
        network, connection = self._node.network, self._connection
        try:
            hatch = connection.take_socket(inode) if node == network.name else None
        except errors.Error as error:
            self._notify(Notice.ENDED, number, errors.to_wire(error), None)
            return
        owner = ChannelOwner(network, self._notify, number, connection.pid, hatch)
        end = self._channels.open(self._name, node, name, owner, group)
        self._ends[number] = end, owner
        self._channels.approach(end)

    def do_say(self, number: Natural, words: bytes) -> None:
        if len(words) > limits.CHANNEL_WORDS:
            raise ValueError("it said too much about a channel")
        self._channels.say(self._ends[number][0], words)

    def do_check(self, number: Natural) -> None:
        self._channels.check(self._ends[number][0])

    def do_end(self, number: Natural, tally: Tally, why: str | None) -> None:
        if number not in self._ends:  # it was refused
            return
        end, owner = self._ends.pop(number)
        owner.close()
        if why is None:
            self._channels.close(end, _FATES.get(tally[2], "has aborted the channel"), tally)
        else:
            self._channels.break_off(end, why[: limits.LOG_LINE])
