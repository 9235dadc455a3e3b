from rml.client.core.arguments import Buffer
from rml.client.mail.queues import Source

class Mail:
    """Its bytes are in `data`, in `lent` or where `description` says."""

    number: int  # in the order of coming
    tag: int
    source: Source
    size: int
    missed: int
    data: bytes | memoryview | None
    lent: Buffer | None  # the ring that brought it, or the buffer of the receive that has it
    description: bytes | None  # of a large one, while it lies in the arena
    taken: bool  # the daemon has been told that it may forget it
    slow: bool  # a stream that its sender holds up
    uncollected: bool  # a request that is done has it
    place: int  # in a backlog; or zero

    def streamed(self) -> bool: ...
    def keep(self, data: bytes | memoryview) -> None: ...
    def own(self) -> None:
        """Its bytes no longer depend on memory that was lent."""
