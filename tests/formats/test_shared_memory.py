"""Rings, bells and words between two processes that run at once."""

import mmap
import os
import select
import socket

import pytest

from rml.formats.words import Words
from rml.ipc._native import Bell, Ring

PATIENCE = 60
RECORDS = 20_000


def body(number):
    return number.to_bytes(4, "little") * (number % 61)


def until_done(bell, sleeper, attempt):
    """Sleeps between attempts, so a lost wake-up fails it."""
    while True:
        seen = bell.count()
        if result := attempt():
            return result
        if bell.arm(seen):
            assert select.select([sleeper], [], [], PATIENCE)[0], "nobody rang"
            sleeper.recv(4096)


def test_a_small_ring_loses_no_record_and_no_wake_up_and_a_word_keeps_its_place():
    memory = memoryview(mmap.mmap(-1, 3 * 128 + 256 + 1024))
    bells, words, ring = (memory[:128], memory[128:256]), Words(memory[256:384]), memory[384:]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        if not (child := os.fork()):
            try:
                own, peer = (Bell(each, theirs.fileno()) for each in bells)
                write = Ring(ring, peer).write
                for number in range(RECORDS):
                    words[0] = number
                    until_done(own, theirs, lambda n=number: write(1, n, b"", body(n)))
                    words[1] = number + 1
            finally:
                os._exit(0)
        try:
            peer, own = (Bell(each, ours.fileno()) for each in bells)
            reader = Ring(ring, peer)
            for number in range(RECORDS):
                assert words[1] <= number or reader.pending()
                assert until_done(own, ours, reader.read) == (1, number, body(number))
                assert words[0] >= number
        finally:
            os.kill(child, 9)
            os.waitpid(child, 0)


def test_words_are_the_memory_itself_and_stay_within_it():
    memory = memoryview(mmap.mmap(-1, 32))
    words = Words(memory[8:24])
    words[1] = 2**64 - 1
    assert list(words) == [0, 2**64 - 1] and memory == bytes(16) + b"\xff" * 8 + bytes(8)
    for index in -1, 2:
        with pytest.raises(IndexError):
            words[index] = 1
    for crooked in memory[4:12], memory[:12]:
        with pytest.raises(ValueError, match="multiples of 8"):
            Words(crooked)
