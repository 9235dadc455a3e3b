"""One cluster on two versions of libfabric. scripts/test-matrix fetches the second."""

import os

import pytest

import rml.testing
from tests.support.regions_rig import (
    MIB,
    PATIENCE,
    ROUND_TRIP_BYTES,
    noise,
    peer_status,
    round_trip,
)

PREFIX = os.environ.get("RML_TEST_LIBFABRIC")


@pytest.mark.skipif(not PREFIX, reason="needs a second libfabric: run make test-matrix")
@pytest.mark.parametrize("way", ["tcp", "tcp;ofi_rxm"])
def test_mail_and_regions_pass_both_ways(way):
    with rml.testing.cluster(1, providers=[way]) as cluster:
        cluster.add(prefix=["env", f"LD_LIBRARY_PATH={PREFIX}/lib"])
        assert len({node.status()["libfabric"] for node in cluster}) == 2
        with cluster[0].connect() as old, cluster[1].connect() as new:
            for client, other in (old, new), (new, old):
                for size in 0, 64, 5000, 100_000, MIB, 16 * MIB + 1:
                    client.send(other.address, 0, data := noise(size), timeout=PATIENCE)
                    intact = other.recv(timeout=PATIENCE).data == data
                    assert intact, size
                client.flush()  # the sender counts a piece when it hears that it is stored
                assert round_trip(client, other) == (ROUND_TRIP_BYTES, 0)
                assert peer_status(client, other.node)["provider"] == way
