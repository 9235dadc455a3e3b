"""The daemon of the commands that only look. Those that change things must be told theirs."""

import sys

import rml
from rml import limits
from rml.launch import listing
from rml_cli.output import complain


def connect(timeout: float = limits.CONNECT_TIMEOUT) -> rml.Client:
    job = listing.stand_in()
    if job and sys.stderr.isatty():
        complain(f"looking at the only job, pid {job.pid}, through {job.sockets[0]}")
    return rml.connect(socket=job.sockets[0] if job else None, timeout=timeout)
