"""Checks, before any work, that the ranks of several nodes see the same files."""

import secrets
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from mi_fast.runtime.errors import UserError
from mi_fast.runtime.locks import sole_user
from mi_fast.runtime.ranks import Ranks

_VISIBLE_WITHIN_S = 10  # A network file system may show another node's new file late.
_POLL_S = 0.2


def _this_rank(ranks: Ranks) -> str:
    return f"rank {ranks.rank} on {socket.gethostname()}"


def _appears(path: Path) -> bool:
    deadline = time.monotonic() + _VISIBLE_WITHIN_S
    while time.monotonic() < deadline:
        # Listing the folder makes NFS ask the server again, where a look at the one name would be answered from cache.
        if path.parent.is_dir() and path in path.parent.iterdir():
            return True
        time.sleep(_POLL_S)
    return False


def require_shared_folder(folder: Path, ranks: Ranks) -> None:
    """Every rank calls this. `folder` is made if it is missing."""
    if ranks.count == 1:
        return

    def write_marker() -> str:
        name = f".shared-{secrets.token_hex(8)}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
        return name

    def find_marker() -> None:
        if not _appears(marker):
            raise UserError(
                f"{folder}: {_this_rank(ranks)} does not see what rank 0 writes there; "
                "choose an output on a file system that all nodes share, at the same path"
            )

    marker = folder / ranks.first(write_marker)
    try:
        ranks.each(find_marker)
    finally:
        if ranks.rank == 0:
            marker.unlink(missing_ok=True)


@contextmanager
def holding_folder(folder: Path, ranks: Ranks) -> Iterator[None]:
    """Every rank enters this. The first locks the folder for the job, and all check that they see it."""
    with ExitStack() as stack:
        ranks.first(lambda: stack.enter_context(sole_user(folder)))
        require_shared_folder(folder, ranks)
        yield


def require_same(description: Mapping[str, Any], ranks: Ranks) -> None:
    """Every rank calls this, with a description of what it has read, such as the data's digest."""
    gathered = ranks.gather((_this_rank(ranks), dict(description)))
    _, first = gathered[0]
    for place, other in gathered[1:]:
        if differing := [key for key in first | other if first.get(key) != other.get(key)]:
            raise UserError(
                f"{place} differs from rank 0 in its {', '.join(differing)}; all nodes need the same files and settings"
            )
