"""What the tests of channels share."""

import contextlib
import os
import socket
import textwrap

import psutil

from tests.support.client_rig import PATIENCE, program
from tests.support.faces import in_background

# The peer's node in a cluster of two or more, and whether a single copy is allowed.
WAYS = {"one copy": (0, True), "two copies": (0, False), "fabric": (1, True)}


def descriptors():
    """Of this process's TCP connections."""
    return {each.fd for each in psutil.Process().net_connections("tcp") if each.raddr}


def borrowed(fd):
    return socket.socket(fileno=os.dup(fd))


def join(one, other, **keywords):
    """Both ends of a new channel."""
    theirs = in_background(other.channel, one.address, timeout=PATIENCE, **keywords)
    return one.channel(other.address, timeout=PATIENCE, **keywords), theirs.result(PATIENCE)


@contextlib.contextmanager
def far_end(node, client, source, *arguments, single_copy=True, prefix=()):
    """A process that runs `source` with its `client` and its `channel` to ours; and our end."""
    name = f"far-{client.name}"
    header = (
        f"client = rml.connect({name!r}, keep=False)\n"
        f"channel = client.channel({client.address!r}, single_copy={single_copy})\n"
    )
    with program(node, header + textwrap.dedent(source), *arguments, prefix=prefix) as run:
        channel = client.channel(f"{node.name}/{name}", timeout=PATIENCE)
        try:
            yield run, channel
        finally:
            channel.abort()


@contextlib.contextmanager
def across(lan, nodes, source):
    """Two processes that run it, each on the host of its node."""
    header = "    client = rml.connect('x')\n    channel = client.channel(sys.argv[1])\n"
    with contextlib.ExitStack() as stack:
        yield [
            stack.enter_context(program(node, header + source, peer, prefix=lan[node.name].prefix))
            for node, peer in zip(nodes, ("b/x", "a/x"), strict=True)
        ]
