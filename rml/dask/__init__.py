"""The `rml://NODE:PORT` scheme for Dask. It uses only the client's public calls.

Dask finds `Backend` through an entry point, and each process finds its daemon through $RML_SOCKET.
"""

from rml.dask.backend import Backend

__all__ = ["Backend"]
