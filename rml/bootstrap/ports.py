"""Choosing a daemon's port before it starts, so that its peers can be told at once."""

import socket

from rml.errors import SetupError


def reserve_port(host: str, port: int = 0) -> socket.socket:
    """A socket that keeps the port from being handed out, while a daemon may still listen on it.

    Linux lets two sockets with SO_REUSEADDR share a port as long as only one of them listens.
    """
    try:
        family, kind, _, _, where = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        holder = socket.socket(family, kind)
        try:
            holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            holder.bind(where)
        except OSError:
            holder.close()
            raise
    except OSError as error:
        raise SetupError(
            f"cannot listen on {host}, port {port}: {error.strerror}; "
            "give --listen an address of this host and a free port"
        ) from None
    return holder
