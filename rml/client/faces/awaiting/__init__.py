"""The client's calls, for trio and asyncio alike. Tasks of one event loop may share a client.

Each call is written here only: scripts/unasync.py makes `blocking` from this package. The square
brackets are calls that a signal cannot rob of their result: see `waiter.Uninterrupted`.
"""

from rml.client.faces.awaiting.calls import Call
from rml.client.faces.awaiting.channel import Channel
from rml.client.faces.awaiting.client import Client, Conduit, Region
from rml.client.faces.awaiting.group import Group
from rml.client.faces.awaiting.requests import Request, wait_all, wait_any
from rml.client.faces.awaiting.topics import Subscription

__all__ = [
    "Call",
    "Channel",
    "Client",
    "Conduit",
    "Group",
    "Region",
    "Request",
    "Subscription",
    "wait_all",
    "wait_any",
]
