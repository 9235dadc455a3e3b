"""The membership protocol under seeded faults. $RML_SEEDS says how many seeds."""

import pytest

from tests.simulation import membership, membership_scale
from tests.support.marks import slow_after


@pytest.mark.parametrize("seed", slow_after(6, membership.seeds(), in_ci=None))
def test_faults(seed):
    membership.simulate(seed)


def test_idle_cost_does_not_grow_and_a_tenth_may_die():
    idle = {}
    for size in (8, 64):
        cluster = membership_scale.Cluster(size)
        cluster.form()
        cluster.settle()
        idle[size] = cluster.idle().messages
        killed = cluster.kill_a_tenth()
        assert killed.seconds < cluster.network.peer_timeout
        assert killed.false_losses == 0
    assert max(idle[64]) <= 1.5 * max(idle[8])
    assert sum(idle[64]) / 64 <= 1.5 * sum(idle[8]) / 8


@pytest.mark.slow
def test_a_node_cut_off_from_a_large_cluster_loses_everyone_in_time():
    cluster = membership_scale.Cluster(100)
    cluster.form()
    cluster.settle()
    *rest, alone = sorted(cluster.daemons, key=lambda daemon: daemon.table.me.seniority)
    cluster.network.partition([alone], rest)
    cluster.network.run_for(cluster.network.peer_timeout)
    assert alone.table.alive() == [alone.table.me]
    assert all(len(daemon.table.alive()) == 99 for daemon in rest)


def test_a_doubt_has_a_distant_node_checked():
    cluster = membership_scale.Cluster(30)
    cluster.form()
    cluster.settle()
    *_, asker, _, _, _, _, distant = sorted(cluster.daemons, key=lambda d: d.table.me.seniority)
    changes = []
    asker.on_change = changes.append
    cluster.idle()
    asker.table.doubt(distant.name, asker.now - 5, asker.now)
    cluster.network.run_for(1)
    assert asker.table.last_heard(distant.name) > asker.now - 1
    cluster.idle()
    assert changes == []


def test_a_third_of_the_daemons_killed_with_the_root_are_lost_within_a_second():
    cluster = membership_scale.Cluster(40)
    cluster.network.latency = 0.001
    cluster.form()
    cluster.settle()
    by_age = sorted(cluster.daemons, key=lambda daemon: daemon.table.me.seniority)
    victims = by_age[:2] + by_age[5:9] + by_age[21:29]  # a branch, down to its leaves
    for victim in victims:
        victim.kill()
    cluster.network.run_for(1)
    living = [daemon for daemon in by_age if daemon not in victims]
    assert all(each.table.alive() == [other.table.me for other in living] for each in living)


@pytest.mark.parametrize("fault", ["rejecting_partition", "rejecting_firewall"])
def test_a_firewall_that_rejects_is_not_taken_for_a_death(fault):
    scenario = membership.Scenario(2)
    scenario.form(5)
    getattr(membership, fault)(scenario)
    scenario.agree(within=scenario.peer_timeout)
