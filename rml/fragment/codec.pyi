from collections.abc import Callable

from rml.formats.records import Bytes

class Span:
    """A stretch of `memory`, at first all of it. For frames that arrive, one span serves in turn.

    To reach beyond either end is a MalformedFrame."""

    size: int
    def __init__(self, memory: Bytes | bytearray) -> None: ...
    def select(self, start: int, size: int) -> Span: ...
    def narrow(self, front: int, back: int) -> None: ...
    def copy(self, start: int, end: int) -> bytes: ...
    def part(self, start: int, end: int) -> Bytes:
        """A view, or a copy where that is cheaper."""
    def view(self, start: int, end: int) -> memoryview: ...
    def word(self, start: int) -> int: ...
    def write(self, start: int, chunk: Chunk, position: int) -> None:
        """Its body, which lies so far into a message that is kept whole."""

class Sink:
    """Where frames go. This one gives `function` a copy of each."""

    def __init__(self, function: Callable[[bytes], object]) -> None: ...
    def take(self, frame: Span) -> None: ...

class Chunk:
    kind: int
    subject: int
    argument: int
    size: int
    def __init__(self, kind: int, subject: int, argument: int, body: Bytes) -> None: ...
    def copy(self) -> bytes: ...
    def body(self) -> Bytes:
        """A view, or a copy where that is cheaper."""
    # These four are for compiled callers only.
    @staticmethod
    def of(kind: int, subject: int, argument: int, body: bytes) -> Chunk: ...
    @staticmethod
    def within(
        kind: int, subject: int, argument: int, span: Span, start: int, size: int
    ) -> Chunk: ...
    @staticmethod
    def all_in(frame: Span, start: int) -> list[Chunk]: ...
    def footprint(self) -> int: ...

def decode_chunks(frame: Bytes, start: int = ...) -> list[Chunk]:
    """Their bodies may be views of `frame`."""

def encode_chunks(chunks: list[Chunk]) -> bytes: ...
def fragments(data: Bytes) -> list[tuple[int, memoryview]]:
    """`data` in parts that each fit a frame, with their offsets."""

class Header:
    version: int
    kind: int
    probe: int
    epoch: int
    token: bytes
    number: int
    acknowledged: int
    window: int
    tail: int  # its size, if it has been sent or sealed apart
    def __init__(
        self,
        kind: int = 0,
        probe: int = 0,
        epoch: int = 0,
        token: bytes = b"",
        number: int = 0,
        acknowledged: int = 0,
        window: int = 0,
    ) -> None: ...
    def read(self, frame: Span) -> bool:
        """False if `frame` is too short."""
    def __bytes__(self) -> bytes: ...

class Draft:
    """A frame being written into `memory`. Beyond the end of that is a MalformedFrame."""

    size: int
    def __init__(self, memory: bytearray | memoryview) -> None: ...
    def clear(self) -> Draft: ...
    def put(self, data: Bytes) -> None: ...
    def put_word(self, word: int) -> None: ...
    def blank_end(self, size: int) -> None: ...
    def pad(self, left_out: int) -> None:
        """To a multiple of 8, with so many bytes that are sent from elsewhere."""
    def put_header(self, header: Header) -> None: ...
    def put_chunks(self, chunks: list[Chunk], but_for_tail: bool) -> None: ...
    def reserve(self, size: int) -> memoryview: ...
    def span(self) -> Span: ...
    def view(self) -> memoryview: ...
    def copy(self, start: int) -> bytes: ...
