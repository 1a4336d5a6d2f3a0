"""Deals a step's rows to the ranks, so that a photo mostly returns to the rank that has its features."""

import math
from collections.abc import Sequence

from mi_fast.data.sampling import mix


def own_share(photo_keys: Sequence[int | None], rank: int, ranks: int) -> list[int]:
    """The numbers of this rank's rows. No rank gets more than an even share. None is for a row without a photo."""
    most_rows = math.ceil(len(photo_keys) / ranks)
    shares: list[list[int]] = [[] for _ in range(ranks)]
    homeless = []
    for number, key in enumerate(photo_keys):
        home = None if key is None else shares[mix(key) % ranks]
        if home is not None and len(home) < most_rows:
            home.append(number)
        else:
            homeless.append(number)
    for number in homeless:
        min(shares, key=len).append(number)
    return sorted(shares[rank])
