"""Rounds through a launcher's key-value store, in which no rank reads every other's entry.

Values go up a tree, folded, a level for each barrier. Then all read rank 0's list of them.
"""

import base64
import json
import zlib
from typing import Any, Protocol

from rml.bootstrap.folding import fold, unfold
from rml.bootstrap.ranks import Place
from rml.errors import SetupError
from rml.formats import radix
from rml.limits import RANK_RADIX

_MORE, _LAST = "+", "."  # begin the pieces of an entry


class Store(Protocol):
    place: Place
    longest: int  # characters in a value

    def put(self, key: str, value: str) -> None: ...

    def barrier(self, key: str) -> None:
        """Shows all ranks what has been put. Each that has come has put `key`."""

    def get(self, rank: int, key: str) -> str: ...

    def close(self, *, complete: bool) -> None: ...


class TreeChannel:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._round = 0

    def allgather(self, value: str, aside: str) -> list[str]:
        rank, size, _ = self._store.place
        self._round += 1
        self._put("own", [value, aside])
        values = {rank: value}
        for depth in reversed(range(max(1, _depth(size - 1)))):
            self._barrier()
            if depth == _depth(rank) and (children := radix.children(rank, size, RANK_RADIX)):
                for child in children:
                    if len(ranks := _subtree(child, size)) > 1:
                        values |= zip(ranks, unfold(self._get(child, "below")), strict=True)
                    else:
                        values[child] = self._get(child, "own")[0]
                self._put("below", fold(values[each] for each in sorted(values)))
        self._barrier()
        return unfold(self._get(0, "below")) if rank else [values[each] for each in range(size)]

    def aside_of(self, rank: int) -> str:
        return str(self._get(rank, "own")[1])

    def close(self, *, complete: bool) -> None:
        self._store.close(complete=complete)

    def _barrier(self) -> None:
        self._store.barrier(self._key("own", 0))

    def _key(self, name: str, piece: int) -> str:
        return f"rml-{self._round}-{name}-{piece}"

    def _put(self, name: str, value: object) -> None:
        # PMI's values have no room for a space or '='.
        text = base64.b64encode(zlib.compress(json.dumps(value).encode())).decode().rstrip("=")
        room = self._store.longest - 1
        for piece, start in enumerate(range(0, len(text), room)):
            mark = _MORE if start + room < len(text) else _LAST
            self._store.put(self._key(name, piece), mark + text[start : start + room])

    def _get(self, rank: int, name: str) -> Any:
        pieces: list[str] = []
        while not pieces or pieces[-1].startswith(_MORE):
            pieces.append(self._store.get(rank, self._key(name, len(pieces))))
        text = "".join(piece[1:] for piece in pieces)
        try:
            return json.loads(zlib.decompress(base64.b64decode(text + "==")))
        except (ValueError, zlib.error):
            raise SetupError(
                f"rank {rank}'s entry is not rml's", "start every rank with the same command"
            ) from None


def _subtree(rank: int, size: int) -> list[int]:
    """In ascending order."""
    ranks = [rank]
    for each in ranks:
        ranks += radix.children(each, size, RANK_RADIX)
    return ranks


def _depth(rank: int) -> int:
    parent = radix.parent(rank, RANK_RADIX)
    return 0 if parent is None else 1 + _depth(parent)
