"""The rules of the membership table, and the encoding of its messages."""

import math
import os

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rml import limits
from rml.protocol.membership import messages
from rml.protocol.membership.admission import Admission
from rml.protocol.membership.member import Advert, Member
from rml.protocol.membership.messages import News
from rml.protocol.membership.table import Membership

TIMEOUT = 10.0


def member(name, incarnation=1):
    advert = Advert("tcp", "ipv4", b"\x02\0", "127.0.0.1:9")
    return Member.new(name, incarnation, ("127.0.0.1", 7), [advert], os.urandom)


def newer(record, **changes):
    return replace(record, version=record.version + 1, **changes)


@pytest.fixture
def b():
    return member("b")


@pytest.fixture
def table(b):
    table = Membership(member("a"), TIMEOUT)
    table.merge(News(up=[b]), 0)
    return table


@pytest.fixture
def changes(table):
    class WithStates(list):
        def append(self, name):
            super().append((name, table.state(name)))

    table.changed = WithStates()
    return table.changed


def test_the_tree_is_a_heap_by_age():
    members = [member(f"n{99 - age}", age) for age in range(12)]
    table = Membership(members[1], TIMEOUT)
    table.merge(News(up=members[::-1]), 0)
    assert table.alive() == members
    assert (table.root(), table.parent()) == ("n99", "n99")
    assert table.neighbours() == ["n99", "n94", "n93", "n92", "n91"]
    table.merge(News(left=[(members[0], 0.0)]), 0)
    assert (table.root(), table.parent()) == ("n98", None)


def test_a_suspect_is_lost_by_the_age_of_its_silence(table, b, changes):
    table.merge(News(suspect=[(b, 3.0)]), 100)
    table.advance(105.9)
    assert changes == [("b", "suspect")]
    table.advance(106.1)
    assert changes == [("b", "suspect"), ("b", "lost")]
    table.merge(News(up=[b]), 107)
    assert table.state("b") == "lost"
    table.merge(News(up=[newer(b)]), 107)
    assert table.states() == {"a": "up", "b": "up"}


@pytest.mark.parametrize("kind", ["suspect", "lost"])
def test_however_old_the_bad_news_there_is_time_to_refute_it(table, b, changes, kind):
    table.merge(News(**{kind: [(b, 500.0)]}), 1000)
    table.advance(1002)
    table.merge(News(up=[newer(b)]), 1002)
    table.advance(2000)
    assert changes == [("b", "suspect"), ("b", "up")]


def test_direct_evidence_puts_the_verdict_off(table, b):
    table.merge(News(suspect=[(b, 0.0)]), 0)
    table.vouch("b", 8)
    table.advance(16)
    assert table.state("b") == "suspect"
    table.advance(18)
    assert table.state("b") == "lost"


@pytest.mark.parametrize(
    ("meanwhile", "refused_at", "state"),
    [
        (lambda table, b: None, 100.8, "lost"),
        (lambda table, b: table.vouch("b", 100.05), 100.8, "lost"),
        (lambda table, b: None, 100.7, "suspect"),
        (lambda table, b: table.vouch("b", 100.3), 100.8, "suspect"),
        (lambda table, b: table.merge(News(up=[newer(b)]), 100.3), 100.8, "up"),
        (lambda table, b: table.merge(News(suspect=[(newer(b), 0.0)]), 100.3), 100.8, "suspect"),
    ],
)
def test_one_said_to_have_ended_is_lost_only_by_a_refusal_after_its_last_call(
    table, b, meanwhile, refused_at, state
):
    table.merge(News(suspect=[(b, 0.0)], ended=[(b, 5.0)]), 100)
    meanwhile(table, b)
    table.advance(refused_at)
    assert table.is_alive("b")
    table.refused("b", refused_at)
    assert table.state("b") == state
    assert bool(table.why_lost("b")) == (state == "lost")


def test_a_node_refutes_what_is_said_of_it(table):
    before = table.me
    table.merge(News(lost=[(before, 0.0)]), 0)
    assert table.report(["a"], 0).up == [newer(before)]


def test_left_ends_a_life_but_not_the_name(table, b, changes):
    table.merge(News(left=[(b, 0.0)]), 0)
    table.merge(News(up=[newer(b)], lost=[(newer(b), 0.0)]), 0)
    table.merge(News(up=[member("b", 2)]), 0)
    assert changes == [("b", "left"), ("b", "up")]


def test_new_endpoints_and_a_new_life_are_one_change_each(table, b, changes):
    table.merge(News(up=[newer(b)]), 0)
    assert changes == []
    table.merge(News(up=[newer(newer(b), endpoints=())]), 0)
    again = member("b", 2)
    table.merge(News(up=[again, b]), 0)
    assert changes == [("b", "up"), ("b", "up")]
    assert (table.by_ident(b.ident), table.by_ident(again.ident)) == (None, again)


def test_expected_nodes_join_or_are_lost_at_the_deadline(table):
    table.expect(["A", "b", "C", "d.example"], deadline=60)
    table.merge(News(up=[member("c"), member("d")]), 1)
    assert table.state("d.example") == "expected"
    table.advance(60)
    assert table.states() == {**dict.fromkeys("abcd", "up"), "d.example": "lost"}
    table.merge(News(up=[member("d.example")]), 70)
    assert (table.state("d.example"), table.state("e")) == ("up", None)


def test_the_dead_are_bounded_in_number_and_age(table):
    gone = [(member(f"gone{n}"), 0.0) for n in range(limits.DEAD_RECORDS + 10)]
    table.merge(News(left=gone), 0)
    assert len(table.states()) == 2 + limits.DEAD_RECORDS
    assert table.by_ident(gone[0][0].ident) is None
    table.advance(limits.DEAD_RECORD_AGE + 1)
    assert table.states() == {"a": "up", "b": "up"}


def test_messages_survive_encoding_in_pieces(b):
    sent = [
        messages.Hello(b, 15.0, False, "a", None),
        messages.ForeignHello(limits.WIRE_VERSION + 1),
        messages.Welcome(2**64 - 1),
        messages.Taken(b, False),
        *(News(up=[b]), News(suspect=[(b, 1.5)]), News(lost=[(b, 0.0)]), News(left=[(b, 2.0)])),
        messages.Beat(True),
        messages.Goodbye(True),
    ]
    decoder = messages.Decoder()
    data = b"".join(map(messages.encode, sent))
    decoded = [message for byte in data for message in decoder.feed(bytes([byte]))]
    assert [(type(each), each) for each in decoded] == [(type(each), each) for each in sent]


RECORD = ["b", 1, b"i" * 8, b"n" * 16, 0, "h", 7, [["tcp", "ipv4", b"a", "w", True, False]], None]


def framed(fields):
    body = msgpack.packb(fields)
    return len(body).to_bytes(4, "little") + body


@pytest.mark.parametrize(
    "fields",
    [
        ["hello", limits.WIRE_VERSION, RECORD, 15.0, False, "a", b"x"],
        ["welcome", 2**64 - 1],
        ["taken", RECORD, True],
        ["up", [RECORD]],
        ["lost", [[RECORD, 1.5]]],
        ["ended", [[RECORD, 1.5]]],
        ["beat", True],
        ["goodbye", False],
    ],
)
def test_the_layout_on_the_wire(fields):
    (message,) = messages.Decoder().feed(framed(fields))
    assert messages.encode(message) == framed(fields)


def test_the_hello_of_version_1_is_refused_with_both_versions(table):
    (theirs,) = messages.Decoder().feed(framed(["hello", 1, RECORD[:8], False, 15.0, False, None]))
    admission = Admission(table)
    failure = admission.judge(admission.hello(None), theirs, dialled=True)
    assert f"version 1 and this daemon speaks {limits.WIRE_VERSION}" in failure.text


@pytest.mark.parametrize(
    "fields",
    [
        None,
        [],
        ["novel", 1],
        [["up"], []],
        ["beat", 1],
        ["beat", True, True],
        ["hello", limits.WIRE_VERSION],
        *(["hello", limits.WIRE_VERSION, RECORD, t, False, None, None] for t in (0.0, math.inf)),
        *(["lost", [[RECORD, age]]] for age in (-1.0, math.inf, math.nan)),
        ["up", [[*RECORD, 0]]],
        *(
            ["up", [[*RECORD[:position], value, *RECORD[position + 1 :]]]]
            for position, value in [
                (0, "a/b"),
                (1, 2**63),
                (2, b"short"),
                (2, "aWlpaWlpaWk="),
                (5, ""),
                (6, 0),
                (7, RECORD[7] * (limits.MAX_ENDPOINTS + 1)),
                (7, [["tcp", "ipv4", bytes(limits.ADVERT_FIELD + 1), "w", True, False]]),
            ]
        ),
    ],
)
def test_what_is_no_message_is_garbled(fields):
    with pytest.raises(messages.Garbled):
        list(messages.Decoder().feed(framed(fields)))


def test_the_largest_table_is_cut_into_messages_that_fit():
    field = "\U0001f600" * 100
    advert = Advert(field, field, bytes(limits.ADVERT_FIELD), field)
    fat = replace(member("n" * limits.NAME_LENGTH), endpoints=(advert,) * limits.MAX_ENDPOINTS)
    parts = list(messages.Decoder().feed(messages.encode(News(up=[fat] * 200))))
    assert [record for part in parts for record in part.up] == [fat] * 200


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(
    position=st.integers(0, 7),
    value=st.none() | st.integers(-1, 2**64 - 1) | st.text() | st.binary() | st.lists(st.text()),
)
def test_a_damaged_record_is_garbled_or_fit_to_pass_on(position, value):
    kind, (fields,) = msgpack.unpackb(messages.encode(News(up=[member("b")]))[4:])
    fields[position] = value
    try:
        (news,) = messages.Decoder().feed(framed([kind, [fields]]))
    except messages.Garbled:
        return
    table = Membership(member("the-reader"), TIMEOUT)
    passed_on = table.report(table.merge(news, 0), 0)
    assert list(messages.Decoder().feed(messages.encode(passed_on))) == [news]
