"""Matching by tag and source, at a cost that does not depend on how much is waiting."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import takewhile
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


class Asking(Protocol):
    key: Key
    shape: Shape
    turn: int


T = TypeVar("T")
R = TypeVar("R", bound=Asking)
_Index = dict[Key, OrderedDict[int, T]]  # each queue is in the order of its numbers


class Backlog:
    """Mail that no receive has matched. It is indexed for each shape that receives have used."""

    def __init__(self) -> None:
        self.all: OrderedDict[int, Mail] = OrderedDict()
        self._indexes: dict[Shape, _Index[Mail]] = {}

    def add(self, mail: Mail) -> None:
        _insert(self.all, mail.number, mail)
        for shape, index in self._indexes.items():
            _insert(index.setdefault(mail.key(shape), OrderedDict()), mail.number, mail)

    def oldest(self, key: Key) -> Mail | None:
        if not self.all:
            return None
        shape = shape_of(key)
        if any(shape) and shape not in self._indexes:
            index: _Index[Mail] = {}
            for mail in self.all.values():
                _insert(index.setdefault(mail.key(shape), OrderedDict()), mail.number, mail)
            self._indexes[shape] = index  # only now, as Ctrl-C may cut that short
        queue = self._indexes[shape].get(key) if any(shape) else self.all
        return next(iter(queue.values())) if queue else None

    def remove(self, number: int) -> None:
        if mail := self.all.pop(number, None):
            for shape, index in self._indexes.items():
                _delete(index, mail.key(shape), number)


class Posted(Generic[R]):
    """Receives that wait, in the order in which they were posted."""

    def __init__(self) -> None:
        self.shapes: dict[Shape, _Index[R]] = {}

    def __iter__(self) -> Iterator[R]:
        queues = (queue for index in self.shapes.values() for queue in index.values())
        return (each for _, each in sorted(item for queue in queues for item in queue.items()))

    def add(self, receive: R) -> None:
        index = self.shapes.setdefault(receive.shape, {})
        _insert(index.setdefault(receive.key, OrderedDict()), receive.turn, receive)

    def remove(self, receive: R) -> None:
        if (index := self.shapes.get(receive.shape)) is not None:
            _delete(index, receive.key, receive.turn)
            if not index:
                del self.shapes[receive.shape]

    def keys(self) -> list[Key]:
        return [key for index in self.shapes.values() for key in index]

    def earliest(self, mail: Mail) -> R | None:
        earliest = None
        for shape, index in self.shapes.items():
            if queue := index.get(mail.key(shape)):
                first = next(iter(queue.values()))
                if earliest is None or first.turn < earliest.turn:
                    earliest = first
        return earliest


def _insert(queue: OrderedDict[int, T], number: int, item: T) -> None:
    in_order = not queue or next(reversed(queue)) < number
    queue[number] = item
    if not in_order:  # what is put back belongs near the front
        for each in (number, *reversed(list(takewhile(number.__gt__, queue)))):
            queue.move_to_end(each, last=False)


def _delete(index: _Index[T], key: Key, number: int) -> None:
    if key in index:
        index[key].pop(number, None)
        if not index[key]:
            del index[key]
