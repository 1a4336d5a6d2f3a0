"""Ends this rank when another one has failed, even while this one waits for it inside NCCL, where nothing else would.

Each rank keeps a connection to rank 0, and says goodbye on it when it ends well. A connection that closes without that
word means a failure: an error, a kill, or a node that has gone. Rank 0 then ends too, which tells all the others.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from mi_fast.runtime.console import say
from mi_fast.runtime.errors import UserError

_GOODBYE = b"."
_RANK_BYTES = 4
_CONNECTING_S = 60
_GRACE_S = 6  # Ranks that fail together each end by themselves, with their own message, within this time.
# A node that loses its power or its network closes nothing. The system's probes notice that within a minute.
_PROBES = {"TCP_KEEPIDLE": 20, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 4}


class Lifeline:
    """`gather` exchanges an item between all ranks."""

    def __init__(self, rank: int, count: int, gather: Callable[[Any], list[Any]]) -> None:
        self._rank = rank
        self._peers = _accept_all(count, gather) if rank == 0 else {0: _connect(rank, gather)}
        for peer, connection in self._peers.items():
            connection.settimeout(None)
            _keep_probing(connection)
            threading.Thread(target=self._watch, args=(peer, connection), name="lifeline", daemon=True).start()

    def _watch(self, peer: int, connection: socket.socket) -> None:
        with suppress(OSError):
            if connection.recv(1) == _GOODBYE:
                return
        time.sleep(_GRACE_S)
        try:
            say(f"error: rank {peer} has failed, so rank {self._rank} ends too", every_rank=True)
        finally:
            os._exit(1)

    def say_goodbye(self) -> None:
        for connection in self._peers.values():
            with suppress(OSError):  # That rank has ended already.
                connection.sendall(_GOODBYE)


def _listening_address() -> tuple[socket.AddressFamily, str]:
    """Where to listen: on the loopback if the job meets there, else on every interface, as torch's store does."""
    family, *_, address = socket.getaddrinfo(os.environ["MASTER_ADDR"], None, type=socket.SOCK_STREAM)[0]
    is_local = os.environ["MASTER_ADDR"] in ("localhost", "127.0.0.1", "::1")
    host = str(address[0]) if is_local else ""
    return family, host


def _accept_all(count: int, gather: Callable[[Any], list[Any]]) -> dict[int, socket.socket]:
    family, host = _listening_address()
    is_dual = family == socket.AF_INET6 and not host
    peers: dict[int, socket.socket] = {}
    with socket.create_server((host, 0), family=family, backlog=count, dualstack_ipv6=is_dual) as server:
        server.settimeout(_CONNECTING_S)
        gather(server.getsockname()[1])
        try:
            while len(peers) < count - 1:
                connection, _ = server.accept()
                connection.settimeout(_CONNECTING_S)
                peer = int.from_bytes(connection.recv(_RANK_BYTES, socket.MSG_WAITALL))
                if 0 < peer < count:  # Not some health check that found the open port.
                    peers.setdefault(peer, connection)
        except TimeoutError:
            raise UserError(f"only {len(peers) + 1} of {count} ranks could reach rank 0; see their messages") from None
    return peers


def _connect(rank: int, gather: Callable[[Any], list[Any]]) -> socket.socket:
    host = os.environ["MASTER_ADDR"]
    port = gather(None)[0]  # Rank 0 gives the one that it listens on.
    try:
        connection = socket.create_connection((host, port), timeout=_CONNECTING_S)
    except OSError as error:
        advice = "MASTER_ADDR must name rank 0's node, and the nodes must reach each other on any port"
        raise UserError(f"rank {rank} cannot reach rank 0 at {host}:{port} ({error}); {advice}") from None
    connection.sendall(rank.to_bytes(_RANK_BYTES))
    return connection


def _keep_probing(connection: socket.socket) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in _PROBES.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
