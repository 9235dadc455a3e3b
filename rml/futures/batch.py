"""The tasks that one worker has of one executor, from their calls to their answers."""

from collections import deque
from typing import Any

import rml
from rml.futures import protocol
from rml.futures.backlog import Ending, Task
from rml.futures.roster import Seat


class Batch:
    def __init__(self, client: rml.Client, seat: Seat, tasks: list[Task]) -> None:
        seat.batches += 1
        self.seat, self.number, self.size = seat, seat.batches, len(tasks)
        self.alone = len(tasks) == 1
        self.tasks = dict(enumerate(tasks, 1))  # by place, until answered or taken back
        self.calls = deque(
            client.icall(
                seat.address, (protocol.RUN, self.number, place, self.alone, *task._pickled)
            )
            for place, task in self.tasks.items()
        )
        self.ran = 0
        self.seconds = 0.0  # that those took
        self.recalled = False
        self.recalling = False

    def collect(self, retries: int) -> tuple[list[tuple[Task, Ending]], list[Task]]:
        """Of those that have been answered, the ones that have ended and the ones to run yet."""
        ended: list[tuple[Task, Ending]] = []
        again = []
        calls = self.calls
        while calls and calls[0].test():
            task = self.tasks.pop(self.size - len(calls) + 1, None)
            ending = self._ending(calls.popleft())
            if task is None:
                continue
            if isinstance(ending, rml.PeerLost):
                task._deaths += 1
                ending = ending if task._deaths > retries else None
            if ending is None:
                again.append(task)
            else:
                ended.append((task, ending))
        return ended, again

    def _ending(self, call: rml.Request[Any]) -> Ending:
        """None if the task has not started."""
        try:
            answer = call.wait(0)
        except rml.RemoteError:  # it had taken us for lost, and wants a new greeting
            self.seat.lost = True
            return None
        except rml.DeliveryError as error:
            self.seat.lost = True
            if not error.started:
                return None
            text = f"the worker {self.seat.address} was lost while it had this task"
            lost = rml.PeerLost(text, self.seat.address)
            lost.__cause__ = error.with_traceback(None)
            return lost
        if answer is None:
            return None
        self.ran += 1
        self.seconds += answer[0]
        outcome: Ending = answer[1]
        return outcome

    def take_back(self, claimed: int) -> list[Task]:
        """Their calls stay, and are answered when the worker comes to them."""
        return [self.tasks.pop(place) for place in list(self.tasks) if place > claimed]
