"""What an executor and a worker say to each other. The executor calls, and the worker answers.

[GREET, DIALECT, initializer]                 {"key": of the board}, or {"failure": a traceback}
[RUN, batch, place, alone, function, rest]    [seconds, outcome], or None if it was recalled
[KNOCK]                                       None, once the worker has had nothing to do

Each task is a call, so rml knows which ones a dead worker had taken. The tasks of a batch are sent
together, and have places from 1. Of one that came alone the worker says that it starts, by an empty
message whose tag is the batch's number.

The board is a region of the worker's, so an executor can take tasks back while the worker computes
or is stopped. The worker writes a task's place to CLAIMED, and then starts it unless RECALLED is
set. The executor sets RECALLED, and then reads CLAIMED: no task beyond that place will start.
Each is one byte, which cannot be torn. Odd and even batches have a pair each, so that the worker
can clear one pair while the other is in use.
"""

import sys

# Functions travel as bytecode, which only the same version of Python can run.
DIALECT = f"protocol 1 on {sys.implementation.cache_tag}"

GREET, RUN, KNOCK = "greet", "run", "knock"

BOARD_SIZE = 4
CLAIMED, RECALLED = (0, 1), (2, 3)  # offsets, by the parity of the batch's number
