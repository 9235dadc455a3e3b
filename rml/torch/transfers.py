"""Sends and receives between two ranks, which keep no order with the collectives."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

import torch

import rml
from rml.torch import errors
from rml.torch.tensors import plain
from rml.torch.work import Work

_HEAD_START = 0.002  # seconds for a caller who waits at once, and so needs no help
_LOOK = 0.02  # seconds before the thread also watches those that began meanwhile
_REMEMBERED = 64  # of the latest failures, which a future may have made plain


class Transfer(Work):
    def __init__(
        self,
        what: str,
        request: rml.Request[Any],
        patience: float,
        tensor: torch.Tensor,
        failures: deque[Exception],
    ) -> None:
        super().__init__(what, [tensor])
        self._failures = failures
        self.request = request
        self.attended = False  # by a caller in `wait`
        self._patience = patience
        self._source = -1
        self._settling = threading.RLock()

    def finish(self, error: Exception | None = None) -> None:
        if isinstance(error, rml.Error):
            self._failures.append(error)
        super().finish(error)

    def is_completed(self) -> bool:
        with self._settling:
            if not self._done.is_set():
                try:
                    if not self.request.test():
                        return False
                    if (received := self.request.wait()) is not None:
                        self._source = received.rank
                except Exception as error:
                    self.finish(error)
                self.finish()
            return True

    def give_up(self, error: Exception) -> None:
        with self._settling:
            if not self.is_completed():
                with contextlib.suppress(rml.Error):
                    self.request.cancel()
                self.finish(error)

    def _await(self, seconds: float | None) -> bool:
        """As in gloo, the group's time-out runs only while somebody waits."""
        if self._done.is_set():
            return True
        self.attended = True
        try:
            with contextlib.suppress(rml.Error):  # the request tells what became of it
                rml.wait_any([self.request], self._patience if seconds is None else seconds)
        finally:
            self.attended = False
        if seconds is None:
            self.give_up(rml.Timeout(f"{self.what} timed out after {self._patience:g} s"))
        return self.is_completed()

    def source_rank(self) -> int:
        return self._source

    _source_rank = source_rank


class Transfers:
    """A client's requests advance only while a thread is in one of its calls. This has one."""

    def __init__(self, group: rml.Group) -> None:
        self._group = group
        self.failures: deque[Exception] = deque(maxlen=_REMEMBERED)
        self._open: list[Transfer] = []
        self._changed = threading.Condition()
        self._closed = False
        self._thread: threading.Thread | None = None

    def send(self, tensor: torch.Tensor, rank: int, tag: int, patience: float) -> Transfer:
        request = self._begin(self._group.isend, plain(tensor), rank=rank, tag=_unsigned(tag))
        return self._add(
            Transfer(f"the send to rank {rank}", request, patience, tensor, self.failures)
        )

    def recv(self, tensor: torch.Tensor, rank: int | None, tag: int, patience: float) -> Transfer:
        request = self._begin(self._group.irecv, into=plain(tensor), rank=rank, tag=_unsigned(tag))
        what = f"the receive from {'any rank' if rank is None else f'rank {rank}'}"
        return self._add(Transfer(what, request, patience, tensor, self.failures))

    def close(self) -> None:
        """Those that are unfinished fail."""
        with self._changed:
            self._closed = True
            self._changed.notify()
            unfinished = list(self._open)
        for each in unfinished:
            each.give_up(rml.Error(f"the process group was destroyed before {each.what} was done"))
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def _begin(self, call: Callable[..., rml.Request[Any]], *data: Any, **where: Any) -> Any:
        if self._closed:
            raise errors.Error("this process group has been destroyed")
        try:
            return call(*data, **where)
        except rml.Error as error:
            raise errors.for_torch(error) from error

    def _add(self, transfer: Transfer) -> Transfer:
        if not transfer.is_completed():
            with self._changed:
                self._open.append(transfer)
                if self._thread is None:
                    self._thread = threading.Thread(target=self._serve, name="rml", daemon=True)
                    self._thread.start()
                self._changed.notify()
        return transfer

    def _serve(self) -> None:
        while self._serve_some():
            pass

    def _serve_some(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._open or self._closed)
            if self._closed:
                return False
            known = list(self._open)
        time.sleep(_HEAD_START)
        left = [each for each in known if each.attended or not each.is_completed()]
        with self._changed:
            self._open[: len(known)] = left
        if unattended := [each.request for each in left if not each.attended]:
            with contextlib.suppress(rml.Error):
                rml.wait_any(unattended, _LOOK)
        elif left:
            time.sleep(_LOOK)
        return True


def _unsigned(tag: int) -> int:
    """torch's tags are C ints."""
    if not -(1 << 31) <= tag < 1 << 31:
        raise ValueError(f"a tag has 32 bits with the sign, and {tag} does not fit")
    return tag & 0xFFFFFFFF
