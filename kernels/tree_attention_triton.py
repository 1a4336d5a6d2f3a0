# mypy: disable-error-code="no-untyped-def"
"""One program for each node and head walks the node's path, so gathered keys and values are never stored.

A single query leaves tensor cores nothing to do: the kernel is bound by its loads.
"""

import triton
import triton.language as tl
from torch import Tensor

from mi_fast.kernels.launch import check_dtype

# One size for tries a few tokens deep and for beams a thousand long, so that depth never causes a compilation.
BLOCK_PATH = 32


# fmt: off
@triton.jit(
    do_not_specialize=["depth", "bias_head_stride", "bias_row_stride"],
    do_not_specialize_on_alignment=["paths_ptr", "bias_ptr"],
)
def tree_attention_forward(
    q_ptr, pool_ptr, paths_ptr, bias_ptr, out_ptr, scale, depth, q_stride, bias_head_stride, bias_row_stride,
    H: tl.constexpr, D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_PATH: tl.constexpr,
):
    # fmt: on
    # The head varies fastest: neighbouring programs then read neighbouring memory.
    node = (tl.program_id(0) // H).to(tl.int64)
    head = tl.program_id(0) % H
    paths_ptr += node * depth
    present = tl.zeros([BLOCK_PATH], tl.int32)
    for j0 in range(0, depth, BLOCK_PATH):
        j = j0 + tl.arange(0, BLOCK_PATH)
        present += (tl.load(paths_ptr + j, mask=j < depth, other=-1) >= 0).to(tl.int32)
    length = tl.sum(present)
    bias_ptr += head.to(tl.int64) * bias_head_stride + (length - 1) * bias_row_stride
    columns = tl.arange(0, BLOCK_D)
    q = tl.load(q_ptr + node * q_stride + head * D + columns, mask=columns < D, other=0.0).to(tl.float32) * scale
    top = tl.full([], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_PATH], tl.float32)
    acc = tl.zeros([BLOCK_PATH, BLOCK_D], tl.float32)
    for j0 in range(0, length, BLOCK_PATH):
        j = j0 + tl.arange(0, BLOCK_PATH)
        rows = tl.load(paths_ptr + j, mask=j < length, other=-1)
        k_ptrs = pool_ptr + rows.to(tl.int64)[:, None] * (2 * H * D) + head * D + columns[None, :]
        mask = (rows >= 0)[:, None] & (columns < D)[None, :]
        k = tl.load(k_ptrs, mask=mask, other=0.0).to(tl.float32)
        v = tl.load(k_ptrs + H * D, mask=mask, other=0.0).to(tl.float32)
        bias = tl.load(bias_ptr + j, mask=j < length, other=float("-inf")).to(tl.float32)
        s = tl.sum(k * q[None, :], 1) + bias
        new_top = tl.maximum(top, tl.max(s))
        p = tl.exp(s - new_top)
        decay = tl.exp(top - new_top)
        total = total * decay + p
        acc = acc * decay + p[:, None] * v
        top = new_top
    out = tl.sum(acc, 0) / tl.where(length > 0, tl.sum(total), 1.0)
    tl.store(out_ptr + (node * H + head) * D + columns, out, mask=columns < D)


def attend(q: Tensor, pool: Tensor, paths: Tensor, bias: Tensor, scale: float) -> Tensor:
    check_dtype("tree_attention", q)
    nodes, heads, width = q.shape
    if q.stride()[1:] != (width, 1):
        q = q.contiguous()
    if bias.stride(2) != 1:
        bias = bias.contiguous()
    out = q.new_empty(q.shape)
    block_d = triton.next_power_of_2(width)
    tree_attention_forward[(nodes * heads,)](
        q_ptr=q,
        pool_ptr=pool.contiguous(),
        paths_ptr=paths.contiguous(),
        bias_ptr=bias,
        out_ptr=out,
        scale=float(scale),
        depth=paths.shape[1],
        q_stride=q.stride(0),
        bias_head_stride=bias.stride(0),
        bias_row_stride=bias.stride(1),
        H=heads,
        D=width,
        BLOCK_D=block_d,
        BLOCK_PATH=BLOCK_PATH,
        num_warps=2 if block_d <= 64 else 4,
    )
    return out
