"""Daemons on hosts with bridges, several addresses, IPv6 and odd host entries find each other."""

import pytest

from rml.daemon.config import interface
from rml.daemon.config.listed import node_names, own_entry
from rml.providers.request import FabricRequest
from tests.support.marks import lengthy
from tests.support.netns import cluttered
from tests.support.traffic import PATIENCE, both_ways, cluster, peer


def hosts_of(node):
    status = node.status()
    return {each["address"].rpartition(":")[0] for each in [status, *status["providers"]]}


@pytest.mark.slow
def test_a_seed_that_guessed_wrongly_moves_to_where_its_first_peer_found_it(lan, tmp_path):
    with cluster(
        listen="0.0.0.0", fabric_ports="7500-7501", providers=["tcp", "tcp;ofi_rxm"]
    ) as nodes:
        prefix = cluttered(lan["a"], "a", "10.1.0.9 a", tmp_path)
        a = nodes.add("a", prefix=prefix, address_file=tmp_path / "address")
        assert hosts_of(a) == {"10.1.0.9"}
        with a.connect("early") as early:
            prefix = cluttered(lan["b"], "b", "127.0.1.1 b", tmp_path)
            b = nodes.add("b", prefix=prefix, join=[lan["a"].address])
            assert (hosts_of(a), hosts_of(b)) == ({lan["a"].address}, {lan["b"].address})
            with both_ways(a, b), b.connect() as client:
                client.send("a/early", 0, b"still attached")
                assert early.recv(timeout=PATIENCE).data == b"still attached"
                assert client.trace("a", "tcp;ofi_rxm", timeout=PATIENCE).via is None
        assert (tmp_path / "address").read_text() == f"{lan['a'].address}:7437\n"
        assert f"will reach this node at {lan['a'].address}" in a.log()


@pytest.mark.slow
def test_a_seed_with_a_region_keeps_its_endpoints_and_names_the_remedy(lan, tmp_path):
    with cluster(listen="0.0.0.0") as nodes:
        a = nodes.add("a", prefix=cluttered(lan["a"], "a", "10.1.0.9 a", tmp_path))
        with a.connect() as client, client.expose(4096):
            nodes.add("b", prefix=lan["b"].prefix, join=[lan["a"].address])
        assert hosts_of(a) == {"10.1.0.9"}
        assert f"met its first peer at {lan['a'].address}" in a.log()


@pytest.mark.slow
def test_a_host_list_is_all_that_a_cluster_needs(lan, tmp_path):
    (tmp_path / "list").write_text("a\nb\nc\n")
    with cluster(listen=None, join=[], hostfile=tmp_path / "list") as nodes:
        for name in "cab":
            entries = (
                f"{'127.0.1.1' if each == name else lan[each].address} {each}" for each in "abc"
            )
            prefix = cluttered(lan[name], name, "\n".join(entries), tmp_path)
            nodes.add(name, False, prefix, node=None)
        nodes.wait_up()
        with both_ways(nodes["b"], nodes["c"]):
            assert all(hosts_of(node) == {lan[node.name].address} for node in nodes)


@pytest.mark.slow
def test_a_cluster_on_ipv6(lan):
    with cluster(listen="[::]") as nodes:
        a = nodes.add("a", False, lan["a"].prefix)
        b = nodes.add("b", True, lan["b"].prefix, join=[f"[{lan['a'].address6}]"])
        with both_ways(a, b):
            assert hosts_of(a) == {f"[{lan['a'].address6}]"}
            assert hosts_of(b) == {f"[{lan['b'].address6}]"}


@pytest.mark.slow
def test_settings_override_the_choice(lan):
    for number, name in enumerate("ab", 1):
        lan[name].ip(*(f"address add 10.{net}.0.{number}/24 dev eth0" for net in (78, 79)))
    with cluster(listen="0.0.0.0") as nodes:
        a = nodes.add(
            "a", False, lan["a"].prefix, advertise="10.78.0.1", fabric_interface="10.79.0.1"
        )
        b = nodes.add("b", True, lan["b"].prefix, join=[lan["a"].address], advertise="10.79.0.2")
        with both_ways(a, b):
            assert (hosts_of(a), hosts_of(b)) == ({"10.78.0.1", "10.79.0.1"}, {"10.79.0.2"})
            assert peer(a, "b")["via"] is None


@pytest.mark.slow
def test_a_daemon_that_only_names_whom_to_join_listens_on_the_way_there(lan):
    with cluster() as nodes:
        a = nodes.add("a", prefix=lan["a"].prefix, listen=lan["a"].address)
        b = nodes.add("b", prefix=lan["b"].prefix, listen=None, join=[lan["a"].address])
        assert hosts_of(b) == {lan["b"].address}
        with a.connect() as client:
            assert client.trace("b", timeout=PATIENCE).via is None


def test_the_fabric_s_interface_need_not_have_its_link_yet(lan):
    lan["a"].ip("link add late type veth peer name idle", "address add 10.9.9.1/24 dev late")
    lan["a"].ip("link set late up")
    assert lan["a"].call(FabricRequest("", interfaces=["late"]).source_addresses) == ["10.9.9.1"]


@pytest.mark.parametrize(
    ("form", "ipv6", "listen"),
    [
        pytest.param("{name}", True, None, marks=pytest.mark.slow),
        pytest.param("{address}", False, None, marks=lengthy),
        pytest.param("{name}", True, "0.0.0.0", marks=lengthy),
        pytest.param("{address}", True, None, marks=lengthy),
        pytest.param("{name}.example", False, None, marks=lengthy),
        pytest.param("{name}-ib", False, None, marks=lengthy),
    ],
)
def test_a_host_list_makes_only_real_nodes_however_it_names_them(lan, tmp_path, form, ipv6, listen):
    names = "n1", "n2"
    addresses = {name: lan[name].address6 if ipv6 else lan[name].address for name in names}
    listed = [form.format(name=name, address=addresses[name]) for name in names]
    (tmp_path / "list").write_text("\n".join(listed))
    with cluster(listen=listen, join=[], hostfile=tmp_path / "list") as nodes:
        for name in names:
            if ipv6:
                lan[name].ip(f"address delete {lan[name].address}/24 dev eth0")
            entries = [
                f"{'127.0.1.1' if x == name else addresses[x]} {x} {x}.example" for x in names
            ]
            entries += [f"{addresses[each]} {each}-ib" for each in names]
            prefix = cluttered(lan[name], name, "\n".join(entries), tmp_path)
            nodes.add(name, False, prefix, node=None)
        nodes.wait_up()
        for node, other in zip(nodes, reversed(names), strict=True):
            assert {host.strip("[]") for host in hosts_of(node)} == {addresses[node.name]}
            with node.connect() as client:
                assert sorted(each.name for each in client.nodes()) == list(names)
                assert client.trace(other, timeout=PATIENCE).via is None


@pytest.mark.slow
def test_a_node_that_joins_with_a_domain_more_or_less_leaves_no_phantom(tmp_path):
    (tmp_path / "list").write_text("n1\nn1.site\nn2.site\nn3\nn4\nn4.site\n")
    with cluster() as nodes:
        first = nodes.add("n1", hostfile=tmp_path / "list", join=[f"@{tmp_path}/nobody"])
        nodes.add("n2", wait=False)
        nodes.add("n3.site")
        states = {peer["node"]: peer["state"] for peer in first.status()["peers"]}
        assert states == {"n2": "up", "n3.site": "up", "n4": "expected"}


@pytest.mark.parametrize(
    ("hosts", "name", "expected"),
    [
        ("n1 n2 n3.far 10.0.0.4 localhost", "n1", "n1 n2 n3.far"),
        ("n1.site n2.site n3.far", "n1", "n1 n2"),
        ("n1 n1.site n2.site n2 n3.site", "n1", "n1 n2 n3.site"),
        ("n1 n1.site n2.site n2 n3", "n1.site", "n1.site n2.site n3"),
        ("n1 n2", "n1.site", "n1.site n2.site"),
        ("10.0.0.1 10.0.0.2", "n1", ""),
        ("10.0.0.1 10.0.0.2", "10.0.0.1", "10.0.0.1 10.0.0.2"),
        ("n1 n2", "login", "n1 n2"),
    ],
)
def test_the_nodes_that_a_host_list_makes_expected(monkeypatch, hosts, name, expected):
    monkeypatch.setattr(interface, "first_own", lambda hosts: None)  # which would ask the DNS
    own = own_entry(hosts.split(), name, None)
    assert node_names(hosts.split(), own, name) == expected.split()
