"""Waiting on a condition, in place of a sleep."""

import time


def until(condition, what="the condition", patience=100):
    """The condition's first true result. The patience only guards against a hang."""
    deadline, pause = time.monotonic() + patience, 0.002
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(pause)
        pause = min(2 * pause, 0.05)
    return result
