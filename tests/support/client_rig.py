"""What the tests of clients share: payloads, conditions and client processes."""

import contextlib
import random
import subprocess
import sys
import textwrap

import rml
from rml.limits import KIB, MIB

PATIENCE = 60  # only a guard against hanging
SMALL_MAILBOX = 1 * MIB
STREAM = 12 * MIB  # more than that mailbox and all the windows on the way hold together

_NOISE = random.Random(0).randbytes(MIB + 7)  # no seam falls on its period


def payload(size, seed=0):
    start = seed % len(_NOISE)
    if start + size <= len(_NOISE):
        return _NOISE[start : start + size]
    return (_NOISE * ((start + size) // len(_NOISE) + 1))[start : start + size]


def mailbox_of(node, name):
    return next((box for box in node.status()["mailboxes"] if box["name"] == name), None)


def fill(sender, to, size=100 * KIB, most=1000):
    """Sends until the mailbox is full and the sender has to wait. Returns how many it sent."""
    node, name = to.split("/")
    count, data = 0, bytes(size)
    while count < most:
        try:
            sender.send(to, count, data, timeout=0.05)
            count += 1
        except rml.Timeout:
            boxes = sender.status(node)["mailboxes"]
            if any(box["name"] == name and box["waiting_senders"] for box in boxes):
                return count
    raise AssertionError("the sender never had to wait")


def drain(client):
    """All that waits in the client's mailbox."""
    messages = []
    while client.probe(timeout=0):
        messages.append(client.recv())
    return messages


@contextlib.contextmanager
def program(node, source, *arguments, stderr=None, prefix=()):
    """A Python process that finds the node's daemon by itself. It is killed at the end."""
    header = f"import os, sys, time, rml\nos.environ['RML_SOCKET'] = {node.socket!r}\n"
    command = [
        *prefix,
        sys.executable,
        "-u",
        "-c",
        header + textwrap.dedent(source),
        *map(str, arguments),
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
    with subprocess.Popen(command, text=True, **pipes) as run:
        try:
            yield run
        finally:
            run.kill()


def output_of(node, source, *arguments):
    with program(node, source, *arguments) as run:
        output = run.communicate(timeout=PATIENCE)[0]
        assert run.returncode == 0
        return output.split()
