"""Which frames are sealed.

Both ends go by the same two records, which travel only under TLS. So they agree without a word
on the fabric, where a stranger could talk them out of it.
"""

from rml.protocol.membership.member import Advert, Member


def disagreement(one: Member, other: Member) -> str | None:
    """Why the two may not be in one cluster."""
    if (one.encrypt is False) == (other.encrypt is False):
        return None
    has, lacks = (one, other) if one.encrypt is False else (other, one)
    return (
        f"node {has.name} runs with --no-encrypt (encrypt = false) and node {lacks.name} without: "
        "give it to every node or to none"
    )


def is_sealed(one: Member, other: Member, provider: str | None) -> bool:
    """For frames that go directly over `provider`, or with None through a relay."""
    if one.encrypt is not None or other.encrypt is not None:
        return not (one.encrypt is False and other.encrypt is False)
    here, there = _adverts(one, provider), _adverts(other, provider)
    if not (here and there):
        return True
    both = here + there
    return not (all(each.loopback for each in both) or all(each.trusted for each in both))


def always_sealed(member: Member, provider: str) -> bool:
    """Whatever the other end says: one that is just like it asks for the least."""
    return is_sealed(member, member, provider)


def _adverts(member: Member, provider: str | None) -> list[Advert]:
    return [each for each in member.endpoints if each.provider == provider]
