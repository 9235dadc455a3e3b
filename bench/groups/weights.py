"""A model's weights from one node to another: as a state_dict, or as one buffer of their bytes."""

from collections.abc import Callable
from functools import partial
from typing import Any

import rml
from bench.exchange import Figures
from bench.groups.ranks import load_torch
from bench.loads import together
from bench.timing import sustain

DATA, STORED, END = range(3)


def run(sockets: list[str], name: str, way: str, seconds: float) -> Figures:
    """Each transfer is timed until the receiver says that the weights are in place.

    `way` is "bytes", or how the state_dict's message is received: as a "view" or a "copy".
    """
    torch = load_torch()
    with torch.device("meta"):  # 96 tensors of 2 kB to 4 MB, 101 MB in all
        shapes = torch.nn.ModuleList(
            torch.nn.TransformerEncoderLayer(512, 8) for _ in range(8)
        ).state_dict()

    def weights() -> dict[str, Any]:
        torch.manual_seed(0)
        state = {key: torch.rand(tensor.shape) for key, tensor in shapes.items()}
        if way == "bytes":
            return {"all": torch.cat([tensor.flatten() for tensor in state.values()])}
        return state

    def send(barrier: Callable[[], object]) -> Figures:
        state = weights()
        with rml.connect(socket=sockets[0]) as client:
            peer = client.group(name, 2, rank=0).members[1]
            if way == "bytes":
                give = partial(client.send, peer, DATA, state["all"].numpy())
            else:
                give = partial(client.send_obj, peer, DATA, state)

            def batch(count: int) -> None:
                for _ in range(count):
                    give()
                    client.recv(STORED, peer)

            rate = sustain(batch, seconds)
            client.send(peer, END, b"")
            barrier()
        return {"ms": 1e3 / rate}

    def receive(barrier: Callable[[], object]) -> None:
        expected = weights()
        state = {key: torch.zeros_like(tensor) for key, tensor in expected.items()}
        with rml.connect(socket=sockets[1]) as client:
            peer = client.group(name, 2, rank=1).members[0]
            while _take(client, peer, way, state):
                client.send(peer, STORED, b"")
            barrier()
        if not all(torch.equal(state[key], tensor) for key, tensor in expected.items()):
            raise RuntimeError("other weights arrived than were sent")

    return together([send, receive])[0]


def _take(client: rml.Client, peer: str, way: str, state: dict[str, Any]) -> bool:
    """False at the end."""
    if way == "bytes":
        return client.recv_into(state["all"].numpy(), source=peer).tag == DATA
    message = client.recv(source=peer, copy=way == "copy")
    if message.tag == DATA:
        message.obj(into=state)
    return message.tag == DATA
