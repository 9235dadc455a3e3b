"""The flows that leave this node, and what they have in common."""

from typing import Any, Generic, NamedTuple, TypeVar

from rml.protocol.flows.gaps import Debts
from rml.protocol.flows.queue import Totals

Flow = TypeVar("Flow")


class FlowKey(NamedTuple):
    source: str  # a name on this node
    node: str
    name: str
    lane: int
    providers: tuple[str, ...] | None  # the conduit
    group: int = 0  # in the lane of collectives


class FlowTable(dict[FlowKey, Flow], Generic[Flow]):
    def __init__(self) -> None:
        self.totals = Totals()
        self.debts = Debts()
        self._by_source: dict[str, dict[Flow, None]] = {}
        self._by_seat: dict[tuple[str, int], dict[Flow, None]] = {}  # a source and its group
        self._by_node: dict[str, dict[Flow, None]] = {}

    def add(self, key: FlowKey, flow: Flow) -> None:
        self[key] = flow
        self.totals.flows = len(self)
        self._by_source.setdefault(key.source, {})[flow] = None
        self._by_node.setdefault(key.node, {})[flow] = None
        self._by_seat.setdefault((key.source, key.group), {})[flow] = None

    def forget(self, key: FlowKey, flow: Flow) -> None:
        if self.get(key) is flow:
            del self[key]
            self.totals.flows = len(self)
            _unlist(self._by_source, key.source, flow)
            _unlist(self._by_node, key.node, flow)
            _unlist(self._by_seat, (key.source, key.group), flow)

    def from_client(self, source: str) -> list[Flow]:
        return list(self._by_source.get(source, ()))

    def in_group(self, source: str, group: int) -> list[Flow]:
        return list(self._by_seat.get((source, group), ()))

    def to_node(self, node: str) -> list[Flow]:
        return list(self._by_node.get(node, ()))


def _unlist(index: dict[Any, dict[Flow, None]], name: object, flow: Flow) -> None:
    del index[name][flow]
    if not index[name]:
        del index[name]
