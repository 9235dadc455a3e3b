"""64 MiB from a tensor to one on another node. Both processes use the first GPU."""

import os
from collections.abc import Callable
from typing import Any

import rml
from bench.contenders import Contender
from bench.goals import Case, ratio
from bench.groups.ranks import load_torch
from bench.loads import together
from bench.rig import Figures, Rig, Unavailable, figures, need_module, worker
from bench.timing import sustain
from rml.limits import MIB

SIZE = 64 * MIB
DATA, STORED, END = range(3)
GPU, HOST, BY_HAND = "GPU to GPU", "host to host", ".cpu(), send, .cuda()"
MAIL, CHANNEL = "mail GB/s", "channel GB/s"


def run(sockets: list[str], name: str, way: str, seconds: float) -> Figures:
    """Each transfer is timed until the receiver says that a kernel would see the data."""
    torch = load_torch()
    device = "cpu" if way == HOST else "cuda"

    def values() -> Any:
        return torch.arange(SIZE // 4, dtype=torch.int32, device=device)

    def send(client: rml.Client, peer: str, channel: rml.Channel) -> Figures:
        tensor = values()

        def rate(give: Callable[[int, Any], None], hear: Callable[[int], object]) -> float:
            def batch(count: int) -> None:
                for _ in range(count):
                    give(DATA, tensor.cpu() if way == BY_HAND else tensor)
                    hear(STORED)

            measured = sustain(batch, seconds) * SIZE / 1e9
            give(END, b"")
            return measured

        by_mail = rate(lambda tag, data: client.send(peer, tag, data), client.recv)
        return {MAIL: by_mail, CHANNEL: rate(channel.send, channel.recv)}

    def receive(client: rml.Client, peer: str, channel: rml.Channel) -> None:
        for take, answer in (
            (client.recv_into, lambda: client.send(peer, STORED, b"")),
            (channel.recv_into, lambda: channel.send(STORED, b"")),
        ):
            tensor = torch.zeros_like(values())
            into = tensor.cpu() if way == BY_HAND else tensor
            while take(into).tag == DATA:
                if way == BY_HAND:
                    tensor = into.cuda()
                    torch.cuda.synchronize()
                answer()
            if not torch.equal(tensor, values()):
                raise RuntimeError("other values arrived than were sent")

    def end(rank: int, role: Callable[..., Any]) -> Callable[[Callable[[], object]], Any]:
        def play(barrier: Callable[[], object]) -> Any:
            with rml.connect(socket=sockets[rank]) as client:
                peer = client.group(name, 2, rank=rank).members[1 - rank]
                with client.channel(peer) as channel:
                    result = role(client, peer, channel)
                    barrier()
            return result

        return play

    return together([end(0, send), end(1, receive)])[0]


def count_gpus() -> Figures:
    """In a process of its own: one that has asked cannot fork others that use a GPU."""
    return {"gpus": load_torch().cuda.device_count()}


def _contender(way: str) -> Contender:
    def measure(rig: Rig) -> Figures:
        need_module("torch")
        if way != HOST and not figures(worker("gpu:count_gpus"))["gpus"]:
            raise Unavailable("torch finds no GPU")
        meeting = {"sockets": list(rig.cluster().sockets), "name": os.urandom(4).hex()}
        return figures(worker("gpu:run", way=way, seconds=rig.seconds, **meeting))

    return measure


CASES = {
    "gpu": Case(
        "64 MiB from a tensor to one on another node",
        {way: _contender(way) for way in (GPU, HOST, BY_HAND)},
        [
            ratio(figure, GPU, other, ">=", bound)
            for figure in (MAIL, CHANNEL)
            for other, bound in ((HOST, 0.8), (BY_HAND, 1))
        ],
        rounds=3,
    )
}
