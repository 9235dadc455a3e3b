"""Ranks that are forked, so that torch is imported once for them all."""

import atexit
import gc
import os
import sys
import traceback
import warnings

from rml.launch.keeper import die_with

gc.disable()  # which halves the cost of these imports
import torch  # noqa: E402
import torch._dynamo  # noqa: E402  # DDP and the optimizers import it
from names import add_new_names  # noqa: E402

add_new_names()
gc.freeze()
gc.enable()
torch.set_num_threads(1)

warnings.filterwarnings("ignore", "Sparse invariant checks")  # 2.11 warns even of a checked one


def fork_ranks(size, function, *arguments):
    """Gives their exit statuses."""
    children, parent = [], os.getpid()
    for rank in range(size):
        if not (child := os.fork()):
            die_with(parent)
            status = 1
            try:
                function(rank, size, *arguments)
                status = 0
            except SystemExit:
                raise  # for a rank that wants Python's whole ending, which takes a second
            except BaseException:
                traceback.print_exc()
            atexit._run_exitfuncs()
            sys.stderr.flush()
            os._exit(status)
        children.append(child)
    return [os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) for child in children]
