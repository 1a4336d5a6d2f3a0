"""Attention of each node of a tree to its own path from the root: option tries, and beams over a shared cache."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from mi_fast.kernels import backend
from mi_fast.kernels.checks import expect
from mi_fast.kernels.native import array, dense, extension

# Elements of keys and values that the reference gathers at a time: a CPU wants them in cache, a GPU few launches.
CPU_CHUNK_ELEMENTS = 1 << 21
GPU_CHUNK_ELEMENTS = 1 << 27
MAX_CHUNK_NODES = 1 << 15  # The batch is a grid axis of PyTorch's GPU kernel, which ends at 65,535.

# All but cuDNN's, which builds a plan for every new shape.
SDPA_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@torch.no_grad()
def tree_attention(q: Tensor, pool: Tensor, paths: Tensor, bias: Tensor, scale: float) -> Tensor:
    """q: [N, H, D]; pool: [M, 2, H, D]; paths: int32 [N, depth]; bias: [H, R, R], R >= depth. Returns [N, H, D].

    Node n attends to the pool's rows paths[n, :k], its ancestors and then itself, with bias[:, k - 1, :k]. The rest of
    a path is -1, and a path of nothing else gives zeros. Rows on no path may hold anything. Inference only.
    """
    expect("q", q, (None, None, None))
    expect("pool", pool, (None, 2, *q.shape[1:]), q.dtype)
    expect("paths", paths, (len(q), None), torch.int32)
    expect("bias", bias, (q.shape[1], bias.shape[-1], bias.shape[-1]))
    if not 1 <= paths.shape[1] <= bias.shape[-1]:
        raise ValueError(f"paths must have from 1 to {bias.shape[-1]} columns, the bias's side, not {paths.shape[1]}")
    chosen = backend.choose("tree_attention", q.device, q.dtype)
    if chosen == "native":
        out = q.new_empty(q.shape)
        k, v = array(pool).swapaxes(0, 1)
        extension().tree_attention(array(q), k, v, dense(paths), dense(bias.to(q.dtype)), scale, array(out))
        return out
    if chosen == "triton":
        from mi_fast.kernels.tree_attention_triton import attend

        return attend(q, pool, paths, bias, scale)
    with sdpa_kernel(SDPA_BACKENDS):
        return reference(q, pool, paths, bias, scale)


def reference(q: Tensor, pool: Tensor, paths: Tensor, bias: Tensor, scale: float) -> Tensor:
    nodes, heads, width = q.shape
    depth = paths.shape[1]
    elements = CPU_CHUNK_ELEMENTS if q.is_cpu else GPU_CHUNK_ELEMENTS
    elements_per_node = depth * 2 * heads * width
    chunk = min(max(elements // elements_per_node, 1), MAX_CHUNK_NODES)
    present = paths >= 0
    lengths = present.sum(1)
    # Empty places repeat the root: another row of the pool could hold a NaN, which no mask removes.
    rows = torch.where(present, paths, paths[:, :1].clamp(min=0))
    last = (lengths - 1).clamp(min=0)
    bias_by_row = bias[:, :depth, :depth].to(q.dtype).transpose(0, 1)
    out = q.new_empty(q.shape)
    for first in range(0, nodes, chunk):
        part = slice(first, first + chunk)
        gathered = pool.index_select(0, rows[part].flatten()).view(-1, depth, 2, heads, width)
        k, v = gathered.permute(2, 0, 3, 1, 4)  # Each [nodes, H, depth, D].
        mask = bias_by_row.index_select(0, last[part]).masked_fill_(~present[part, None], -torch.inf)
        out[part] = F.scaled_dot_product_attention(q[part, :, None], k, v, mask[:, :, None], scale=scale)[:, :, 0]
    return out.masked_fill_((lengths == 0)[:, None, None], 0)
