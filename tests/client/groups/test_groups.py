"""Groups and their collectives, on a tree of nodes that is three levels deep."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import rml
import rml.asyncio
import rml.testing
import rml.trio
from rml import limits
from rml.protocol.links.calls import Call
from tests.simulation.groups import Member
from tests.simulation.rig import Rig
from tests.support.client_rig import fill, mailbox_of
from tests.support.faces import in_background
from tests.support.groups_rig import attached, form, together
from tests.support.regions_rig import MIB, PATIENCE, noise
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("groups")


@pytest.fixture(scope="module")
def six():
    with rml.testing.cluster(6, providers=["tcp"], mailbox_limit="1MiB") as cluster:
        yield cluster


def all_raise(groups):
    def barrier(group):
        with pytest.raises(rml.PeerLost):
            group.barrier(PATIENCE)
        with pytest.raises(rml.PeerLost):
            group.allgather(b"", PATIENCE)

    together(barrier, groups)


def test_ranks_and_collectives(six, unique):
    with attached([*six, six[1], six[5], six[5]]) as clients:
        groups = form(clients, unique)
        members = [client.address for client in clients]
        assert [client.node for client in clients] == list("abbcdefff")

        def work(rank):
            group, node = groups[rank], clients[rank].node
            assert (group.rank, group.size, group.members) == (rank, 9, members)
            local = [member for member in members if member.startswith(f"{node}/")]
            assert group.local.members == local
            assert local[group.local.rank] == members[rank]
            for team in group, group.local:
                for root in range(team.size):
                    data = b"from %d" % root
                    assert team.broadcast(data if team.rank == root else None, root) == data
                assert team.allgather(b"x" * team.rank) == [b"x" * n for n in range(team.size)]
                team.barrier()
            assert clients[rank].probe() is None

        together(work, range(9))


def test_a_barrier_waits_for_the_last_and_can_be_tried_again(six, unique):
    with attached(six) as clients:
        groups = form(clients, unique)

        def give_up(group):
            with pytest.raises(rml.Timeout):
                group.barrier(0.1)
            with pytest.raises(ValueError, match="call it again"):
                group.allgather(b"")

        together(give_up, groups[:-1])
        together(lambda group: group.barrier(PATIENCE), groups)
        assert together(lambda group: group.allgather(b"x"), groups) == [[b"x"] * 6] * 6


def test_a_payload_crosses_the_fabric_once_a_node(six, unique):
    def crossed():
        peers = [peer for client in clients[::2] for peer in client.status()["peers"]]
        # Both ends count a piece that is read by RMA.
        return sum(peer["bytes_sent"] + peer["rma_bytes"] / 2 for peer in peers)

    with attached([*six, *six]) as clients:
        groups, data = form(clients, unique), noise(MIB)
        before = crossed()
        assert together(lambda group: group.broadcast(data, 11), groups) == [data] * 12
        assert 5 * MIB <= crossed() - before < 6 * MIB


def test_payloads_larger_than_the_lane(six, unique):
    with attached(six[:3]) as clients:
        groups, data = form(clients, unique), noise(MIB) * (limits.GROUP_LANE // MIB + 1)
        assert all(together(lambda group: group.broadcast(data, 1) == data, groups))
        # The two that rank 0 gathers do not fit in its lane together.
        shares = [b"", data[: 33 * MIB], data[1 : 33 * MIB]]
        assert all(together(lambda group: group.allgather(shares[group.rank]) == shares, groups))


def test_a_root_that_runs_ahead_blocks_no_other_group(six, unique):
    with attached([six[0], six[1], six[1]]) as clients:
        root, leader, follower = form(clients, unique)
        data, sent = bytes(MIB), 0
        with pytest.raises(rml.Timeout):
            while sent < 1000:
                root.broadcast(data, timeout=0.3)
                sent += 1
        assert sent * MIB < limits.GROUP_LANE / 2
        assert all(together(lambda g: g.local.broadcast(data, 1, PATIENCE), [leader, follower]))


def test_any_bytes_are_a_payload(six, unique):
    with attached(six[:2]) as clients:
        groups = form(clients, unique)
        for data in b"", bytes(18), noise(32 * 1024), noise(32 * 1024 + 1):
            assert together(lambda group, data=data: group.broadcast(data), groups) == [data] * 2


def test_collectives_mix_with_no_mail_and_need_no_room_in_the_mailbox(six, unique):
    with attached(six[:2]) as clients:
        groups = form(clients, unique)
        wildcard = clients[0].irecv()
        with pytest.raises(rml.Timeout):
            for tag in range(1000):
                clients[0].send(clients[1].address, tag, bytes(60_000), timeout=0.2)
        data = noise(2 * MIB)
        assert together(lambda group: group.allgather(data, PATIENCE), groups) == [[data] * 2] * 2
        assert not wildcard.test()
        assert [clients[1].recv(timeout=PATIENCE).tag for _ in range(tag)] == list(range(tag))


def test_a_name_is_used_again_and_a_time_out_gives_up_the_place(six, unique):
    with attached(six[:3]) as clients:
        with pytest.raises(rml.Timeout, match="2 members"):
            clients[0].group(unique, 2, timeout=0.05)
        clients[0].ping("b")
        first, second = form(clients[1:], unique), form(clients[1:], unique)
        assert clients[0].address not in first[0].members
        first[0].broadcast(b"first")
        second[0].broadcast(b"second")
        assert (second[1].broadcast(), first[1].broadcast()) == (b"second", b"first")


def test_sizes_that_disagree_are_refused(six, unique):
    def join(size):
        try:
            clients[size - 2].group(unique, size, PATIENCE)
        except ValueError as error:
            clients[3 - size].abort()
            return str(error)
        except rml.Closed:
            return ""

    with attached(six[:2]) as clients:
        assert "is being formed with" in "".join(together(join, [2, 3]))


@pytest.mark.parametrize("victim", [0, 1, 6])
def test_when_a_member_dies_the_others_raise(six, unique, victim):
    with attached([*six, six[5]]) as clients:
        groups = form(clients, unique)
        groups.pop(victim)
        for group in groups[::2]:
            with pytest.raises(rml.Timeout):
                group.barrier(0)
        clients[victim].abort()
        all_raise(groups)
        groups[2].local.barrier(PATIENCE)


def test_members_may_go_straight_after_their_last_collective(six, unique):
    with attached(six) as clients:
        groups, data = form(clients, unique), noise(200_000)
        for client, group in zip(clients, groups, strict=True):
            assert group.broadcast(data, timeout=PATIENCE) == data
            client.abort()


def test_a_broken_group_leaves_nothing_in_the_lane(six, unique):
    def held():
        boxes = stayer.status()["mailboxes"]
        return next(box["messages"] for box in boxes if box["name"] == stayer.name)

    with attached(six[:2]) as clients:
        stayer = clients[1]
        doomed, lasting = form(clients, unique), form(clients, unique)
        doomed[0].broadcast(b"never received")
        doomed[1].leave()
        with pytest.raises(rml.Timeout):
            lasting[1].barrier(0)
        together(lambda group: group.barrier(PATIENCE), lasting)
        with pytest.raises(rml.Timeout):
            lasting[1].barrier(0)
        assert held() == 0


def test_world_needs_a_job(six, monkeypatch):
    monkeypatch.delenv("RML_WORLD", raising=False)
    with six[0].connect() as client, pytest.raises(rml.Error, match="rml-cli run"):
        client.world()


@pytest.mark.parametrize("face", [rml.trio, rml.asyncio], ids=["trio", "asyncio"])
def test_async_clients(six, unique, face):
    async def member(node):
        async with face.connect(socket=node.socket) as client:
            group = await client.group(unique, 6)
            await group.barrier()
            assert await group.broadcast(node.name.encode() * MIB, 5) == b"f" * MIB
            assert b"".join(await group.allgather(node.name.encode())) == b"abcdef"
            if group.rank != 3:
                with pytest.raises(rml.PeerLost):
                    await group.barrier()

    async def on_trio():
        async with trio.open_nursery() as nursery:
            for node in six:
                nursery.start_soon(member, node)

    async def on_asyncio():
        await asyncio.gather(*map(member, six))

    trio.run(on_trio) if face is rml.trio else asyncio.run(on_asyncio())


def next_kind(client):
    return next(client.events(PATIENCE)).kind


@pytest.mark.slow
def test_nodes_that_leave_or_die(unique):
    with rml.testing.cluster(4, providers=["tcp"], peer_timeout=3) as cluster:
        root = cluster[cluster[0].status()["root"]]
        leaver, *others = [node for node in cluster if node is not root]

        # A daemon that stops after its member's last collective harms nobody.
        with attached([leaver, *others]) as clients:
            groups = form(clients, unique)
            first = groups.pop([client.node for client in clients].index(leaver.name))
            first.broadcast(b"last words", first.rank)
            assert leaver.stop() == 0
            said = together(lambda group: group.broadcast(None, first.rank, PATIENCE), groups)
            assert said == [b"last words"] * 2
            all_raise(groups)

        # The root dies with one group formed and another forming.
        with attached([root, *others]) as clients, ThreadPoolExecutor(1) as pool:
            groups = form(clients, unique)
            survivors = [client for client in clients if client.node != root.name]
            early = pool.submit(survivors[0].group, "forming", 2, PATIENCE)
            survivors[0].ping(root.name)
            root.kill()
            all_raise([g for g, client in zip(groups, clients, strict=True) if client in survivors])
            later = survivors[1].group("forming", 2, PATIENCE)
            together(lambda group: group.barrier(PATIENCE), [early.result(), later])


@pytest.mark.slow
def test_an_inner_node_dies_as_the_roster_passes_through_it(unique):
    with (
        rml.testing.cluster(7, providers=["tcp"]) as cluster,
        ThreadPoolExecutor(7) as pool,
        attached(cluster) as clients,
    ):
        inner = clients.pop(1)  # ranks follow the names, so f and g hang from b
        pool.submit(inner.group, unique, 7)
        with pytest.raises(ValueError, match="7 members"):
            while True:  # until the root has b's ticket; a group of one forms at once
                clients[0].group(unique, 1).leave()
        cluster["b"].pause()
        joining = [pool.submit(client.group, unique, 7, PATIENCE) for client in clients]
        joining[0].result()
        cluster["b"].kill()
        all_raise([each.result() for each in joining])


def test_a_parent_whose_roster_comes_late_learns_that_the_group_is_broken():
    rig, party, delayed = Rig("abc"), [], []
    party += [Member(rig.hosts[node], f"{node}/x", party=party) for node in "bc"]
    parent, child = party
    requests = parent.host.node.dispatcher.handlers
    formed, requests[Call.FORMED] = requests[Call.FORMED], lambda *roster: delayed.append(roster)
    for member in party:
        member.host.run(member.join, "late")
    rig.until(lambda: delayed)
    rig.blocked = {("b", node, "plain") for node in "ac"}
    rig.until(lambda: child.broken)  # the root has given b up, and gone round it
    rig.blocked.clear()
    parent.host.run(formed, *delayed[0])
    rig.until(lambda: parent.broken)
    assert parent.broken == child.broken == "node b is lost"


@pytest.mark.slow
def test_a_node_that_was_given_up_or_restarted(unique):
    with (
        rml.testing.cluster(2, providers=["tcp"], peer_timeout=2) as (a, b),
        attached([a, b]) as clients,
    ):
        groups = form(clients, unique)
        watcher, watched = clients
        watcher.watch(watched.address)
        assert next_kind(watcher) == "up"
        b.pause()
        all_raise(groups[:1])
        assert next_kind(watcher) == "lost"
        b.resume()
        all_raise(groups[1:])  # although it has seen nobody die
        assert next_kind(watcher) == "up"

        groups = form(clients, unique)
        b.restart()
        all_raise(groups[:1])
        assert next_kind(watcher) == "lost"


def test_watch_returns_although_its_first_event_waits_behind_mail_without_room(six):
    with attached(six[:2]) as (watcher, sender):
        sent = fill(sender, watcher.address)
        sender.abort()
        until(lambda: mailbox_of(six[1], sender.name) is None)
        watcher.watch(sender.address, PATIENCE)
        for tag in range(sent):
            assert watcher.recv(source=sender.address, timeout=PATIENCE).tag == tag
        assert next_kind(watcher) == "absent"


def test_a_source_that_is_back_is_not_lost_while_the_news_waits_behind_mail(nodes, unique):
    with attached([nodes[0], nodes[0]]) as (watcher, flooder):
        with nodes[1].connect(unique) as worker:
            watcher.watch(worker.address)
        assert [next_kind(watcher), next_kind(watcher)] == ["up", "left"]
        for _ in range(4 * limits.MAIL_RING // 64):
            flooder.send(watcher.address, 0, bytes(48))
        flooder.flush()
        with nodes[1].connect(unique) as worker:
            worker.send(watcher.address, 1, b"back")
            worker.flush()
            assert watcher.recv(source=worker.address, timeout=PATIENCE).data == b"back"


def test_a_group_that_is_called_off_refuses_all_until_the_caller_goes(six, unique):
    with attached(six[:3]) as (early, late, starter):
        waiting = in_background(early.group, unique, 2, PATIENCE)
        starter.call_off(unique, "its second member crashed")
        assert isinstance(waiting.exception(PATIENCE), rml.PeerLost)
        with pytest.raises(rml.PeerLost, match="second member crashed"):
            late.group(unique, 2, PATIENCE)
        starter.close()
        with six[2].connect() as newcomer:  # on the same link, so behind the news
            assert newcomer.group(unique, 1, PATIENCE).members == [newcomer.address]


def test_an_event_waits_behind_mail_that_has_no_room_yet(six):
    with attached(six[:2]) as (watcher, sender):
        watcher.watch(sender.address)
        assert next_kind(watcher) == "up"
        with pytest.raises(rml.Timeout):
            for sent in range(1000):
                sender.send(watcher.address, sent, bytes(60_000), timeout=0.2)
        sender.abort()
        event = watcher.ievent()
        with pytest.raises(rml.Timeout):
            event.wait(0.2)
        for tag in range(sent):
            assert watcher.recv(source=sender.address, timeout=PATIENCE).tag == tag
        assert event.wait(PATIENCE).kind == "lost"


@pytest.mark.slow
def test_a_root_that_the_fabric_cannot_reach_fails_the_group():
    with rml.testing.cluster(1, providers=["tcp"], peer_timeout=2) as cluster:
        apart = cluster.add(providers=["tcp;ofi_rxm"])
        with apart.connect() as client, pytest.raises(rml.PeerLost, match="the cluster's root"):
            client.group("alone", 1, PATIENCE)


def pair_up(one, other, name):
    joining = in_background(other.group, name, 2, PATIENCE)
    return one.group(name, 2, PATIENCE), joining.result(PATIENCE)


def test_the_end_of_a_member_s_former_life_costs_its_new_group_nothing(six, unique):
    with attached([six[1]]) as (sender,):
        with six[2].connect(unique) as member:
            first, second = pair_up(sender, member, unique)
            first.broadcast(b"old", first.rank)
            assert second.broadcast(None, first.rank, PATIENCE) == b"old"
        former = set(sender._engine.sender.routes)
        with six[2].connect(unique) as member:
            first, second = pair_up(sender, member, unique)
            first.broadcast(b"new", first.rank)
            assert second.broadcast(None, first.rank, PATIENCE) == b"new"
            # The former route's refusal may come at any time, so the new group must not use it.
            assert set(sender._engine.sender.routes) - former


@pytest.mark.slow
def test_a_collective_s_mail_that_is_refused_after_its_send_breaks_the_group():
    without_memory = """if True:
        import runpy, sys
        from rml.protocol.flows.gaps import Gap  # which is then asked before any mail is stored
        Gap.untold = property(lambda self: True, lambda self, value: None)
        Gap.size = lambda self: bytearray(2**60)
        del sys.argv[: sys.argv.index("rmld")]
        runpy.run_module("rmld")
    """
    with rml.testing.cluster(1) as cluster:
        cluster.add(prefix=[sys.executable, "-P", "-c", without_memory])
        with attached(cluster) as clients:
            root, other = form(clients, "refused")
            with pytest.raises(rml.PeerLost, match="node b is out of memory"):
                root.broadcast(b"accepted, and then lost", timeout=PATIENCE)  # or just now refused
                root.barrier(PATIENCE)
            with pytest.raises(rml.PeerLost, match="node b is out of memory"):
                other.broadcast(timeout=PATIENCE)


def test_groups_that_run_ahead_together_do_not_keep_out_the_one_that_is_awaited(six, unique):
    data = noise(3 * MIB)
    with attached([six[0]] * 3) as (reader, early, late):
        pairs = [pair_up(reader, early, unique) for _ in range(limits.GROUP_LANE // len(data))]
        for _, theirs in pairs:
            theirs.broadcast(data, theirs.rank, PATIENCE)
        pairs.insert(0, pair_up(reader, late, unique))
        sending = in_background(pairs[0][1].broadcast, data, pairs[0][1].rank, PATIENCE)
        assert all(ours.broadcast(None, theirs.rank, PATIENCE) == data for ours, theirs in pairs)
        sending.result(PATIENCE)


@pytest.mark.slow
def test_a_collective_flows_although_idle_members_hold_all_of_the_daemon_s_room(unique):
    data = bytes(3 * MIB)
    with rml.testing.cluster(1) as (node,), attached([node] * 7) as (root, reader, *idle):
        for index in range(limits.SIDE_POOL // len(data)):
            ours, _ = pair_up(root, idle[index % len(idle)], unique)
            request = ours.ibroadcast(data, ours.rank)
            if index < limits.SIDE_POOL // len(data) - 1:  # the last takes what room is left
                request.wait(PATIENCE)
        ours, theirs = pair_up(root, reader, unique)
        sending = in_background(ours.broadcast, data * 4, ours.rank, PATIENCE)
        assert len(theirs.broadcast(None, ours.rank, PATIENCE)) == 4 * len(data)
        sending.result(PATIENCE)


def test_groups_that_were_left_keep_no_routes(six, unique):
    with attached(six[:2]) as clients:
        for _ in range(3):
            groups = form(clients, unique)
            together(lambda group: group.allgather(bytes(MIB), PATIENCE), groups)
            for group in groups:
                group.leave()
        for client in clients:
            until(lambda client=client: client.nodes() and not client._engine.sender.routes)


def test_leaving_is_harmless_once_the_client_has_ended(six, unique):
    with attached(six[:2]) as clients:
        group, _ = form(clients, unique)
        with pytest.raises(rml.Timeout):
            group.barrier(0)
    group.leave()
    with pytest.raises(rml.Closed, match="is closed"):
        clients[0].nodes()
