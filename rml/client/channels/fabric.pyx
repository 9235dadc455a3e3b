# cython: nonecheck=False, overflowcheck=False
"""The wires between nodes, and the exchange that shares one endpoint among them.

A frame is a tagged message. Its tag is the receiving endpoint's secret, so a stranger's matches no
buffer. It begins with the token of its channel and its own number; the record follows, and may be
sealed. It always lands in a buffer of ours: a provider cannot be made to let go of a caller's.

A piece that is sent from the caller's buffer ends with one byte of ours, which is read last. A sender
that gives up clears it, so what is read of the buffer from then on does not count.

When its socket is full, `tcp` may *hold back* the last few kilobytes, report them as sent, and write
them only in a later call, which a client that computes never makes. Only `errno` shows that. Such a
frame has departed once a longer one has completed behind it, so the wire sends one of padding.

Of two endpoints, only the one with the higher address *dials*; the other's frames wait for its first.
If both did, `tcp` could take the loser's request for a restarted peer's, and drop the good connection
with frames that it has reported as sent.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.errno cimport EAGAIN, errno
from libc.stdint cimport int64_t, uint32_t, uint64_t, uintptr_t
from libc.string cimport memcpy, memset
from posix.time cimport CLOCK_MONOTONIC

from rml.client.channels.gathering cimport Connection, Gatherer
from rml.client.channels.poller cimport Poller
from rml.client.channels.wire cimport Polled, Wire
from rml.client.core.arguments cimport Buffer
from rml.ipc._native cimport Record, clock_ns
from rml.providers.pyfabric.calls cimport Calls

from os import urandom

from rml import limits
from rml.formats import channel_frames
from rml.fragment.frame import TAG_SIZE
from rml.fragment.seal import OrderedSeal
from rml.providers import tagged
from rml.providers.opening import quieten
from rml.providers.pyfabric import library, port

cdef struct Head:
    uint64_t token, number

cdef enum:
    SMALL_SLOT = 4096
    NEAR = 256  # more than all headers together
    BULK = 128 << 10
    LOOKS_BEFORE_SLEEP = 3
    STREAM = 32  # frames in a row
    REST_A_SMALL_FRAME_NS = 15000  # so the rest grows only while they come faster than that
    LONGEST_REST_NS = 170000
    REST_AFTER_BULK_NS = 20000
    STEPS_BEFORE_MUTING = 32

cdef uint32_t HELLO = channel_frames.HELLO, PING = channel_frames.PING, GAP = channel_frames.GAP
cdef uint32_t SOCKET = channel_frames.SOCKET
cdef uint64_t IN_BURST = 1 << 63  # the mark on a frame's number
cdef long AGAIN = library.AGAIN
cdef size_t SEAL = TAG_SIZE, HEADS = sizeof(Head) + sizeof(Record)
cdef size_t LARGE_SLOT = limits.CHANNEL_PIECE + SMALL_SLOT, PAGE = limits.PAGE
cdef long FRAMES = limits.CHANNEL_FRAMES, LARGE_FRAMES = limits.CHANNEL_LARGE_FRAMES
cdef long ALL_FRAMES = FRAMES + limits.CHANNEL_SPARE_FRAMES, RECEIVES = limits.CHANNEL_RECEIVES
cdef long MOST_EARLY = 2 * limits.CHANNEL_WINDOW, BULK_PIECES = limits.CHANNEL_BULK_PIECES


cdef view(char *start, size_t size):
    return PyMemoryView_FromMemory(start, size, PyBUF_WRITE)


cdef uint64_t random_word(int size):
    return int.from_bytes(urandom(size), "little")


@cython.final
cdef class Slot:
    """The buffer of one frame."""

    cdef Buffer memory
    cdef object registered
    cdef Slot next  # in whichever queue holds it
    cdef Slots pool  # where it goes back to; None for a copy
    cdef uintptr_t descriptor
    cdef int operation
    cdef bint posted, held
    cdef size_t size
    cdef FabricWire sender
    cdef Buffer lent  # keeps the tail alive
    cdef char *tail
    cdef size_t tail_size

    def __cinit__(self, memory):
        self.memory = Buffer()
        self.memory.hold_writable(memory)


@cython.final
cdef class Slots:
    """A queue, or with `put_first` a stack."""

    cdef Slot first, _last

    cdef void put_first(self, Slot slot) noexcept:
        if self.first is None:
            self._last = slot
        slot.next, self.first = self.first, slot

    cdef void append(self, Slot slot) noexcept:
        if self.first is None:
            self.first = slot
        else:
            self._last.next = slot
        self._last = slot

    cdef Slot pop(self):
        """Or None."""
        cdef Slot slot = self.first
        if slot is not None:
            self.first, slot.next = slot.next, None
        if self.first is None:
            self._last = None
        return slot


@cython.final
cdef class Exchange(Polled):
    cdef readonly object endpoint
    cdef readonly uint64_t tag
    cdef Poller _poller
    cdef Calls _calls
    cdef Gatherer _gatherer
    cdef object _shielded
    cdef dict _wires  # by token
    cdef FabricWire _latest  # of those, to have had a frame
    cdef list _slots  # by operation
    cdef Slots _small, _large, _receiving  # those that are free
    cdef long _receives  # slots that are posted, or hold a frame
    cdef Slots _posted  # in the order in which they are filled, but for those that are held
    cdef long _held  # slots that seem to have a frame whose sender stands still
    cdef long _formers, _casualties  # wires that have ended; and those whose peers may have died
    cdef uint64_t _bytes_sent, _bytes_received
    cdef long _bulk_in_batch  # large frames, among the completions of one look
    cdef long _bulk_for, _backlog_for  # so many more frames, once there was one of those, or several
    cdef long _steps  # since it was last armed
    cdef long _streak  # frames that have come since then, with no message sent
    cdef int64_t _rest, _rest_until  # after the next look that finds nothing; and the present one
    cdef size_t _most_held_back
    cdef bint _lends, _on_sockets, _begun
    cdef bint _met_full_socket  # a call has, whose completions may not all be collected
    cdef Slot _to_seal, _opened

    def __init__(self, site, Poller poller, shielded):
        """Outside the engine, as this takes long and runs bytecode."""
        self._poller, self._shielded = poller, shielded
        self._wires, self._slots = {}, []
        self._small, self._large, self._receiving = Slots(), Slots(), Slots()
        self._posted, self._gatherer = Slots(), Gatherer()
        self.tag = random_word(6)  # the most that every provider has
        self.endpoint = tagged.TaggedEndpoint(*site)
        self._calls, self._lends = self.endpoint.port.calls, self.endpoint.lends
        self._on_sockets = not self.endpoint.quirks.hardware
        self._most_held_back = self.endpoint.quirks.holds_back

    def close_if_spare(self):
        """Another thread's may have come first, or the channel ended."""
        if not self._begun:
            self.close()

    def begin(self):
        self._begun = True
        if self.endpoint.wait_fd is not None:
            self._poller.listen(self.endpoint.wait_fd, self, True)
        self._poller.longest_sleep = min(self._poller.longest_sleep, self.endpoint.longest_sleep)

    def wire(self, bint sealed):
        cdef FabricWire wire = FabricWire(self, sealed)
        if not self._wires:
            self._poller.use(self)
        self._wires[wire._token] = wire
        self._post_receives()
        return wire

    cdef _remove(self, FabricWire wire, bint cleanly):
        del self._wires[wire._token]
        self._gatherer.stop()
        self._latest = None
        self._formers += 1
        self._casualties += not cleanly
        if not self._wires:
            self._listen()
            self._poller.drop(self)

    def is_spoilt(self):
        """Only closing it frees what dead peers hold, and now nobody would miss it."""
        return self._casualties and not self._wires

    def close(self):
        cdef Slot slot
        if self.endpoint.wait_fd is not None:
            self._poller.forget(self.endpoint.wait_fd)
        self._poller.drop(self)
        if self.endpoint.quirks.quiet_before_close:
            posted = [slot.operation for slot in self._slots if slot.posted]
            self._shielded(self.endpoint.hang_up, posted)
            quieten(self.endpoint.port)
        self._shielded(self.endpoint.close)
        for slot in self._slots:
            slot.next = slot.pool = slot.sender = slot.lent = None
        self._slots, self._small, self._large, self._receiving = [], None, None, None
        self._posted = Slots()

    cdef _attempt(self, function, tuple arguments):
        result, error = self._shielded(tagged.outcome, function, *arguments)
        if error is not None:
            raise error
        return result

    cdef Slot _slot(self, Slots pool):
        """None if all operations are taken. Raises if there is no memory."""
        if pool.first is not None:
            return pool.pop()
        if len(self._slots) == limits.CHANNEL_BUFFERS:
            return None
        size = SMALL_SLOT if pool is self._small else LARGE_SLOT
        made = self._attempt(self.endpoint.buffer, (size, pool is self._receiving))
        cdef Slot slot = Slot(made.view)
        slot.registered, slot.descriptor = made, made.descriptor()
        slot.pool, slot.operation = pool, len(self._slots)
        self._slots.append(slot)
        return slot

    cdef _post_receives(self):
        """Enough that peers which stand still in the middle of frames cannot hold them all.

        They are filled in turn, so among large frames every further one costs room in the cache. But
        `tcp` copies a frame that finds none."""
        cdef long each = 1 if self._lends and self._bulk_for and not self._backlog_for else LARGE_FRAMES
        cdef long wanted = min(each * (1 + len(self._wires)) + self._held, RECEIVES)
        cdef Slot slot
        while self._receives < wanted:
            slot = self._slot(self._receiving)
            if slot is None:
                return
            if self._calls.receive_tagged(
                slot.operation, self.tag, slot.memory.start, LARGE_SLOT, slot.descriptor
            ):
                self._receiving.put_first(slot)
                self._poller.retry_later()
                return
            slot.posted = True
            self._posted.append(slot)
            self._receives += 1

    cdef void _pass_over_oldest(self) noexcept:
        self._posted.pop().held = True
        self._held += 1

    cdef void _unpost(self, Slot slot) noexcept:
        if slot.held:
            self._held -= 1
        else:
            while self._posted.first is not slot:
                self._pass_over_oldest()
            self._posted.pop()
        slot.posted = slot.held = False

    cdef _recycle(self, Slot slot):
        """One that has held a frame which came."""
        if slot.pool is not None:
            self._receives -= 1
            self._receiving.put_first(slot)

    # Progress.

    cdef bint _look(self) noexcept nogil:
        global errno
        errno = 0
        cdef bint news = self._calls.look()
        self._met_full_socket = news and (self._met_full_socket or errno == EAGAIN)
        return news

    cdef long _send(self, Slot slot, uint64_t handle, uint64_t tag) noexcept:
        global errno
        errno = 0
        cdef long result = self._calls.send_tagged(
            slot.operation, handle, tag, slot.memory.start, slot.size, slot.descriptor, slot.tail,
            slot.tail_size, slot.size - 1,
        )
        self._met_full_socket |= errno == EAGAIN
        return result

    cdef bint news(self) noexcept nogil:
        """A look at a socket holds up its writer, so a stream is left to gather between looks."""
        self._gatherer.wait(False)
        if self._streak < STREAM:
            return self._look()
        cdef int64_t now = clock_ns(CLOCK_MONOTONIC)
        if now < self._rest_until:
            return False
        if self._look():
            return True
        self._rest_until, self._rest = now + self._rest, 0
        return False

    cdef void _earn_rest(self, size_t size) noexcept:
        self._streak += self._on_sockets
        if size > SMALL_SLOT:
            self._rest = REST_AFTER_BULK_NS
        elif self._streak >= STREAM:
            self._rest = min(self._rest + REST_A_SMALL_FRAME_NS, LONGEST_REST_NS)

    cdef refresh(self):
        self._steps += 1
        if self._steps == STEPS_BEFORE_MUTING:
            self._mute(True)
        self._post_receives()
        if self.news():
            self.collect()

    cdef _mute(self, bint muted):
        if self.endpoint.wait_fd is not None:
            self._poller.mute(self.endpoint.wait_fd, muted)

    cdef _listen(self):
        if self._steps >= STEPS_BEFORE_MUTING:
            self._mute(False)
        self._steps = self._streak = 0

    cdef collect(self):
        cdef Calls calls = self._calls
        cdef long index = 0
        if not self._look():
            return
        self._bulk_in_batch = 0
        while calls.read(index):
            index += 1
            if 0 <= calls.operation < len(self._slots):
                self._complete(self._slots[calls.operation], calls.length, calls.status)
        calls.clear()
        self._poller.unread = True
        if self._met_full_socket:
            self._look()  # which ends that, if nothing is left

    cdef _complete(self, Slot slot, size_t size, long status):
        """rxm can report one failure twice."""
        cdef FabricWire wire = slot.sender
        cdef Head head
        if wire is not None:
            wire._departed(slot, status)
        elif slot.posted:
            self._unpost(slot)
            slot.size = size
            memcpy(&head, slot.memory.start, sizeof(Head))
            if not status and HEADS <= size <= LARGE_SLOT:
                wire = self._wire_for(head.token)
            if wire is None:
                self._recycle(slot)
            else:
                self._earn_rest(size)
                self._bytes_received += size
                self._count_bulk(size > BULK)
                if head.number & IN_BURST:
                    self._gatherer.owe(wire._connection.socket)
                    self._rest = 0
                wire._came(slot, head.number & ~IN_BURST)

    cdef void _count_bulk(self, bint bulk) noexcept:
        self._bulk_in_batch += bulk
        self._bulk_for = STREAM if bulk else max(self._bulk_for - 1, 0)
        self._backlog_for = STREAM if self._bulk_in_batch > 1 else max(self._backlog_for - 1, 0)

    cdef FabricWire _wire_for(self, uint64_t token):
        """Or None."""
        if self._latest is None or self._latest._token != token:
            self._latest = self._wires.get(token)
        return self._latest

    cdef bint woken(self) except -1:
        self.collect()  # also with no wires, so that the connections of former peers end
        return True

    cdef bint arm(self) except -1:
        """An edge comes only for new events, so none may be left pending."""
        self._listen()
        self._gatherer.wait(True)
        self._bulk_for = 0
        self._post_receives()
        fd = self.endpoint.wait_fd
        for _ in range(LOOKS_BEFORE_SLEEP):
            if self._look():
                return False
            if fd is None:
                return True
            if self._calls.may_sleep() and port.count_ready(fd) <= self.endpoint.ready_when_idle:
                return True
        self._poller.retry_soon()
        return True


@cython.final
cdef class FabricWire(Wire):
    cdef Exchange _exchange
    cdef long _pieces, _review_at  # that it has sent; and at which it next looks at their size
    cdef object _one_way  # whether that size is for a stream; None until it is chosen
    cdef uint64_t _completed, _padding  # counts of frames: those that have, and up to the latest such
    cdef bint _held_back  # the end of those may be
    cdef bint _dials
    cdef uint64_t _token, _expected, _their_token, _their_tag, _handle
    cdef object _address, _secret, _sealer, _opener
    cdef Connection _connection
    cdef Slots _inbound, _refused
    cdef dict _early  # frames that have overtaken others, by number
    cdef long _early_size, _small_out, _large_out
    cdef Slot _writing, _shown, _latest_lent

    def __init__(self, Exchange exchange, bint sealed):
        self._exchange, self._token = exchange, random_word(8)
        self._secret = urandom(32) if sealed else None
        self._inbound, self._refused, self._early = Slots(), Slots(), {}
        self._connection = Connection()
        self.piece, self._review_at, self.mute = limits.CHANNEL_PIECE, BULK_PIECES, True

    def card(self):
        """What the other end needs to reach this one."""
        return self._exchange.endpoint.address, self._exchange.tag, self._token, self._secret

    def connect(self, bytes address, uint64_t tag, uint64_t token, bytes secret):
        cdef Exchange exchange = self._exchange
        if (secret is None) != (self._secret is None):
            raise ValueError("the two ends disagree about the seal")
        if secret is not None:
            self._sealer = OrderedSeal(secret, exchange._shielded)
            self._opener = OrderedSeal(self._secret, exchange._shielded)
            if exchange._opened is None:
                exchange._to_seal = Slot(bytearray(LARGE_SLOT))
                exchange._opened = Slot(bytearray(LARGE_SLOT))
        exchange.collect()  # a former peer at that address is seen to have gone
        self._handle = exchange._attempt(exchange.endpoint.insert, (address,))
        self._address, self._their_tag, self._their_token, self.mute = address, tag, token, False
        self._dials = exchange.endpoint.address >= address

    def release(self, bint cleanly):
        cdef Exchange exchange = self._exchange
        self.mute, self.owner = True, None
        while self._refused.first is not None:
            self._free(self._refused.pop())
        while self._inbound.first is not None:
            exchange._recycle(self._inbound.pop())
        if self._shown is not None:
            self.skip()
        self._early.clear()
        exchange._remove(self, cleanly)
        exchange._poller.drop(self)
        if self._address is not None:
            exchange._shielded(exchange.endpoint.let_go, self._address)

    def forked(self):
        self.mute, self.owner = True, None

    def arrived(self):
        if self.departed < self.sent:
            return False
        return bool(self._ask_sockets(self._exchange.endpoint.has_delivered))

    def starved(self):
        """Former peers may have taken every slot, with no later frame to show that."""
        cdef Exchange exchange = self._exchange
        if exchange._posted.first is not None and exchange._held < LARGE_FRAMES * exchange._formers:
            exchange._pass_over_oldest()

    def _ask_sockets(self, question, *more):
        return self._exchange._poller._guard.unless_interrupted(question, self._address, *more)

    def on_socket(self, uint64_t port):
        cdef Connection connection = self._connection
        connection.found_by_peer |= port != 0
        if not (port and connection.port) and self._find_socket(port):
            self.tell(SOCKET, connection.port)
        return True

    cdef bint _find_socket(self, uint64_t port) except -1:
        cdef Connection connection = self._connection
        if not (connection.port or self.mute):
            found = self._ask_sockets(self._exchange.endpoint.find_socket, port)
            if found is not None:
                connection.socket.fd, connection.socket.inode, connection.port = found
        return connection.port != 0

    cpdef greet(self):
        self.tell(HELLO, 0)

    # Sending.

    cdef bint _take_slot(self, bint large, bint urgent) except -1:
        if self._small_out + self._large_out >= (ALL_FRAMES if urgent else FRAMES):
            return False
        if (large and self._large_out >= LARGE_FRAMES) or self.problem is not None:
            return False
        self._writing = self._exchange._slot(self._exchange._large if large else self._exchange._small)
        if self._writing is None:
            self._exchange._poller.retry_later()
            return False
        self._exchange._streak *= urgent
        self._large_out += large
        self._small_out += not large
        return True

    cdef char *_begin(self, Record record) noexcept:
        cdef Head head = Head(self._their_token, self.sent)
        cdef char *start = self._writing.memory.start
        memcpy(start, &head, sizeof(Head))
        start = start + sizeof(Head) if self._sealer is None else self._exchange._to_seal.memory.start
        memcpy(start, &record, sizeof(Record))
        return start + sizeof(Record)

    cdef char *reserve(self, Record record, bint urgent) except? NULL:
        if not urgent and self._connection.is_worth_asking_for():
            self._find_socket(0)
            self.tell(SOCKET, self._connection.port)
        if not self._take_slot(HEADS + record.size + SEAL > SMALL_SLOT, urgent):
            return NULL
        return self._begin(record)

    cdef bint put_piece(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1:
        cdef bint lends = self._exchange._lends and self._sealer is None and data.start != NULL
        if not (self._lend(kind, word, data, size) if lends else self.put(kind, word, data, size)):
            return False
        if not lends:
            self._latest_lent = None
        self._pieces += 1
        if self._pieces == self._review_at:
            self._fit_to_traffic()
        return True

    cdef _fit_to_traffic(self):
        """Ever more rarely, as the sockets take long to find, and mixed traffic might often tip."""
        cdef Exchange exchange = self._exchange
        one_way = exchange._bytes_received < exchange._bytes_sent // 2
        self._review_at *= 4
        if one_way is not self._one_way:
            self._one_way = one_way
            self.piece = self._ask_sockets(exchange.endpoint.prepare_for_bulk, one_way) or self.piece

    cdef bint _lend(self, uint32_t kind, uint64_t word, Buffer data, Py_ssize_t size) except -1:
        if not self._is_clear() or self.lent >= LARGE_FRAMES or not self._take_slot(False, False):
            return False
        cdef Slot slot = self._writing
        cdef size_t fields = self._fields_of(kind)
        cdef Record record = Record(fields + size, kind, word)
        slot.lent, slot.tail, slot.tail_size = data, data.pass_over(size), size
        # The headers must not end just beyond where the piece begins in its page: see `limits.SKEW`.
        cdef size_t gap = 2 * NEAR if <uintptr_t>slot.tail % PAGE < NEAR else 0
        cdef char *place = self._begin(Record(gap - sizeof(Record), GAP, 0) if gap else record) + gap
        memcpy(place - sizeof(Record), &record, sizeof(Record))
        self._put_size(place, fields, data)
        place[fields] = True
        self.lent, self._latest_lent = self.lent + 1, slot
        self.commit(gap + fields + 1)
        return True

    cdef bint recall(self) except -1:
        cdef long batches = limits.CHANNEL_BUFFERS  # a completion may lie behind all others
        while self._latest_lent is not None and batches and self._exchange._look():
            self._exchange.collect()
            batches -= 1
        if self._latest_lent is None:
            return False
        self._latest_lent.memory.start[self._latest_lent.size - 1] = False
        return True

    cdef int commit(self, size_t size) except -1:
        cdef Slot slot = self._writing
        slot.size, slot.sender, self._writing = HEADS + size, self, None
        if self._sealer is not None:
            size += sizeof(Record)
            clear = view(self._exchange._to_seal.memory.start, size)
            self._sealer.seal(clear, view(slot.memory.start + sizeof(Head), size + SEAL))
            slot.size += SEAL
        cdef bint marked = self._mark_if_in_burst(slot)
        self.sent += 1
        self._exchange._bytes_sent += slot.size + slot.tail_size
        if self._refused.first is not None or not self._post(slot):
            self._refused.append(slot)
            self._exchange._poller.retry_soon()
        self._exchange.collect()
        self._exchange._gatherer.sent(marked and self.departed == self.sent)
        return 0

    cdef bint _mark_if_in_burst(self, Slot slot) except -1:
        if not self._exchange._on_sockets or slot.size + slot.tail_size > SMALL_SLOT:
            self._exchange._gatherer.stop()
        elif self._exchange._gatherer.joins(self._connection):
            (<Head *>slot.memory.start).number |= IN_BURST
            return True
        return False

    cdef bint _post(self, Slot slot) except -1:
        """False means not now, as while the provider connects."""
        if not (self._dials or self._expected):
            return False
        cdef long result = self._exchange._send(slot, self._handle, self._their_tag)
        if result and result != AGAIN:
            self._departed(slot, result)
        return result != AGAIN

    cdef refresh(self):
        while self._refused.first is not None and not self.mute:
            slot = self._refused.pop()
            if not self._post(slot):
                self._refused.put_first(slot)
                self._exchange._poller.heat(self)
                self._exchange._poller.retry_later()
                return
            self._exchange.collect()
        if self.departed < self._completed == self.sent and not self.mute:
            self._pad(self._exchange._most_held_back)

    cdef _pad(self, size_t size):
        cdef char *place = self.reserve(Record(size, PING, 0), True)
        if place == NULL:
            self._exchange._poller.heat(self)
            return
        memset(place, 0, size)
        self._padding = self.sent + 1
        self.commit(size)

    cdef void _count_completion(self, size_t size) noexcept:
        cdef size_t most = self._exchange._most_held_back
        if size > most:
            self.departed, self._held_back = self._completed, False
        self._completed += 1
        self._held_back |= most > 0 and self._exchange._met_full_socket
        if not self._held_back or self._completed == self._padding:
            self.departed = self._completed

    cdef _departed(self, Slot slot, long status):
        cdef Exchange exchange = self._exchange
        cdef size_t size = slot.size + slot.tail_size
        self._free(slot)
        if not status:
            self._count_completion(size)
        elif self.problem is None:
            self.mute, name = True, exchange.endpoint.name
            self.problem = exchange._shielded(library.describe_failure, "a send", name, status)
        if self.owner is not None:
            exchange._poller.heat(self)

    cdef _free(self, Slot slot):
        if slot is self._latest_lent:
            self._latest_lent = None
        self.lent -= slot.lent is not None
        self._small_out -= slot.pool is self._exchange._small
        self._large_out -= slot.pool is self._exchange._large
        slot.sender, slot.lent, slot.tail_size = None, None, 0
        slot.pool.put_first(slot)

    # Receiving.

    cdef _came(self, Slot slot, uint64_t number):
        if number != self._expected:
            self._hold_early(slot, number)
            return
        while slot is not None:
            self._inbound.append(slot)
            self._expected += 1
            slot = self._early.pop(self._expected, None) if self._early_size else None
            self._early_size -= 0 if slot is None else slot.size
        if self.owner is not None:
            self._exchange._poller.heat(self)

    cdef _hold_early(self, Slot slot, uint64_t number):
        """rxm completes them out of order. If one is lost, the checks of the channel find that."""
        cdef Slot copy
        if number > self._expected and self._early_size < MOST_EARLY:
            self._early[number] = copy = Slot(bytearray(slot.memory.start[: slot.size]))
            copy.size = slot.size
            self._early_size += slot.size
        self._exchange._recycle(slot)

    cdef bint peek(self) except -1:
        """It can be repeated, as long as no other wire of the exchange opens a seal in between."""
        cdef Record record
        if self._shown is not None:
            return True
        self._shown = self._inbound.pop()
        if self._shown is None:
            return False
        cdef char *start = self._shown.memory.start + sizeof(Head)
        cdef size_t size = self._shown.size - sizeof(Head)
        if self._opener is not None:
            sealed, size = view(start, size), size - SEAL
            start = self._exchange._opened.memory.start
            self._opener.open(sealed, view(start, size))
        memcpy(&record, start, sizeof(Record))
        cdef size_t end = sizeof(Record) + record.size
        if record.channel == GAP and end + sizeof(Record) <= size:
            start, size = start + end, size - end
            memcpy(&record, start, sizeof(Record))
            end = sizeof(Record) + record.size
        if not end <= size <= end + 1:
            raise ValueError("a frame is not as long as it says")
        self.recalled = end < size and not start[end]
        self.kind, self.word = record.channel, record.tag
        self.payload.start, self.payload.size = start + sizeof(Record), record.size
        return True

    cdef skip(self):
        shown, self._shown = self._shown, None
        self._exchange._recycle(shown)
