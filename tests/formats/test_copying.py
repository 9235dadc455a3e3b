"""Whether a copy goes through the cache or past it, on a simulated clock."""

import mmap
import platform
import random
from ctypes import CDLL, c_bool, c_long, c_size_t, c_void_p
from itertools import product
from pathlib import Path

import pytest

from rml.ipc._native import address_of
from rml.limits import KIB, MIB
from tests.support import ROOT
from tests.support.compiling import build_library

TRIAL, COPIES_A_TRIAL, CACHED_HEAD, SIZE = 8 * KIB, 16, 8 * MIB, 64 * KIB
NEAR, FAR = (10, 10), (30, 10)  # what a byte costs through the cache, and past it

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="Arm's cores choose themselves")


class Copier:
    def __init__(self, library):
        self._library = library
        library.copy.argtypes = [c_void_p, c_void_p, c_size_t, c_size_t, c_bool]
        self._source, self._target = mmap.mmap(-1, 2 * SIZE), mmap.mmap(-1, 2 * SIZE)
        self._source[:] = random.Random(0).randbytes(2 * SIZE)

    def copy(self, costs, size=SIZE, position=0, across=True, source_at=0, target_at=0):
        """Checks the copy, and gives how many of its bytes went past the cache."""
        self._word("cost_through").value, self._word("cost_past").value = costs
        self._target[:] = expected = bytearray(2 * SIZE)
        expected[target_at : target_at + size] = self._source[source_at : source_at + size]
        target, source = address_of(self._target) + target_at, address_of(self._source) + source_at
        self._library.copy(target, source, size, position, across)
        assert self._target[:] == expected
        return self._word("bytes_past").value

    def _word(self, name):
        return c_long.in_dll(self._library, name)


@pytest.fixture
def copier(tmp_path):
    source, library = Path(__file__).with_name("copy_clock.c"), tmp_path / "copy.so"
    build_library(library, "-I", ROOT / "rml/ipc/native", source)
    return Copier(CDLL(library))


@pytest.mark.parametrize("costs", [NEAR, FAR])
def test_every_size_and_alignment_is_copied_exactly_in_a_trial_and_after_it(copier, costs):
    sizes = [0, 1, 2 * TRIAL - 1, 2 * TRIAL, 2 * TRIAL + 1, 2 * TRIAL + 64, SIZE - 3]
    positions = [0, CACHED_HEAD - 2 * TRIAL - 5, CACHED_HEAD - 5, CACHED_HEAD]
    for size, position, source_at, target_at in product(sizes, positions, [0, 7], [0, 16, 63]):
        for _ in range(COPIES_A_TRIAL):
            assert copier.copy(costs, size, position, True, source_at, target_at) <= size


@on_x86
@pytest.mark.parametrize(("through", "past_cache"), [(5, False), (15, False), (16, True)])
def test_it_goes_past_the_cache_only_if_that_wins_by_half(copier, through, past_cache):
    copies = [copier.copy((through, 10)) for _ in range(2)]
    assert copies == ([SIZE - TRIAL, SIZE] if past_cache else [TRIAL, 0])


@on_x86
def test_it_follows_a_reader_that_moves_away_and_back(copier):
    copier.copy(NEAR)
    away = [copier.copy(FAR) for _ in range(COPIES_A_TRIAL + 1)]
    assert away == [0] * (COPIES_A_TRIAL - 1) + [SIZE - TRIAL, SIZE]
    back = [copier.copy(NEAR) for _ in range(COPIES_A_TRIAL)]
    assert back == [SIZE] * (COPIES_A_TRIAL - 2) + [TRIAL, 0]


@on_x86
def test_short_copies_and_a_process_s_own_stay_in_the_cache(copier):
    copier.copy(FAR)
    assert copier.copy(FAR, size=2 * TRIAL - 1) == copier.copy(FAR, across=False) == 0


@on_x86
@pytest.mark.parametrize("across", [False, True])
def test_the_tail_of_a_long_message_always_goes_past_it(copier, across):
    assert copier.copy(NEAR, position=CACHED_HEAD - KIB, across=across) == SIZE - KIB
