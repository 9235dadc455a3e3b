"""What the daemon makes of a client's marks."""

import mmap

from hypothesis import given, settings
from hypothesis import strategies as st

from rml.daemon.sessions.marks import Marks
from rml.formats.records import KEEP, TAKEN
from rml.ipc._native import Ring

SHOWN = 200


def run(start, count=1):
    return start << 16 | count


def read(written, open_run=0, shown=SHOWN):
    memory, complaints = mmap.mmap(-1, 256 + 8192), []
    writer = Ring(memory)
    for kind, word in written:
        assert writer.write(kind, word, b"", b"")
    marks = Marks(Ring(memory), complaints.append).read(open_run, shown)
    assert not complaints
    return marks


def test_messages_that_are_taken_in_swapped_pairs_make_one_run():
    *closed, last = [run(number ^ 1) for number in range(100)]
    assert read([(TAKEN, word) for word in closed], last) == [(TAKEN, 0, 100)]


def test_no_run_passes_a_mark_of_another_kind():
    marks = read([(TAKEN, run(0)), (KEEP, 5), (TAKEN, run(1))])
    assert marks == [(TAKEN, 0, 1), (KEEP, 5, 0), (TAKEN, 1, 2)]


def test_a_run_holds_only_the_low_bits_of_its_number():
    assert read([], run(2**48 - 1, 3), shown=2**49 + 1) == [(TAKEN, 2**49 - 1, 2**49 + 1)]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(0, SHOWN - 1), unique=True, max_size=SHOWN))
def test_the_runs_hold_what_was_taken_and_no_more(numbers):
    marks = read([(TAKEN, run(number)) for number in numbers])
    taken = [number for _, start, end in marks for number in range(start, end)]
    assert sorted(taken) == sorted(numbers)
