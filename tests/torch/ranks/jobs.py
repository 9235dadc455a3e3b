"""Runs the functions named check_* of some modules here, as one job each: jobs.py WAY MODULE...

It prints a line of JSON for each check on each rank, and the exit statuses of each job.
"""

import importlib
import json
import os
import sys
import tempfile
import traceback
from datetime import timedelta

import rig
import torch
import torch.distributed as dist

import rml.torch


def report(**fields):
    os.write(1, json.dumps(fields).encode() + b"\n")


def be_rank(rank, size, module, way):
    store = f"file://{tempfile.gettempdir()}/{module.__name__}"
    options = {"pg_options": rml.torch.Options(direct=way == "direct")}
    if way == "cuda":
        options["device_id"] = torch.device("cuda", 0)
        torch.set_default_device(options["device_id"])
    dist.init_process_group("rml", store, timedelta(seconds=60), size, rank, **options)
    for name, check in list(vars(module).items()):
        if name.startswith("check_"):
            try:
                check(rank, size)
            except BaseException:
                report(check=name, failure=traceback.format_exc()[-3000:])
                raise
            report(check=name, failure=None)
    if getattr(module, "WHOLE_EXIT", False):
        sys.exit()


way, *names = sys.argv[1:]
for module in map(importlib.import_module, names):
    report(job=module.__name__, statuses=rig.fork_ranks(module.SIZE, be_rank, module, way))
os._exit(0)
