"""What a member gives to a collective that moves bytes, and where it wants what it gets.

Large arrays are sent from where they lie, and parts land in their targets, unless a target overlaps
another, or what is given. Then both are copied, so that each part stays what it was at the call.
"""

from typing import Any

from rml import limits
from rml.client.core import arguments
from rml.client.groups.collectives.arithmetic import Copies, address
from rml.formats.arrays.exporters import layout_of
from rml.formats.records import Bytes

_SMALL = limits.GROUP_SMALL


class Cargo:
    def __init__(self, parts: list[Any], targets: list[Any], kept: tuple[int, int] | None) -> None:
        """`kept` has the places of the part that stays with this member, and of its target."""
        self.parts: list[Bytes] = [_where_it_lies(part) for part in parts]
        self._as_given: list[Any] = self.parts
        self._targets = [layout_of(target) for target in targets]
        self._spans: list[memoryview | None] = []
        self.sizes = [target.size for target in self._targets]
        if not targets:
            return
        for target in self._targets:
            target.check_writable()
        if kept is not None and (own := len(self.parts[kept[0]])) != self.sizes[kept[1]]:
            place = self.sizes[kept[1]]
            raise ValueError(f"this rank's own part has {own} bytes, and its place {place}")
        if max(self.sizes) > _SMALL or memoryview in [type(part) for part in self.parts]:
            self._use_in_place(parts, kept)

    def _use_in_place(self, parts: list[Any], kept: tuple[int, int] | None) -> None:
        self._spans = [arguments.span(target) for target in self._targets]
        if kept is not None and (span := self._spans[kept[1]]) is not None:
            is_its_target = address(span) == address(self.parts[kept[0]])
            parts = parts[: kept[0]] + parts[kept[0] + is_its_target :]
        if any_overlaps(self._targets, parts):
            self.parts = self._as_given = self._copied()
            self._spans = []

    def _copied(self) -> list[Bytes]:
        return [arguments.joined(part) for part in self.parts]

    def span(self, place: int) -> memoryview | None:
        """Where that part may land."""
        return self._spans[place] if self._spans else None

    def set_aside(self, copies: Copies) -> None:
        self._as_given = [
            copies.add(part) if isinstance(part, memoryview) else part for part in self.parts
        ]
        for span in self._spans:
            if span is not None:
                copies.add(span)

    def is_repeated_by(self, other: "Cargo") -> bool:
        return self.sizes == other.sizes and self._as_given == other._copied()

    def unload(self, parts: list[Bytes]) -> None:
        for place, target in enumerate(self._targets):
            target.fill(parts[place])  # which sees if it lies there already


def targets_in(into: Any, members: int) -> list[Any]:
    """One for each."""
    if isinstance(into, (list, tuple)):
        if len(into) != members:
            raise ValueError(f"`into` has {len(into)} buffers for {members} members")
        return list(into)
    layout_of(into).check_writable()
    whole: Any = into if hasattr(into, "__dlpack__") else memoryview(into)
    if not whole.shape or whole.shape[0] % members:
        shape = tuple(whole.shape)
        raise ValueError(f"{members} members cannot share the first axis of `into`, of {shape}")
    rows = whole.shape[0] // members
    return [whole[rank * rows : (rank + 1) * rows] for rank in range(members)]


def any_overlaps(targets: list[Any], sources: list[Any]) -> bool:
    """Whether a target might, with another or with a source, in the host's memory."""
    extents = [(*layout_of(target).extent(), True) for target in targets]
    for source in sources:
        for piece in source if isinstance(source, (list, tuple)) else [source]:
            extents.append((*layout_of(piece).extent(), False))
    end_of_all = end_of_targets = 0
    for start, end, is_target in sorted(extents):
        if start < (end_of_all if is_target else end_of_targets):
            return True
        end_of_all, end_of_targets = max(end_of_all, end), end if is_target else end_of_targets
    return False


def _where_it_lies(part: object) -> Bytes:
    if type(part) is bytes:
        return part
    if not _may_be_held(part):
        return arguments.joined(part)
    layout = layout_of(part)
    lent = layout.size > _SMALL and layout.in_one_piece()
    return arguments.flat(layout) if lent else arguments.joined(layout)


def _may_be_held(part: object) -> bool:
    """Beyond a time-out. A bytearray or an mmap, even below an array, could then not be closed."""
    while hasattr(part, "__dlpack__"):
        if (part := getattr(part, "base", None)) is None:
            return True
    return False
