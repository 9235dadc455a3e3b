"""How a large message is cut. Its pieces are alike, as a short last one would go by another way."""

from rml.limits import PAGE, PIECE


def next_piece(left: int) -> int:
    """Its size, with so many bytes to go. All but the last are whole pages."""
    if left <= PIECE:
        return left
    pages, pieces = (left + PAGE - 1) // PAGE, (left + PIECE - 1) // PIECE
    return (pages + pieces - 1) // pieces * PAGE
