"""How a thread waits for any of some requests, which may be those of several clients."""

from collections.abc import Iterable
from typing import Any

from rml.client.core.hints import Seconds
from rml.client.core.operation import Operation
from rml.client.faces import sleeping
from rml.client.faces.thread_wait import Waiter
from rml.client.faces.waiter import Choice, Shown, Uninterrupted, hide, show
from rml.limits import LONG_WAIT


def _wait_for_any(kind: Any, requests: Iterable[Any], timeout: Seconds) -> Any:
    choice = Choice(kind, requests, timeout)
    if len(choice.waiters) == 1:
        choice.waiters[0].wait_alone(choice)
        return choice.first_done()
    began = sleeping.now()
    if (
        not _wait_on_all(choice, began + min(choice.seconds, LONG_WAIT))
        and choice.seconds > LONG_WAIT
    ):
        shown: Shown = []
        try:
            show(choice.waiters, choice.operations, shown)
            _wait_on_all(choice, began + choice.seconds)
        finally:
            hide(shown)
    return choice.first_done()


def _wait_on_all(choice: Choice, deadline: float) -> bool:
    left = 1.0
    while not any(operation.finished for operation in choice.operations):
        if left <= 0:
            return False
        left = deadline - sleeping.now()
        _sleep_on_all(choice, left)
    return True


def _sleep_on_all(choice: Choice, seconds: float) -> None:
    seen = {waiter: waiter.within(waiter.catch_up) for waiter in choice.waiters}
    choice.waiters[0].engine.guard.look_for_signals()
    lying: dict[Waiter, list[Operation]] = {}
    try:
        for waiter in choice.waiters:
            safe = waiter.within(waiter.wait_beside_others, choice.operations, seen[waiter], lying)
            seconds = min(seconds, safe)
        if not any(operation.finished for operation in choice.operations):
            descriptors = [fd for waiter in lying for fd in waiter.descriptors()]
            sleeping.sleep_on(descriptors, max(seconds, 0))
    finally:
        for waiter, waited_for in lying.items():
            waiter.within(waiter.get_up, waited_for, True)


wait_for_any = Uninterrupted(_wait_for_any)
