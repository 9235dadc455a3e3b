"""Loads that hold many of one thing, to be run at a usual count and at ten times that.

Each makes its things, yields while it has them all, and then uses them up. That is timed, and so
is unrelated work at the yield.
"""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import rml
from bench import bystander
from bench.exchange import Figures

PATIENCE = 100
GROUP_SIZE = 2
SEND_SIZE = 8 << 10


class Scene(NamedTuple):
    count: int
    server: rml.Client
    partner: rml.Client  # on the other node
    partner_socket: str
    unique: str  # for names that no earlier round has used


def _fork(function: Callable[[], None]) -> multiprocessing.Process:
    process = multiprocessing.get_context("fork").Process(target=function, daemon=True)
    process.start()
    return process


def clients(scene: Scene) -> Iterator[None]:
    """Each sends one message, and gets one."""
    visitors = [rml.connect(socket=scene.partner_socket) for _ in range(scene.count)]
    for visitor in visitors:
        visitor.send(scene.server.address, 0, b"")
    askers = [scene.server.recv(0).source for _ in visitors]
    yield
    for asker in askers:
        scene.server.send(asker, 0, b"")
    for visitor in visitors:
        visitor.recv()
        visitor.close()


def deaths(scene: Scene) -> Iterator[None]:
    """A process is killed with all its clients, and a receive waits for each."""
    names = [f"{scene.unique}-{number}" for number in range(scene.count)]

    def live() -> None:
        doomed = [rml.connect(name, socket=scene.partner_socket) for name in names]
        for client in doomed:
            client.send(scene.server.address, 0, b"")
        time.sleep(PATIENCE)

    process = _fork(live)
    receives = [scene.server.irecv(0, scene.server.recv(0).source) for _ in names]
    process.kill()
    for receive in receives:
        with contextlib.suppress(rml.PeerLost):
            receive.wait(PATIENCE)
    process.join()
    yield


def receives(scene: Scene) -> Iterator[None]:
    """Each for a tag of its own, and the last is served first."""
    requests = [scene.server.irecv(tag) for tag in range(scene.count)]
    yield
    for tag in reversed(range(scene.count)):
        scene.partner.send(scene.server.address, tag, b"")
    for request in requests:
        request.wait(PATIENCE)


def sends(scene: Scene) -> Iterator[None]:
    """They wait for room in a mailbox that has no client yet."""
    name, payload = scene.unique, bytes(SEND_SIZE)

    def receive() -> None:
        with rml.connect(name, socket=scene.partner_socket, keep=False) as client:
            for _ in range(scene.count):
                client.recv(timeout=PATIENCE)

    to = f"{scene.partner.node}/{name}"
    requests = [scene.server.isend(to, 0, payload) for _ in range(scene.count)]
    if requests[scene.count // 2].test():
        raise RuntimeError("the sends are not waiting")
    yield
    process = _fork(receive)
    for request in requests:
        request.wait(PATIENCE)
    process.join()


def mail(scene: Scene) -> Iterator[None]:
    """Of two tags in turn, and one tag is received first."""
    for number in range(scene.count):
        scene.partner.send(scene.server.address, number % 2, b"")
    scene.partner.flush()
    yield
    for tag in 1, 0:
        for _ in range(scene.count // 2):
            scene.server.recv(tag)


def watches(scene: Scene) -> Iterator[None]:
    """Of names on the other node. They end together, with their client."""
    with rml.connect(socket=scene.partner_socket) as watcher:
        for number in range(scene.count):
            watcher.watch(f"{scene.server.node}/{scene.unique}-{number}")
        yield
    scene.partner.ping(scene.server.node)


def groups(scene: Scene) -> Iterator[None]:
    """Of two members, which meet at a barrier. They end together, with their client."""

    def join(client: rml.Client) -> list[rml.Group]:
        made = [client.group(f"{scene.unique}-{n}", GROUP_SIZE) for n in range(scene.count)]
        for group in made:
            group.barrier()
        return made

    def partner() -> None:
        with rml.connect(socket=scene.partner_socket) as client:
            _kept = join(client)
            client.recv()

    process = _fork(partner)
    made = join(scene.server)
    yield
    scene.server.send(next(m for m in made[0].members if m != scene.server.address), 0, b"")
    process.join()
    for group in made:
        group.leave()
    scene.server.ping(scene.partner.node)


def regions(scene: Scene) -> Iterator[None]:
    """The server holds a lease on each. They end together, with their client."""
    with rml.connect(socket=scene.partner_socket) as owner:
        exposed = [owner.expose(8) for _ in range(scene.count)]
        for region in exposed:
            scene.server.put(region.key, b"x")
        yield
    scene.partner.ping(scene.server.node)


LOADS: dict[str, Callable[[Scene], Iterator[None]]] = {
    load.__name__: load
    for load in (clients, deaths, receives, sends, mail, watches, groups, regions)
}


def measure(sockets: list[str], load: str, count: int) -> Figures:
    figures: Figures = {}
    with (
        bystander.longest_pause(sockets, figures),
        rml.connect(socket=sockets[0]) as server,
        rml.connect(socket=sockets[1]) as partner,
    ):
        steps = LOADS[load](Scene(count, server, partner, sockets[1], f"n{os.getpid()}"))
        start = time.perf_counter()
        next(steps)
        making = time.perf_counter() - start
        figures |= bystander.unrelated_work(server, partner, sockets)
        start = time.perf_counter()
        next(steps, None)
        figures["all of them ms"] = (making + time.perf_counter() - start) * 1e3
    return figures
