"""Self-attention along paths, prepared once for all layers of a decoder pass."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.attention import cross_attention
from mi_fast.kernels.segments import Segments
from mi_fast.kernels.tree_attention import tree_attention
from mi_fast.model.architecture import Architecture

_MOST_COPIED_ELEMENTS = 1 << 24  # Beyond this, `tree_attention` works in chunks.

PathAttention = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Takes the q, the pool and the bias of `tree_attention`."""


def path_attention(paths: Tensor, size: Architecture, dtype: torch.dtype) -> PathAttention:
    """On a CPU, copying each path's keys and values together for the C++ attention is several times faster."""
    is_native = backend.choose("cross_attention", paths.device, dtype) == "native"
    if not is_native or paths.numel() * 2 * size.width > _MOST_COPIED_ELEMENTS:
        return lambda q, pool, bias: tree_attention(q, pool, paths, bias, size.scale)

    present = paths >= 0
    rows = paths[present]
    lengths = present.sum(1, dtype=torch.int32)
    positions = lengths - 1
    queries = Segments(torch.arange(len(paths) + 1, dtype=torch.int32), offsets=None, longest=1)
    keys = Segments(F.pad(lengths.cumsum(0, dtype=torch.int32), (1, 0)), offsets=None, longest=paths.shape[1])

    def attend(q: Tensor, pool: Tensor, bias: Tensor) -> Tensor:
        return cross_attention(q, pool.index_select(0, rows), bias, positions, queries, keys, size.scale)

    return attend
