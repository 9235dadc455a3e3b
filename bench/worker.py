"""Calls one function in a process of its own, and prints its result as JSON."""

import importlib
import json
import resource
import signal
import sys

LIFETIME = 300  # seconds: no load outlives a benchmark that was killed

if __name__ == "__main__":
    signal.alarm(LIFETIME)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    module, name = sys.argv[1].split(":")
    result = getattr(importlib.import_module(f"bench.{module}"), name)(**json.loads(sys.argv[2]))
    if result is not None:
        print(json.dumps(result), flush=True)
