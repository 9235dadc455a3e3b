"""A subclass means its value, and a buffer that would arrive as something else is refused."""

import ctypes
import enum

import numpy
import pytest

from tests.support.client_rig import PATIENCE


class Loud(str):
    __slots__ = ()

    def __str__(self):
        return "wrong"

    def __format__(self, _):
        return "wrong"


class Tag(int, enum.Enum):
    WORK = 7


def member(value):
    return enum.Enum("Address", {"SINK": value}, type=str).SINK


@pytest.mark.parametrize("kind", [member, Loud])
def test_a_subclass_means_its_value(nodes, attach, unique, kind):
    sender, receiver = attach(nodes[0], kind(unique)), attach(nodes[1], kind(unique))
    assert receiver.address == f"b/{unique}"
    to, source = kind(receiver.address), kind(sender.address)
    for _ in range(3):  # the first takes another path than the rest
        sender.send(to, Tag.WORK, b"x")
        sender.flush(to, PATIENCE)
        assert receiver.probe(Tag.WORK, source) == (f"a/{unique}", 7, 1)
        assert type(receiver.recv(Tag.WORK, source, PATIENCE).tag) is int
    sender.watch(kind("b"))
    assert next(sender.events(PATIENCE)) == ("b", "up")
    assert sender.ping(kind("b")) > 0 and sender.status(kind("b"))["node"] == "b"
    names = [box["name"] for node in nodes for box in node.status()["mailboxes"]]
    assert not {"wrong", "Address.SINK"} & set(names)


def test_a_subclass_names_a_group_and_an_access(nodes, unique):
    with nodes[0].connect() as client:
        assert client.group(member(unique), 1, PATIENCE).name.split() == [unique]
        with client.expose(8, member("r")) as region:
            assert client.get(region.key) == bytes(8)


LOSSY = {
    "mask": numpy.ma.masked_array([1, 2], mask=[0, 1]),
    "pointers": numpy.array([object()]),
    "buffer holds pointers": (ctypes.c_char_p * 2)(b"a", b"b"),
    "encode it": numpy.str_("text"),
}


@pytest.mark.parametrize("cause", LOSSY)
def test_a_buffer_that_is_more_than_its_bytes_is_refused_everywhere(nodes, cause):
    data = LOSSY[cause]
    with nodes[0].connect() as client, client.expose(64) as region:
        for _ in range(2):  # so that the route is open, and plain arrays are known
            client.send(client.address, 0, numpy.arange(2))
            client.recv(timeout=PATIENCE)
        group = client.group(client.name, 1, PATIENCE)
        for call in (
            lambda: client.send(client.address, 0, data),
            lambda: client.isend(client.address, 0, [b"head", data]),
            lambda: client.recv_into(data, timeout=0),
            lambda: client.put(region.key, data),
            lambda: group.broadcast(data),
            lambda: group.allgather(data),
        ):
            with pytest.raises(TypeError, match=cause):
                call()
        assert client.probe() is None
