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
    # In a backlog, one can stand for a run: the next few with its tag and source follow it.
    def is_plain(self) -> bool:
        """It is tiny, still lies in the ring, and has nothing to tell beside its bytes."""
    def length(self) -> int: ...
    def absorb(self, mail: Mail) -> bool:
        """Copies a plain one, if that can follow."""
    def split(self) -> Mail:
        """Gives the rest of a run, and stands only for itself from now on."""
