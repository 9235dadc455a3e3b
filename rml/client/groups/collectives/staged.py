"""The host's copy of a GPU's array, on which a large reduction works in place.

Each segment is fetched when its turn comes, and stored once it is final, while others travel.
"""

from rml.client.core import arguments
from rml.client.groups.collectives.arithmetic import Blank
from rml.formats.arrays.exporters import layout_of
from rml.formats.arrays.layout import Layout


class Staged:
    def __init__(self, source: Layout) -> None:
        self.source, self.memory = source, memoryview(Blank(source.size))
        self._target: Layout | None = None
        self._stored = 0

    def store_in(self, array: object) -> None:
        """If no segment of it can lie on another segment of the source."""
        target = layout_of(array)
        start, other = target.start_on_device, self.source.start_on_device
        if start and other and not 0 < abs(start - other) < target.size:
            self._target = target

    def fetch(self, segment: slice) -> None:
        if part := self.memory[segment]:
            self.source.read_into(part, segment.start)

    def store(self, segment: slice) -> None:
        if self._target is not None and (part := self.memory[segment]):
            self._target.fill(part, segment.start)
            self._stored += len(part)

    def all_stored(self) -> bool:
        return self._stored == len(self.memory)

    def set_aside(self) -> bytes:
        """Lets go of the caller's arrays. Gives what the source holds."""
        data = arguments.joined(self.source)
        self.source, self._target = layout_of(data), None
        return data
