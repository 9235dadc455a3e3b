"""An address file leads to the daemon that wrote it, and to no other that has its port."""

import pytest

from rml.bootstrap import address_file
from tests.support.marks import slow_after
from tests.support.traffic import cluster
from tests.support.waiting import until


@pytest.mark.parametrize("same_key", slow_after(1, [True, False]))
@pytest.mark.slow
def test_a_daemon_waits_for_a_new_file_though_another_has_the_old_port(tmp_path, same_key):
    path = tmp_path / "address"
    with cluster() as nodes, cluster(key_file=(same_key and nodes.key_file) or None) as others:
        other = others.add("other", key_file=others.key_file)
        address_file.write(str(path), other.address, address_file.life_name(b"an older"))
        joiner = nodes.add("joiner", join=[f"@{path}"])
        until(lambda: address_file.OUT_OF_DATE in joiner.log())
        nodes.add("meant", join=[], address_file=path)
        assert [peer["node"] for peer in joiner.status()["peers"]] == ["meant"]
        assert other.status()["peers"] == []


@pytest.mark.slow
def test_the_writer_s_other_key_is_still_named_as_the_cause(tmp_path):
    with cluster() as nodes, cluster() as others:
        others.add(address_file=tmp_path / "address")
        joiner = nodes.add(wait=False, join=[f"@{tmp_path}/address"])
        assert joiner.process.wait(60) == 1 and "different key file" in joiner.log()


def test_a_file_that_is_written_by_hand_is_not_held_to_an_earlier_writer(tmp_path):
    path = tmp_path / "address"
    address_file.write(str(path), "n1:7437", "life")
    assert (path.read_text(), address_file.writer(str(path))) == ("n1:7437\n", "life")
    (tmp_path / "new").write_text("n1:7437\n")
    (tmp_path / "new").replace(path)
    assert address_file.writer(str(path)) is None
