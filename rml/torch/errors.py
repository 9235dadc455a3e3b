"""A failed call raises what both kinds of program catch: rml's error, and torch's RuntimeError."""

from torch.distributed import DistBackendError

from rml import errors


class Error(errors.Error, DistBackendError):
    pass


class PeerLost(errors.PeerLost, Error):
    pass


class Timeout(errors.Timeout, Error):
    pass


class Mismatch(errors.Mismatch, Error):
    pass


_KINDS = (errors.PeerLost, PeerLost), (errors.Timeout, Timeout), (errors.Mismatch, Mismatch)


def for_torch(error: Exception, text: str = "") -> Exception:
    """A new error of the same kind, or `error` itself if that is none of rml's."""
    if not isinstance(error, errors.Error):
        return error
    kind = next((ours for theirs, ours in _KINDS if isinstance(error, theirs)), Error)
    made = kind(text or str(error))
    made.__dict__.update(vars(error))  # such as `address` and `missing`
    made.__cause__ = error
    return made
