"""The cluster's directory, as this node writes to it and reads it. It has no home and no leader."""

from collections import deque
from collections.abc import Callable
from functools import partial

from rml import errors, limits
from rml.protocol.links.calls import Call
from rml.protocol.links.listings import Change, Key
from rml.protocol.links.network import Network
from rml.protocol.services.neighbours import Neighbours
from rml.protocol.services.table import Table, cost
from rml.protocol.services.waves import Waves
from rml.protocol.timers import Alarm

Done = Callable[[], None]

_FIRST_PAUSE = 0.005  # seconds before a wave is repeated; it doubles, up to the next
_LONGEST_PAUSE = 0.5


class Directory:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._table = table = Table(network)
        self._neighbours = Neighbours(network, table)
        self._waves = Waves(network, table, self._neighbours)
        self.listed, self.listeners = table.listed, table.listeners
        self.when_current = self._neighbours.when_current
        self.handlers: dict[int, Callable[..., None]] = {
            Call.SPREAD: self._waves.spread,
            Call.COMPARE: self._neighbours.compare,
            Call.EXCHANGE: self._neighbours.exchange,
        }
        self._own: dict[Key, bytes] = {}  # with the changes below
        self._changes: list[Change] = []  # for the next version
        self._growth = 0  # that they may bring
        self._version = self._confirmed = 0  # of our page, and the latest that all have
        self._waiting: deque[tuple[int, Done]] = deque()
        self._under_way = 0  # waves
        self._pause = _FIRST_PAUSE
        self._issuing = Alarm(network.timers, self._issue)
        self._repeating = Alarm(network.timers, self._repeat)

    def put(self, key: Key, info: bytes) -> None:
        """Lists it, or replaces its info. Raises Error past a limit."""
        if self._own.get(key) == info:
            return
        if key not in self._own and len(self._own) >= limits.LISTINGS:
            raise errors.Error(
                f"node {self._network.name} has its limit of {limits.LISTINGS} offers and topics"
            )
        growth = cost(info) - (cost(self._own[key]) if key in self._own else 0)
        if growth > 0 and self._table.size + self._growth + growth > limits.DIRECTORY:
            raise errors.Error(
                f"the cluster's offers and topics take their limit of "
                f"{limits.DIRECTORY // limits.MIB} MiB; end some, or give them less info"
            )
        self._own[key] = info
        self._growth += max(growth, 0)
        self._change(Change(key, info))

    def remove(self, key: Key, cleanly: bool = True) -> None:
        if self._own.pop(key, None) is not None:
            self._change(Change(key, None, cleanly))

    def when_spread(self, done: Done) -> None:
        """Once every node that is alive to this one has heard of all the changes so far."""
        version = self._version + bool(self._changes)
        if version <= self._confirmed:
            done()
        else:
            self._waiting.append((version, done))

    def node_changed(self, node: str) -> None:
        self._neighbours.stir(learnt=self._table.node_changed(node))

    def _change(self, change: Change) -> None:
        self._changes.append(change)
        self._issuing.within(0 if self._under_way < limits.WAVES else limits.WAVE_PAUSE)

    def _issue(self) -> None:
        changes, self._changes, self._growth = self._changes, [], 0
        self._version += 1
        self._launch(changes)

    def _repeat(self) -> None:
        if self._confirmed < self._version and not self._under_way:
            self._launch(None)

    def _launch(self, changes: list[Change] | None) -> None:
        own = self._table.page(self._network.name, self._network.membership.me.ident)
        if changes is not None:
            self._table.advance(own, changes)
            self._neighbours.stir()
        self._under_way += 1
        self._waves.launch(own, changes, partial(self._echoed, own.version))

    def _echoed(self, version: int, everywhere: bool) -> None:
        self._under_way -= 1
        if everywhere:
            self._confirmed, self._pause = max(self._confirmed, version), _FIRST_PAUSE
        if self._confirmed < self._version and not self._under_way:
            self._repeating.within(self._pause)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        while self._waiting and self._waiting[0][0] <= self._confirmed:
            self._waiting.popleft()[1]()
