"""The index of unfinished writes finds what a look at each would."""

from hypothesis import given
from hypothesis import strategies as st

from rml.formats.region_key import SECRET_SIZE, RegionKey
from rml.protocol.regions.accesses import Access
from rml.protocol.regions.spans import Spans

KEY = RegionKey("a/x", 200, "rw", bytes(SECRET_SIZE)).encode()
WRITES = st.tuples(st.integers(0, 2), st.integers(0, 100), st.integers(0, 9) | st.integers(0, 100))


@given(st.lists(WRITES, max_size=30), st.sets(st.integers(1, 30)))
def test_an_earlier_rival_is_found_if_there_is_one(writes, finished):
    def check(access, is_newest):
        rivals = [
            other
            for other in held
            if other.serial < access.serial
            and other.client is not access.client
            and other.offset < access.offset + access.size
            and access.offset < other.offset + other.size
        ]
        assert spans.earlier(access, is_newest) in (rivals or [None])

    spans, held = Spans(), []
    for serial, (client, offset, size) in enumerate(writes, 1):
        held.append(Access(client, KEY, offset, size, write=True))
        held[-1].serial = serial
        spans.add(held[-1])
        check(held[-1], is_newest=True)
    for access in [each for each in held if each.serial in finished]:
        held.remove(access)
        spans.remove(access)
    for access in held:
        check(access, is_newest=False)
