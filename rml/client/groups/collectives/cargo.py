"""What a member gives to a collective that moves bytes, and where it wants what it gets.

Large arrays are sent from where they lie, and parts land in their targets, if no byte of all those
is in two of them. Otherwise both are copied, so that each part is what it was at the call.
"""

from typing import Any

from rml import limits
from rml.client.core import arguments
from rml.client.groups.collectives.arithmetic import address
from rml.formats.arrays.exporters import layout_of
from rml.formats.records import Bytes


class Cargo:
    def __init__(self, parts: list[Any], targets: list[Any], kept: tuple[int, int] | None) -> None:
        """`kept` has the places of the part that stays with this member, and of its target."""
        self.parts = [_where_it_lies(part) for part in parts]
        self.sizes = [arguments.size(target, True) for target in targets]
        self._targets, self._as_given = targets, self.parts
        self._spans = [arguments.span(target) for target in targets]
        spans = list(self._spans)
        if kept is not None and targets:
            part, span, size = self.parts[kept[0]], spans[kept[1]], self.sizes[kept[1]]
            if len(part) != size:
                raise ValueError(f"the data has {len(part)} bytes, and its place in `into` {size}")
            if span is not None and address(span) == address(part):
                del spans[kept[1]]
        if not _apart([*self._lent(), *spans]):
            self.parts = self._as_given = self._copied()
            self._spans = [None] * len(targets)

    def _lent(self) -> list[memoryview]:
        return [part for part in self.parts if type(part) is memoryview]

    def _copied(self) -> list[Bytes]:
        return [arguments.joined(part) for part in self.parts]

    def span(self, place: int) -> memoryview | None:
        """Where that part may land."""
        return self._spans[place] if self._spans else None

    def set_aside(self) -> list[memoryview]:
        """Gives the memory of the caller's that it uses."""
        self._as_given = self._copied()
        return [*self._lent(), *[span for span in self._spans if span is not None]]

    def is_repeated_by(self, other: "Cargo") -> bool:
        return self.sizes == other.sizes and self._as_given == other._copied()

    def unload(self, parts: list[Bytes]) -> None:
        for place, target in enumerate(self._targets):
            layout_of(target).fill(parts[place])  # which sees if it lies there already


def _where_it_lies(part: object) -> Bytes:
    """Only an array's, as a bytearray or an mmap could not be resized or closed after a failure."""
    if hasattr(part, "__dlpack__"):
        layout = layout_of(part)
        if layout.size > limits.GROUP_SMALL and layout.in_one_piece():
            return arguments.flat(layout)
    return arguments.joined(part)


def _apart(views: list[memoryview | None]) -> bool:
    """None is for memory that is not in one piece, and might lie among the others."""
    if any(view is None for view in views):
        return False
    end = 0
    for start, size in sorted([(address(view), len(view)) for view in views if view]):
        if start < end:
            return False
        end = start + size
    return True
