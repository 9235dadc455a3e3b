"""The `rml://NODE:PORT` scheme for Dask. It uses only rml's public interface.

Dask finds `Backend` through an entry point, and each process finds its daemon through $RML_SOCKET.
"""

from rml.dask.backend import Backend

__all__ = ["Backend"]
