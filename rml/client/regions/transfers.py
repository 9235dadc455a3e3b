"""Beginning puts, gets and atomics on anyone's regions."""

from rml import address, errors, limits
from rml.client.core import arguments
from rml.client.core.operation import Operation
from rml.client.regions.put_get import WORD, Atomic, Get, Put, Traffic, Transfer
from rml.formats.region_key import RegionKey


class Transfers:
    def __init__(self, traffic: Traffic) -> None:
        self.failures = traffic.failures
        self._traffic = traffic
        self._agenda = traffic.session.agenda

    def _checked(self, key: object, offset: object) -> tuple[bytes, RegionKey, int]:
        if len(self._traffic.under_way) >= limits.TRANSFERS:
            raise errors.Error(f"{limits.TRANSFERS} puts and gets are in flight; wait for some")
        encoded = key if isinstance(key, bytes) else bytes(arguments.flat(key))
        return encoded, RegionKey.decode(encoded), arguments.integer(offset, "offset")

    def put(self, key: object, data: object, offset: object, notify: object, note: object) -> Put:
        view, text = arguments.flat(data), bytes(arguments.flat(note))
        tag = None if notify is None else address.check_tag(notify)
        if len(text) > limits.NOTE_SIZE:
            raise ValueError(f"a note holds {limits.NOTE_SIZE} bytes at most, not {len(text)}")
        if text and tag is None:
            raise ValueError("a note needs notify=TAG, the tag of the message that carries it")
        encoded, fields, start = self._checked(key, offset)
        fields.check("w", start, len(view))
        if self._traffic.regions.overlaps(encoded, start, view):
            view = memoryview(bytes(view))

        def begin() -> Put:
            put = Put(self._traffic, encoded, start, len(view), view)
            if tag is not None:
                put.announce(tag, text)
            self._start(put)
            return put

        return self._agenda.whole(begin)

    def get(self, key: object, offset: object, size: object, into: object) -> Get:
        view = None if into is None else arguments.writable(into)
        encoded, fields, start = self._checked(key, offset)
        rest = max(fields.size - start, 0) if view is None else len(view)
        length = rest if size is None else arguments.integer(size, "size")
        if view is not None and length > len(view):
            raise ValueError(f"the buffer holds {len(view)} bytes, and {length} are asked for")
        fields.check("r", start, length)
        view = view if view is None else view[:length]
        overlaps = self._traffic.regions.overlaps(encoded, start, view)
        get = Get(self._traffic, encoded, start, length, None if overlaps else view)
        get.filled_last = view if overlaps else None
        get.into = into
        self._agenda.whole(self._start, get)
        return get

    def _start(self, transfer: Transfer) -> None:
        self._traffic.under_way[transfer] = None
        transfer.start()

    def atomic(self, key: object, offset: object, *operands: object) -> Operation[int]:
        """With one operand it adds; with two, it swaps the second in for the first."""
        words = [arguments.integer(each, "value", -(2**63)) % 2**64 for each in operands]
        encoded, fields, start = self._checked(key, offset)
        fields.check("rw", start, WORD)
        if start % WORD:
            raise ValueError(f"bad offset {start}: an atomic needs a multiple of {WORD}")
        expected = words[0] if len(words) == 2 else None
        atomic = Atomic(self._traffic, encoded, start, expected, words[-1])
        self._agenda.whole(atomic.start)
        return atomic

    def puts(self, owner: str | None) -> list[Put]:
        under_way = self._traffic.under_way | self._traffic.stragglers
        return [t for t in under_way if isinstance(t, Put) and owner in (None, t.owner)]
