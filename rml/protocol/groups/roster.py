"""Who is in a new group, and how that passes down the group's own tree of nodes."""

from collections.abc import Callable
from typing import NamedTuple

from rml.formats import radix
from rml.fragment.frame import MalformedFrame
from rml.protocol.links.calls import Call
from rml.protocol.links.contacts import ALIVE
from rml.protocol.links.network import Network
from rml.protocol.shapes import Natural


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
    direct: bool = False

    def check(self, here: str) -> None:
        seats, nodes = set(zip(self.members, self.tickets, strict=False)), set(self.nodes)
        if (
            self.number % 2
            or here not in nodes
            or not len(seats) == len(self.members) == len(self.tickets)
            or not len(nodes) == len(self.nodes) == len(self.incarnations)
        ):
            raise MalformedFrame("a roster contradicts itself, or is not for this node")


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

    def hand_to(place: int) -> None:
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
        hand_to(place)
    note(True)
