"""An allgather of text through torch's store.

The store may hold the keys of an earlier attempt, after a restart by torchrun or a second
`init_process_group`. They mislead nobody: each rank makes up a word, and rank 0 answers under that
word with its own, which then begins every key.
"""

import json
import os
import time
from collections.abc import Callable, Iterator

import torch.distributed as dist

from rml.bootstrap import patience
from rml.bootstrap.ranks import name_ranks
from rml.errors import SetupError

_LONG = 1.0  # seconds


class StoreChannel:
    def __init__(
        self,
        store: dist.Store,
        rank: int,
        names: list[int],
        timeout: float,
        on_delay: Callable[[], None],
    ) -> None:
        """`names` are the members' ranks in the default group, by which the user knows them.

        `on_delay` is called again and again in a long wait, and may end it by raising.
        """
        self._on_delay = on_delay
        self._store = store
        self._rank, self._names = rank, names
        self._timeout = timeout
        self._round = 0
        self.word = os.urandom(8).hex()  # after the first round, the same on all ranks

    def allgather(self, value: str) -> list[str]:
        self._round += 1
        if self._rank == 0:
            values = [value, *self._gather()]
            self._store.set(self._key("all"), json.dumps(values))
            return values
        if self._round == 1:
            self._store.set(f"rml/hello/{self._rank}", self.word)
            self.word = self._await(f"rml/welcome/{self.word}", name_ranks(self._names[:1]))
        self._store.set(self._key(self._rank), value)
        return list(json.loads(self._await(self._key("all"), "the other ranks")))

    def _key(self, name: object) -> str:
        return f"rml/{self.word}/{self._round}/{name}"

    def _gather(self) -> list[str]:
        others = range(1, len(self._names))
        absent = list(others)
        for _ in self._polls():
            absent = [rank for rank in absent if not self._store.check([self._key(rank)])]
            if not absent:
                return [self._store.get(self._key(rank)).decode() for rank in others]
            for rank in absent if self._round == 1 else ():
                if self._store.check([hello := f"rml/hello/{rank}"]):
                    self._store.set(f"rml/welcome/{self._store.get(hello).decode()}", self.word)
        raise self._timed_out(name_ranks(self._names[rank] for rank in absent))

    def _await(self, key: str, whom: str) -> str:
        for _ in self._polls():
            if self._store.check([key]):
                return str(self._store.get(key).decode())
        raise self._timed_out(whom)

    def _polls(self) -> Iterator[None]:
        """The store's own wait ignores Ctrl-C, and cannot tell who is missing."""
        start = time.monotonic()
        for _ in patience.polls(self._timeout):
            yield
            if time.monotonic() - start > _LONG:
                self._on_delay()

    def _timed_out(self, whom: str) -> SetupError:
        return SetupError(
            f"timed out after {self._timeout:g} s waiting for {whom} in torch's store",
            'check that every rank asks for the backend "rml", or raise the timeout',
        )
