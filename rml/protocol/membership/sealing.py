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
    here, there = _advert(one, provider), _advert(other, provider)
    if here is None or there is None:
        return True
    return not ((here.loopback and there.loopback) or (here.trusted and there.trusted))


def always_sealed(member: Member, provider: str) -> bool:
    """Whatever the other end says: one that is just like it asks for the least."""
    return is_sealed(member, member, provider)


def _advert(member: Member, provider: str | None) -> Advert | None:
    return next((each for each in member.endpoints if each.provider == provider), None)
