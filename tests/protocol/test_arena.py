"""An arena on real shared memory, whatever the size of the system's pages."""

import mmap
import os
import random

import pytest

from rml.ipc import segment
from rml.limits import KIB, MIB
from rml.protocol.mailboxes.arena import Arena


@pytest.mark.parametrize("page", [mmap.PAGESIZE, 64 * KIB])
@pytest.mark.parametrize("retired", [False, True])
def test_only_whole_free_pages_go_back_to_the_system(page, retired, monkeypatch):
    monkeypatch.setattr(mmap, "PAGESIZE", page)
    files = [segment.create("rml:test", size) for size in segment.file_sizes(8 * MIB)]
    area = segment.Segment(files, 8 * MIB, -1, daemon=True).arena
    for descriptor in files:
        os.close(descriptor)
    arena, chance = Arena(area), random.Random(1)
    pieces = [arena.allocate(chance.randrange(1, 300 * KIB)) for _ in range(20)]
    area.view[:] = b"\xff" * area.mapped
    if retired:
        arena.retire()
    for piece in pieces[:-1:2]:
        piece.release()
    arena.trim(0)
    assert all(set(piece.view) == {255} for piece in pieces[1::2])
    starts = range(0, pieces[-1].offset, page)
    pages = [set(area.view[start : start + page]) for start in starts]
    assert all(len(each) == 1 for each in pages)
    for piece in pieces[:-1:2]:
        inside = pages[-(-piece.offset // page) : (piece.offset + piece.size) // page]
        assert all(each == {0} for each in inside)
