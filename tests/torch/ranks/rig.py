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
import torch.distributed._functional_collectives as functional  # noqa: E402

gc.freeze()
gc.enable()
torch.set_num_threads(1)

# torch 2.11 lacks these names, and warns even of a sparse tensor that is checked.
warnings.filterwarnings("ignore", "Sparse invariant checks")
for module, suffix in (torch.distributed, "into_tensor"), (functional, "tensor"):
    vars(module).setdefault("all_gather_single", getattr(module, f"all_gather_{suffix}"))
    vars(module).setdefault("reduce_scatter_single", module.reduce_scatter_tensor)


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
