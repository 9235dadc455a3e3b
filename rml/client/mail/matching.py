"""Matching by tag and source, at a cost that does not depend on how much is waiting."""

from collections import OrderedDict
from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from rml.address import Key
from rml.formats import records
from rml.ipc._native import Message

Shape = tuple[bool, bool, bool]  # which of the three a key names


def shape_of(key: Key) -> Shape:
    return key[0] is not None, key[1] is not None, key[2] is not None


class Mail:
    """A message that the daemon has shown us. A large one's bytes still lie in the arena."""

    __slots__ = ("large", "lent", "message", "number", "size", "slow", "taken")

    def __init__(self, number: int, message: Message, size: int, large: bool = False) -> None:
        self.number = number
        self.message = message
        self.size = size
        self.large = large  # then the message's data only says where the bytes are
        self.taken = False  # the daemon has been told that it may forget it
        self.slow = False  # a stream that its sender holds up
        self.lent: memoryview | None = None  # the buffer of a receive, which holds its bytes

    @property
    def data(self) -> bytes | memoryview:
        """Once a receive has had it."""
        return self.message.data if self.lent is None else self.lent

    @property
    def streamed(self) -> bool:
        return self.large and records.describes_stream(self.message.data)

    def keep_copy(self, data: bytes) -> None:
        """Its bytes no longer depend on the arena."""
        shown = self.message
        self.message = Message(shown.source, shown.tag, data, shown.missed)
        self.large, self.lent = False, None

    def key(self, shape: Shape) -> Key:
        tag = self.message.tag if shape[0] else None
        if not (shape[1] or shape[2]):
            return tag, None, None
        node, _, name = self.message.source.partition("/")
        return tag, node if shape[1] else None, name if shape[2] else None


_Queue = OrderedDict[int, Mail]


class Backlog:
    """Mail that no receive has matched. It is indexed for each shape that receives have used."""

    def __init__(self) -> None:
        self.all: _Queue = OrderedDict()
        self._indexes: dict[Shape, dict[Key, _Queue]] = {}

    def add(self, mail: Mail) -> None:
        _insert(self.all, mail)
        for shape, index in self._indexes.items():
            _index(index, shape, mail)

    def oldest(self, key: Key) -> Mail | None:
        if not self.all:
            return None
        shape = shape_of(key)
        if any(shape) and shape not in self._indexes:
            index: dict[Key, _Queue] = {}
            for mail in self.all.values():
                _index(index, shape, mail)
            self._indexes[shape] = index  # only now, as Ctrl-C may cut that short
        queue = self._indexes[shape].get(key) if any(shape) else self.all
        return next(iter(queue.values())) if queue else None

    def remove(self, number: int) -> None:
        mail = self.all.pop(number, None)
        if mail is None:
            return
        for shape, index in self._indexes.items():
            key = mail.key(shape)
            del index[key][number]
            if not index[key]:
                del index[key]


def _index(index: dict[Key, _Queue], shape: Shape, mail: Mail) -> None:
    key = mail.key(shape)
    if key not in index:
        index[key] = OrderedDict()
    _insert(index[key], mail)


def _insert(queue: _Queue, mail: Mail) -> None:
    if not queue or next(reversed(queue)) < mail.number:
        queue[mail.number] = mail
        return
    # Mail that is put back belongs near the front.
    older = []
    for number in queue:
        if number > mail.number:
            break
        older.append(number)
    queue[mail.number] = mail
    for number in (mail.number, *reversed(older)):
        queue.move_to_end(number, last=False)


class Asking(Protocol):
    key: Key
    turn: int


R = TypeVar("R", bound=Asking)
_TURN = attrgetter("turn")


class Posted(Generic[R]):
    """Receives that wait, in the order in which they were posted."""

    def __init__(self) -> None:
        self.shapes: dict[Shape, dict[Key, OrderedDict[R, None]]] = {}

    def __iter__(self) -> Iterator[R]:
        queues = (queue for index in self.shapes.values() for queue in index.values())
        return iter(sorted((each for queue in queues for each in queue), key=_TURN))

    def add(self, receive: R) -> None:
        index = self.shapes.setdefault(shape_of(receive.key), {})
        queue = index.get(receive.key)
        if queue is None:
            queue = index[receive.key] = OrderedDict()
        in_turn = not queue or next(reversed(queue)).turn < receive.turn
        queue[receive] = None
        if not in_turn:
            index[receive.key] = OrderedDict.fromkeys(sorted(queue, key=_TURN))

    def remove(self, receive: R) -> None:
        shape = shape_of(receive.key)
        index = self.shapes.get(shape, {})
        queue = index.get(receive.key)
        if queue is not None and receive in queue:
            del queue[receive]
            if not queue:
                del index[receive.key]
                if not index:
                    del self.shapes[shape]

    def keys(self) -> list[Key]:
        return [key for index in self.shapes.values() for key in index]

    def earliest(self, mail: Mail) -> R | None:
        earliest = None
        for shape, index in self.shapes.items():
            if queue := index.get(mail.key(shape)):
                first = next(iter(queue))
                if earliest is None or first.turn < earliest.turn:
                    earliest = first
        return earliest
