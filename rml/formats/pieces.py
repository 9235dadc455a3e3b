"""How a large message is cut."""

from rml.limits import LEAST_LAST_PIECE, PAGE, PIECE


def next_piece(left: int) -> int:
    """Its size, with so many bytes to go. All but the last are whole pages."""
    return left if left <= PIECE else min(PIECE, (left - LEAST_LAST_PIECE) // PAGE * PAGE)
