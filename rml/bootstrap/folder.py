"""Ranks that meet in a shared folder.

Each rank keeps one file there. Rank 0 gathers the others' values and answers in its own, so the
work for the file system grows with the number of ranks, not with its square.

Files from an earlier job mislead nobody, whatever the clocks say, because each side believes only
a file that repeats a random word of its own: a rank repeats rank 0's, and rank 0 repeats them all.
"""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rml import limits
from rml.bootstrap import patience
from rml.bootstrap.ranks import Place, name_ranks
from rml.errors import SetupError


class FolderChannel:
    def __init__(self, path: str, place: Place, timeout: float) -> None:
        self._folder = Path(path, f"rml-{place.job or 'job'}")
        self._place = place
        self._timeout = timeout
        self._word = os.urandom(8).hex()
        self._round = 0
        self._written: dict[str, Any] = {}

    def allgather(self, value: str) -> list[str]:
        self._round += 1
        return self._ask(value) if self._place.rank else self._gather(value)

    def close(self, *, complete: bool) -> None:
        if not self._written:
            return
        if self._place.rank == 0:  # its last answer stays until it has been read
            answered = self._written["round"] if "values" in self._written else 0
            for _ in self._polls(limits.FOLDER_PARTING):
                notes = map(self._read, range(1, self._place.size))
                if not any(n.get("leader") == self._word and n["round"] <= answered for n in notes):
                    break
        self._written = {}
        with contextlib.suppress(OSError):
            self._file(self._place.rank).unlink()
            self._folder.rmdir()  # succeeds for the last to leave

    def _gather(self, value: str) -> list[str]:
        values, words = {0: value}, {}
        absent = list(range(1, self._place.size))
        for _ in self._polls(self._timeout):
            for rank in absent:
                note = self._note_of(rank)
                if note.get("leader") == self._word and note.get("round") == self._round:
                    values[rank], words[str(rank)] = note["value"], note["word"]
            absent = [rank for rank in absent if rank not in values]
            answer = {"word": self._word, "round": self._round, "words": dict(words)}
            if not absent:
                ordered = [values[rank] for rank in range(self._place.size)]
                self._write({**answer, "values": ordered})
                return ordered
            if self._round == 1:  # later, the file must keep the last answer for slow readers
                self._write({**answer, "absent": absent})
        raise self._timed_out(absent)

    def _ask(self, value: str) -> list[str]:
        absent = [0]
        for _ in self._polls(self._timeout):
            answer = self._note_of(0)
            fresh = answer.get("words", {}).get(str(self._place.rank)) == self._word
            if fresh and answer["round"] == self._round:
                if "values" in answer:
                    return list(answer["values"])
                absent = answer["absent"]
            note = {"word": self._word, "round": self._round, "value": value}
            self._write({**note, "leader": answer.get("word")})
        if self._round > 1:
            others = range(1, self._place.size)
            absent = [rank for rank in others if self._read(rank).get("round") != self._round]
        raise self._timed_out(absent or [0])

    def _timed_out(self, absent: list[int]) -> SetupError:
        return SetupError(
            f"timed out after {self._timeout:g} s waiting for {name_ranks(absent)} in "
            f"{self._folder}: check that every rank started and shares that folder, "
            "or raise --join-timeout; to run without the others, give --bootstrap alone"
        )

    def _file(self, rank: int) -> Path:
        return self._folder / f"rank-{rank}"

    def _note_of(self, rank: int) -> dict[str, Any]:
        note = self._read(rank)
        if not note and self._round > 1 and not os.path.lexists(self._file(rank)):
            raise SetupError(f"rank {rank} has given up: see its output")
        return note

    def _read(self, rank: int) -> dict[str, Any]:
        try:
            note = json.loads(self._file(rank).read_bytes())
        except (OSError, ValueError):  # not there yet, or a leftover: it will be replaced
            return {}
        return note if isinstance(note, dict) and isinstance(note.get("words", {}), dict) else {}

    def _write(self, note: dict[str, Any]) -> None:
        if note == self._written:
            return
        draft = self._folder / f"draft-{self._place.rank}"
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft.write_text(json.dumps(note))
            draft.replace(self._file(self._place.rank))
        except OSError as error:
            raise SetupError(
                f"cannot write in {self._folder}: {error.strerror}; "
                "give --bootstrap dir:PATH a folder that all ranks can write"
            ) from None
        self._written = note

    def _polls(self, timeout: float) -> Iterator[None]:
        for _ in patience.polls(timeout):
            # NFS remembers that a file was missing, for a while or until its folder is opened.
            with contextlib.suppress(OSError):
                os.scandir(self._folder).close()
            yield
