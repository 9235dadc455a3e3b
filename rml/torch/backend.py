"""The two ways to a process group: through torch's own calls, or from a group of rml's."""

import atexit
import contextlib
import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d as c10d

import rml
from rml.launch import embedded
from rml.torch import errors
from rml.torch.group import ProcessGroup
from rml.torch.store import StoreChannel


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """For `pg_options`. A subgroup without any has those of the default group."""

    direct: bool = False  # the traffic goes over channels


_started: dict[str, embedded.Daemons] = {}  # by job
_users: Counter[str] = Counter()  # process groups, by job
_made: dict[ProcessGroup, tuple[Options, str]] = {}  # by `create`, with their daemon's socket
_adopted: list[ProcessGroup] = []
_served: list[dist.Store] = []
_serials = itertools.count()


def create(given: Any, options: Options | None) -> ProcessGroup:
    """What `init_process_group` and `new_group` call, on each rank of the new group."""
    usual, world_socket = _made.get(dist.group.WORLD, (Options(), None))
    options = usual if options is None else options
    if not isinstance(options, Options):
        raise TypeError(f"pg_options must be an rml.torch.Options, not {type(options).__name__}")
    rank, size, seconds = given.group_rank, given.group_size, given.timeout.total_seconds()
    if not given.global_ranks_in_group:  # the default group
        _keep_serving(given.store if rank == 0 and size > 1 else None)
    names = given.global_ranks_in_group or list(range(size))
    try:
        with contextlib.ExitStack() as stack, contextlib.ExitStack() as meanwhile:
            waits = _mind_members(world_socket, names, meanwhile) if world_socket else iter(())
            channel = StoreChannel(given.store, rank, names, seconds, lambda: next(waits, None))
            job, socket = embedded.find_or_start(rank, size, channel.allgather, _started)
            _users[job] += 1
            stack.callback(_let_go, job)
            name = f"torch-{channel.word}"
            client = rml.connect(f"{name}-rank-{names[rank]}", socket, keep=False)
            stack.callback(client.abort)
            group = client.group(name, size, seconds, rank=rank, direct=options.direct)
            ending = stack.pop_all()
    except rml.Error as error:
        raise errors.for_torch(error) from error

    def end(well: bool) -> None:
        del _made[made]
        # Whoever has gone needs no mail.
        with ending, contextlib.suppress(rml.PeerLost, rml.NoSuchAddress, rml.DaemonUnavailable):
            if well:
                client.close()

    made = ProcessGroup(group, given.store, given.timeout, end)
    _made[made] = options, socket
    return made


def _keep_serving(store: dist.Store) -> None:
    """After `destroy_process_group`, a quick rank's next `init_process_group` may still reach
    rank 0's old TCPStore. If that then closed, the one would fail and the other wait for it."""
    while isinstance(store, dist.PrefixStore):
        store = store.underlying_store
    _served[:] = [store] if isinstance(store, dist.TCPStore) else []


def _mind_members(socket: str, ranks: list[int], stack: contextlib.ExitStack) -> Iterator[None]:
    """Each step raises if one of these ranks of the default group has gone."""
    addresses = {dist.group.WORLD.group.members[rank]: rank for rank in ranks}
    client = rml.connect(socket=socket)
    stack.callback(client.abort)
    for address in addresses:
        client.watch(address)
    while True:
        request = client.ievent()
        while not request.test():
            yield
        if (event := request.wait()).kind != "up":
            text = f"rank {addresses[event.target]} has gone, so the new group cannot form"
            raise rml.PeerLost(text, event.target)


def _let_go(job: str) -> None:
    _users[job] -= 1
    if not _users[job] and job in _started:
        _started.pop(job).hold.release()


def process_group(
    group: rml.Group, *, timeout: timedelta | float = dist.default_pg_timeout
) -> ProcessGroup:
    """A process group with the same ranks, for DDP's `process_group=` or any call's `group=`.

    It needs no `init_process_group`, and talks to nobody yet. After a `regroup`, make a new one.
    """
    if not isinstance(group, rml.Group):
        raise TypeError(f"process_group takes a group of a blocking client, not {group!r:.80}")
    if not isinstance(timeout, timedelta):
        timeout = timedelta(seconds=timeout)
    if timeout <= timedelta():
        raise ValueError(f"the timeout must be above zero, not {timeout.total_seconds():g} s")
    for earlier in list(_adopted):  # torch keeps a group until it is destroyed
        if earlier not in c10d._world.pg_map:
            if not earlier.busy():
                _adopted.remove(earlier)
        elif _succeeds(group, earlier.group):
            dist.destroy_process_group(earlier)
    made = ProcessGroup(group, dist.HashStore(), timeout)
    made.setGroupName(f"rml-{next(_serials)}")
    made.setGroupDesc(group.name)
    # torch turns `src`, `dst` and its own rank into the group's by this table. If its own differs
    # we know only that one row, and a missing row raises where a guessed one would mislead.
    own = dist.get_rank() if dist.is_initialized() else group.rank
    ranks = {rank: rank for rank in range(group.size)} if own == group.rank else {own: group.rank}
    _register(made, ranks)
    _adopted.append(made)
    return made


def _register(made: ProcessGroup, ranks: dict[int, int]) -> None:
    """As torch's `_register_pg_in_world`, which 2.11 lacks: where `destroy_process_group` looks."""
    world, name = c10d._world, made.getGroupName()
    world.pg_map[made] = "rml", made.get_group_store()
    world.pg_names[made], world.pg_group_ranks[made] = name, ranks
    world.pg_backend_config[made], world.pg_to_tag[made] = "cpu:rml", f"ptd:{name}"
    world.tags_to_pg[f"ptd:{name}"] = [made]
    c10d._register_process_group(name, made)


def _succeeds(group: rml.Group, earlier: rml.Group) -> bool:
    member, same_name = group.members[group.rank], group.name == earlier.name
    return same_name and member == earlier.members[earlier.rank] and group.epoch > earlier.epoch


@atexit.register
def _at_exit() -> None:
    """A thread that is still in torch's C++ when Python ends aborts the process."""
    with contextlib.ExitStack() as stack:
        for each in [*_made, *_adopted]:
            stack.callback(each.abort if each.busy() else each.shutdown)


def _after_fork() -> None:
    """A child has none of the threads, clients or holds."""
    for table in (_started, _users, _made, _adopted):
        table.clear()


os.register_at_fork(after_in_child=_after_fork)
