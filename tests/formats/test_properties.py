"""Properties of the formats and of the structures that keep mail, against simple models."""

import mmap
import random
from collections import deque
from itertools import compress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rml import limits
from rml.formats import batches, records
from rml.formats.arrays.exporters import layout_of
from rml.formats.extents import Extents, whole_pages
from rml.formats.pieces import next_piece
from rml.fragment import codec, frame
from rml.fragment.fifo import Fifo
from rml.fragment.multiplexer import Multiplexer, Sleeper
from rml.fragment.sequence import Receiving
from rml.ipc._native import Ring
from rml.protocol.flows.reassembly import Reassembly
from rml.protocol.mailboxes.mail import Entry, Ledger, Parcel
from rml.protocol.mailboxes.mailbox import Mailbox
from rml.protocol.mailboxes.store import Bounds, Store
from rml.protocol.timers import Timers

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60)
words = st.integers(0, 2**64 - 1)
chunks = st.tuples(st.integers(0, 255), words, st.integers(0, 2**60), st.binary(max_size=40))
messages = st.lists(st.tuples(words, st.binary(max_size=30)), min_size=1, max_size=12)
HEADER = bytes(frame.HEADER_SIZE)


def encoded(sent):
    return codec.encode_chunks([codec.Chunk(*fields) for fields in sent])


def decoded(body):
    found = codec.decode_chunks(memoryview(HEADER + body))
    return [(chunk.kind, chunk.subject, chunk.argument, chunk.body()) for chunk in found]


@seeded
@given(st.lists(chunks, max_size=8))
def test_chunks_survive_a_frame(sent):
    assert not len(encoded(sent)) % 8
    assert decoded(encoded(sent)) == sent


@seeded
@given(st.lists(chunks, min_size=1, max_size=4))
def test_a_frame_cut_short_gives_whole_chunks_or_an_error(sent):
    body = encoded(sent)
    ends = {len(encoded(sent[:count])): count for count in range(len(sent))}
    for cut in range(len(body)):
        if cut in ends:
            assert decoded(body[:cut]) == sent[: ends[cut]]
        else:
            with pytest.raises(frame.MalformedFrame):
                decoded(body[:cut])


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 5), st.sampled_from([0, 9, 20_000, 200_000])), max_size=40)
)
def test_the_multiplexer_keeps_each_sender_s_order_and_every_frame_s_bound(posted):
    outgoing, outboxes = Multiplexer(Sleeper(Fifo())), [Fifo() for _ in range(5)]
    outboxes.append(outgoing.control)
    for number, (sender, size) in enumerate(posted):
        outgoing.post(outboxes[sender], codec.Chunk(0, sender, number, bytes(size)))
    taken = []
    while outgoing.queued:
        taken += (chunks := outgoing.take(frame.FRAME_CAPACITY, False))
        assert 0 < len(codec.encode_chunks(chunks)) <= frame.FRAME_CAPACITY
    expected = sorted((sender, number) for number, (sender, _) in enumerate(posted))
    assert [(c.subject, c.argument) for c in sorted(taken, key=lambda c: c.subject)] == expected


@seeded
@given(st.lists(st.integers(-300, 300), max_size=12))
def test_the_fifo_is_a_queue(steps):
    fifo, model = Fifo(), deque()
    for step in steps:
        for _ in range(step):
            model.append(object())
            fifo.push(model[-1])
        for _ in range(min(-step, len(model))):
            assert fifo.pop() is model.popleft()
        assert [fifo.at(index) for index in range(len(fifo))] == list(model)
    with pytest.raises(IndexError):
        fifo.at(len(model))


def test_small_newcomers_go_before_bulk_and_do_not_starve_it():
    outgoing = Multiplexer(Sleeper(Fifo()))
    for _ in range(48):
        outgoing.post(Fifo(), codec.Chunk(frame.FRAGMENT, 0, 0, bytes(limits.FRAME_PAYLOAD)))
    kinds = []
    for _ in range(4):
        outgoing.post(Fifo(), codec.Chunk(frame.RECORDS, 0, 0, bytes(8000)))
        kinds += [chunk.kind for chunk in outgoing.take(frame.FRAME_CAPACITY, False)]
    assert kinds[0] == frame.RECORDS and kinds.count(frame.FRAGMENT) == 2


@settings(seeded, max_examples=30)
@given(st.integers(1, 9), st.integers(-2, 2))
def test_fragments_reassemble(frames, odd):
    size = frames * limits.FRAME_PAYLOAD + odd
    data = (bytes(range(251)) * (size // 251 + 1))[:size]
    assembly = Reassembly(1, Parcel(0, size), Mailbox(Store(Timers(0), Bounds()), "x"))
    assembly.allowed = size
    pieces = []
    for start in range(0, size, limits.PIECE):
        piece = data[start : start + limits.PIECE]
        parts = [codec.Chunk(0, 0, len(piece), part) for _, part in codec.fragments(piece)]
        *unfinished, last = map(assembly.fill, parts)
        assert not any(unfinished)
        pieces.append(last.view)
    assert b"".join(pieces) == data and not assembly.left
    with pytest.raises(frame.MalformedFrame):
        assembly.fill(codec.Chunk(0, 0, 1, b"x"))


@seeded
@given(st.permutations([*range(10)] * 2))
def test_frames_in_any_order_come_out_once_and_in_order(arrivals):
    receiving, passed = Receiving(), []
    for number in arrivals:
        data = codec.Span(bytes([number]))
        if number != receiving.expected:
            receiving.hold(number, data)
            continue
        while data is not None:
            passed.append(data.copy(0, 1)[0])
            receiving.expected += 1
            data = receiving.next_held()
    assert passed == [*range(10)] and not receiving.early


def batch_of(sent):
    return b"".join(records.encode(tag, data) for tag, data in sent)


@seeded
@given(messages, st.randoms(use_true_random=False))
def test_records_can_be_listed_and_selected(sent, random):
    batch, keep = batch_of(sent), [random.random() < 0.5 for _ in sent]
    assert len(batch) == sum(records.footprint(len(data)) for _, data in sent)
    assert list(batches.tags(batch)) == [tag for tag, _ in sent]
    remains = batches.Remains(len(sent))
    for at in [at for at, wanted in enumerate(keep) if not wanted]:
        remains.strike(at, at + 1)
    assert remains.compact(batch) == batch_of(compress(sent, keep))


@seeded
@given(
    st.lists(messages, min_size=1, max_size=5),
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 9), st.booleans())),
)
def test_the_ledger_keeps_just_what_was_not_taken(shown, takes):
    ledger, model, credit = Ledger(), {}, 0
    for sent in shown:
        entry = Entry(None, len(sent), batch_of(sent), len(batch_of(sent)) + limits.BATCH_OVERHEAD)
        ledger.add(entry)
        model.update(enumerate(sent, len(model)))
        credit += entry.cost
    for start, length, compact in takes:
        ledger.take(start, start + length, emptied := [])
        credit -= sum(entry.cost for entry in emptied)
        if compact:
            credit -= sum(entry.compact() for entry in ledger.partial)
        for number in range(start, start + length):
            model.pop(number, None)
        for tag in None, shown[0][0][0]:
            runs = [(each.number, run) for each in ledger.entries() for run in each.matching(tag)]
            wanted = [number for number, (its, _) in model.items() if tag in (None, its)]
            assert [first + at for first, run in runs for at in range(*run)] == wanted
    assert ledger.taken == sum(map(len, shown)) - len(model)
    credit -= sum(entry.renumber() for entry in ledger.entries())
    assert b"".join(entry.data for entry in ledger.entries()) == batch_of(model.values())
    assert credit == sum(entry.cost for entry in ledger.entries())


@seeded
@given(st.lists(st.tuples(st.sampled_from("aart"), st.integers(1, 6 * limits.PAGE)), min_size=20))
def test_extents_never_overlap_and_trim_only_free_pages(steps):
    def pages(offset, size):
        return set(range(offset // limits.PAGE, whole_pages(offset + size) // limits.PAGE))

    extents, held, used, dirty = Extents(24 * limits.PAGE), [], set(), set()
    for action, size in steps:
        if action == "a":
            fits = [at for at in range(24) if pages(at * limits.PAGE, size) <= {*range(24)} - used]
            offset = extents.allocate(size)
            assert offset == (fits[0] * limits.PAGE if fits else None)
            if fits:
                held.append((offset, size))
                used |= pages(offset, size)
                dirty |= used
        elif action == "r" and held:
            extent = held.pop(size % len(held))
            extents.release(*extent)
            used -= pages(*extent)
        elif action == "t":
            for extent in extents.trim():
                assert not pages(*extent) & used
                dirty -= pages(*extent)
    for extent in held:
        extents.release(*extent)
    assert extents.longest() == 24 * limits.PAGE
    assert dirty <= set().union(*(pages(*extent) for extent in extents.trim(0)))


CAPACITY = 512
ring_steps = st.one_of(
    *[st.tuples(st.integers(0, 3), words, st.binary(max_size=200))] * 2,
    st.just("read"),
    st.integers(CAPACITY // 2, CAPACITY),
)


@seeded
@given(st.lists(ring_steps, min_size=30))
def test_the_ring_is_a_queue(steps):
    memory = mmap.mmap(-1, 256 + CAPACITY)
    writer, reader, model = Ring(memory), Ring(memory), deque()
    for step in steps:
        if step == "read":
            assert reader.read() == (model.popleft() if model else None)
        elif isinstance(step, int):
            check_drain(reader.drain(step), model, step)
        elif writer.write(step[0], step[1], step[2][:3], step[2][3:]):
            model.append(step)
        else:  # a filler wastes less than the record that follows it
            sizes = [records.footprint(len(data)) for _, _, data in (*model, step)]
            assert sum(sizes) + max(sizes) > CAPACITY
        assert bool(reader.pending()) == bool(model)


def check_drain(batches, model, limit):
    """Each channel keeps its order, and channel 0 its place among the others."""
    expected, open_batches = [], {}
    while model and (limit := limit - records.footprint(len(model[0][2]))) >= 0:
        channel, tag, data = model.popleft()
        if not channel:
            expected.append([0, 0, data])
            open_batches.clear()
            continue
        if channel not in open_batches:
            expected.append(open_batches.setdefault(channel, [channel, 0, b""]))
        open_batches[channel][1] += 1
        open_batches[channel][2] += records.RECORD.pack(len(data), channel, tag) + data
        open_batches[channel][2] += bytes(-len(data) % 8)
    assert [list(batch) for batch in batches] == expected


@pytest.mark.parametrize("shift", [0, 1, 16, 31, 32])
@pytest.mark.parametrize("size", [0, 1023, 1024, 5000])
def test_a_piece_is_copied_exactly_however_it_lies_in_its_page(shift, size):
    source, target = (memoryview(mmap.mmap(-1, 8192)) for _ in range(2))
    source[:] = data = random.Random(size).randbytes(8192)
    layout_of(target[shift:]).fill(source[:size])
    assert bytes(target) == (bytes(shift) + data[:size]).ljust(8192, b"\0")
    with pytest.raises(ValueError, match="holds"):
        layout_of(target[:size]).fill(source)


@given(st.integers(1, 40), st.integers(-2 * limits.PAGE, 2 * limits.PAGE))
def test_a_message_is_cut_into_the_fewest_pieces_and_none_is_short(count, odd):
    size = left = count * limits.PIECE + odd
    sizes = []
    while left:
        sizes.append(next_piece(left))
        left -= sizes[-1]
    assert len(sizes) == -(-size // limits.PIECE) and max(sizes) <= limits.PIECE
    assert min(sizes) >= limits.LEAST_LAST_PIECE
    assert not any(each % limits.PAGE for each in sizes[:-1])
