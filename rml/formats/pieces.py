"""How a large message is cut."""

from rml.limits import LEAST_LAST_PIECE, PAGE, PIECE


def cut(left: int, most: int, least_last: int) -> int:
    """The next piece's size, with so many bytes to go. All but the last are whole pages."""
    return left if left <= most else min(most, (left - least_last) // PAGE * PAGE)


def next_piece(left: int) -> int:
    """Of mail."""
    return cut(left, PIECE, LEAST_LAST_PIECE)
