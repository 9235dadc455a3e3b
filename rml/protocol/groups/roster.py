"""Who is in a new group, and how that passes down the group's own tree of nodes."""

from collections.abc import Callable
from typing import NamedTuple

from rml import errors
from rml.formats import radix
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.conversation import Conversation
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural


class Terms(NamedTuple):
    """What a client asks of the group that it joins."""

    size: Natural  # 0 if it helps to form none
    order: Natural = 0  # among those that ask for no rank
    rank: Natural | None = None
    direct: bool = False
    late: bool = False  # a regroup may take it in


class Departure(NamedTuple):
    finished: Natural  # collectives that can still complete
    why: str
    member: str = ""  # who has gone or failed, if a member has
    mismatch: bool = False  # members disagreed about a collective


class Roster(NamedTuple):
    number: Natural  # the next one stands for the group's part on each node
    members: list[str]  # addresses, by rank
    tickets: list[Natural]  # by which each member's own node knows it
    nodes: list[str]
    incarnations: list[Natural]  # of the nodes, as the root knew them
    lives: list[bytes]  # their idents
    direct: bool = False
    epoch: Natural = 0
    joined: Natural = 0  # so many of the last ranks are new
    predecessor: Natural | None = None

    def check(self, here: str) -> None:
        seats, nodes = set(zip(self.members, self.tickets, strict=False)), set(self.nodes)
        if (
            self.number % 2
            or here not in nodes
            or not len(seats) == len(self.members) == len(self.tickets)
            or not len(nodes) == len(self.nodes) == len(self.incarnations) == len(self.lives)
            or {member.partition("/")[0] for member in self.members} != nodes
            or self.predecessor == self.number
        ):
            raise MalformedFrame("a roster contradicts itself, or is not for this node")

    def ranks_by_place(self) -> list[set[int]]:
        ranks: dict[str, set[int]] = {node: set() for node in self.nodes}
        for rank, member in enumerate(self.members):
            ranks[member.partition("/")[0]].add(rank)
        return list(ranks.values())


def heard_of(network: Network, roster: Roster, place: int) -> bool:
    """The roster can outrun the news that one of its nodes has joined the cluster."""
    member = network.membership.get(roster.nodes[place])
    return member is not None and member.incarnation >= roster.incarnations[place]


def reach(network: Network, roster: Roster, place: int) -> Conversation | Exception:
    """The conversation with that very life of the node, or why there is none."""
    node = roster.nodes[place]
    if error := network.obstacle(node):
        return error
    member = network.membership.get(node)
    if member is None or member.ident != roster.lives[place]:
        return errors.PeerLost(f"node {node} has restarted", node)
    return network.conversation(node)


def hand_to(conversation: Conversation, roster: Roster, departure: Departure | None) -> None:
    """To a node that may have missed it."""
    conversation.request(lambda _: None, Call.FORMED, roster, departure)


def hand_down(
    network: Network,
    roster: Roster,
    places: list[int],
    departure: Departure | None,
    done: Callable[[bool], None],
) -> None:
    """Passes the roster to all nodes at and below `places`. `done` is told whether each got it.

    The children of a node that fails get it from here, and learn that the group is broken.
    """
    reached: list[bool] = []

    def note(whole_branch: bool) -> None:
        reached.append(whole_branch)
        if len(reached) > len(places):
            done(all(reached))

    def hand_on(place: int) -> None:
        node = roster.nodes[place]

        def answered(result: object) -> None:
            if isinstance(result, bool):
                note(result)
            else:
                orphans, broken = radix.children(place, len(roster.nodes)), f"node {node} is lost"
                hand_down(network, roster, orphans, Departure(0, broken), lambda _: note(False))

        if network.state(node) in ALIVE:
            network.conversation(node).request(answered, Call.FORMED, roster, departure)
        else:
            answered(network.obstacle(node))

    for place in places:
        hand_on(place)
    note(True)
