# mypy: disable-error-code="no-untyped-def"
"""Flash attention over packed sequences with a batch-shared bias: self, causal and cross from one source.

No [batch, heads, L, L] tensor is stored. Every segment adds its bias gradient to one fp32 buffer that stays in L2, so
that sum (alone) depends on timing in its last bits.

Tiles are laid over bias indices, not over a segment's own positions. A segment with an offset of 900 thus starts
inside a tile, and bias tiles stay aligned, inside the bias and unmasked for any offset. A *span* is (origin, begin,
end): the segment holds indices begin to end, and index i is row origin + i.

A grid is (tiles, segments + 1, heads). The programs of the extra segment write zeros to the padding rows.

Names follow the FlashAttention paper: m and n are the indices of a tile's queries and keys, s the scores, p the
probabilities, lse a row's log-sum-exp (here to base 2), and delta a row's sum of out * dout.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.attention import BIAS_ALIGNMENT
from mi_fast.kernels.launch import check_dtype, contiguous
from mi_fast.kernels.segments import Pattern, Segments

LOG2E = tl.constexpr(1.4426950408889634)
LOWEST = tl.constexpr(-3e38)  # Unlike -inf, it gives no NaN in a row whose every key is masked.
OWN_BLOCK = BIAS_ALIGNMENT  # Queries or keys that one program owns.
MAX_SEGMENTS = 65534  # CUDA's limit on a grid's second axis, less the padding's.

# The places in a span.
ORIGIN = tl.constexpr(0)
BEGIN = tl.constexpr(1)
END = tl.constexpr(2)

# Index tensors are often slices of one buffer, and a change in their alignment must not cause a compilation.
attention_kernel = triton.jit(
    do_not_specialize=["bias_height", "q_rows", "k_rows"],
    do_not_specialize_on_alignment=["bias_rows_ptr", "q_starts_ptr", "k_starts_ptr", "offsets_ptr"],
)


@triton.jit
def _span(starts_ptr, offsets_ptr, limit):
    segment = tl.program_id(1)
    first = tl.load(starts_ptr + segment)
    begin = 0 if offsets_ptr is None else tl.load(offsets_ptr + segment)
    # The limit keeps memory safe from lengths and offsets that the host could not check.
    return first - begin, begin, tl.minimum(begin + tl.load(starts_ptr + segment + 1) - first, limit)


@triton.jit
def _spans(q_starts_ptr, k_starts_ptr, offsets_ptr, bias_rows_ptr, lse_side, bias_side):
    keys = _span(k_starts_ptr, offsets_ptr, bias_side)
    if bias_rows_ptr is None:  # noqa: SIM108 (Triton's conditional expressions do not take tuples.)
        queries = keys
    else:
        queries = _span(q_starts_ptr, None, lse_side)
    return queries, keys


@triton.jit
def _inside(span, indices):
    # Unsigned, an index before the span is huge, so one comparison checks both bounds.
    return (indices - span[BEGIN]).to(tl.uint32) < (span[END] - span[BEGIN]).to(tl.uint32)


@triton.jit
def _own_tile(span, BLOCK: tl.constexpr):
    """The first index of this program's tile, and whether the tile holds nothing."""
    first = (span[BEGIN] // BLOCK + tl.program_id(0)) * BLOCK
    return first, tl.maximum(first, span[BEGIN]) >= span[END]


@triton.jit
def _head_tile(ptr, stride, span, indices, D: tl.constexpr, BLOCK_D: tl.constexpr):
    columns = tl.arange(0, BLOCK_D)[None, :]
    mask = _inside(span, indices)[:, None]
    if D < BLOCK_D:
        mask = mask & (columns < D)
    return ptr + tl.program_id(2) * D + ((span[ORIGIN] + indices).to(tl.int64)[:, None] * stride + columns), mask


@triton.jit
def _load(ptr, stride, span, indices, D: tl.constexpr, BLOCK_D: tl.constexpr):
    ptrs, mask = _head_tile(ptr, stride, span, indices, D, BLOCK_D)
    return tl.load(ptrs, mask=mask, other=0.0)


@triton.jit
def _store(ptr, stride, span, indices, tile, D: tl.constexpr, BLOCK_D: tl.constexpr):
    ptrs, mask = _head_tile(ptr, stride, span, indices, D, BLOCK_D)
    tl.store(ptrs, tile.to(ptr.dtype.element_ty), mask=mask)


@triton.jit
def _owns_padding():
    return tl.program_id(1) == tl.num_programs(1) - 1


@triton.jit
def _clear_padding(ptr, stride, starts_ptr, rows, BLOCK: tl.constexpr, D: tl.constexpr, BLOCK_D: tl.constexpr):
    used = tl.load(starts_ptr + tl.program_id(1))
    zeros = tl.zeros([BLOCK, BLOCK_D], tl.float32)
    for first in range(used + tl.program_id(0) * BLOCK, rows, tl.num_programs(0) * BLOCK):
        _store(ptr, stride, (0, used, rows), first + tl.arange(0, BLOCK), zeros, D, BLOCK_D)


@triton.jit
def _bias_row_starts(bias_rows_ptr, queries, m, bias_height, bias_side):
    rows = m
    if bias_rows_ptr is not None:
        rows = tl.load(bias_rows_ptr + queries[ORIGIN] + m, mask=_inside(queries, m), other=0)
        rows = tl.minimum(tl.maximum(rows, 0), bias_height - 1)
    return (tl.program_id(2) * bias_height + rows) * bias_side


@triton.jit
def _statistics_start(lse_side):
    return (tl.program_id(1) * tl.num_programs(2) + tl.program_id(2)).to(tl.int64) * lse_side


@triton.jit
def _visible(keys, m, n, CAUSAL: tl.constexpr):
    visible = _inside(keys, n)[None, :]
    if CAUSAL:
        visible = visible & (n[None, :] <= m[:, None])
    return visible


@triton.jit
def _dot(a, b, acc=None):
    return tl.dot(a, b, acc, input_precision="ieee")  # Only fp32 inputs heed it; their default is TF32.


# fmt: off
@attention_kernel
def attention_forward(
    q_ptr, k_ptr, v_ptr, bias_ptr, out_ptr, lse_ptr,
    bias_rows_ptr, q_starts_ptr, k_starts_ptr, offsets_ptr, scale, bias_height, bias_side, lse_side, q_rows, k_rows,
    Q_STRIDE: tl.constexpr, KV_STRIDE: tl.constexpr, OUT_STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    # fmt: on
    if _owns_padding():
        _clear_padding(out_ptr, OUT_STRIDE, q_starts_ptr, q_rows, BLOCK_Q, D, BLOCK_D)
        return
    queries, keys = _spans(q_starts_ptr, k_starts_ptr, offsets_ptr, bias_rows_ptr, lse_side, bias_side)
    m0, idle = _own_tile(queries, BLOCK_Q)
    if idle:
        return
    m = m0 + tl.arange(0, BLOCK_Q)
    q = _load(q_ptr, Q_STRIDE, queries, m, D, BLOCK_D)
    bias_starts = _bias_row_starts(bias_rows_ptr, queries, m, bias_height, bias_side)
    top = tl.full([BLOCK_Q], LOWEST, tl.float32)
    total = tl.zeros([BLOCK_Q], tl.float32)
    acc = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)
    end = tl.minimum(keys[END], m0 + BLOCK_Q) if CAUSAL else keys[END]
    for n0 in range(keys[BEGIN] // BLOCK_K * BLOCK_K, end, BLOCK_K):
        n = n0 + tl.arange(0, BLOCK_K)
        k = _load(k_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
        v = _load(v_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
        bias = tl.load(bias_ptr + bias_starts[:, None] + n[None, :]).to(tl.float32)
        s = _dot(q, tl.trans(k)) * scale + bias
        on_edge = n0 + BLOCK_K > (m0 if CAUSAL else end)
        if offsets_ptr is not None:
            on_edge = on_edge | (n0 < keys[BEGIN])
        if on_edge:
            s = tl.where(_visible(keys, m, n, CAUSAL), s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, 1) * LOG2E)
        p = tl.exp2(s * LOG2E - new_top[:, None])
        decay = tl.exp2(top - new_top)
        total = total * decay + tl.sum(p, 1)
        acc = _dot(p.to(v.dtype), v, acc * decay[:, None])
        top = new_top
    attends = _inside(queries, m) & (total != 0)
    total = tl.where(attends, total, 1.0)
    _store(out_ptr, OUT_STRIDE, queries, m, acc / total[:, None], D, BLOCK_D)
    # +inf on the other rows makes their probabilities zero in the backward pass, with no mask.
    tl.store(lse_ptr + _statistics_start(lse_side) + m, tl.where(attends, top + tl.log2(total), float("inf")))


# fmt: off
@attention_kernel
def attention_backward_q(
    q_ptr, k_ptr, v_ptr, bias_ptr, out_ptr, dout_ptr, lse_ptr, delta_ptr, dq_ptr, dbias_ptr,
    bias_rows_ptr, q_starts_ptr, k_starts_ptr, offsets_ptr, scale, bias_height, bias_side, lse_side, q_rows, k_rows,
    Q_STRIDE: tl.constexpr, KV_STRIDE: tl.constexpr, OUT_STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    # fmt: on
    if _owns_padding():
        _clear_padding(dq_ptr, Q_STRIDE, q_starts_ptr, q_rows, BLOCK_Q, D, BLOCK_D)
        return
    queries, keys = _spans(q_starts_ptr, k_starts_ptr, offsets_ptr, bias_rows_ptr, lse_side, bias_side)
    m0, idle = _own_tile(queries, BLOCK_Q)
    if idle:
        return
    m = m0 + tl.arange(0, BLOCK_Q)
    q = _load(q_ptr, Q_STRIDE, queries, m, D, BLOCK_D)
    dout = _load(dout_ptr, OUT_STRIDE, queries, m, D, BLOCK_D)
    out = _load(out_ptr, OUT_STRIDE, queries, m, D, BLOCK_D)
    delta = tl.sum(out.to(tl.float32) * dout.to(tl.float32), 1)
    tl.store(delta_ptr + _statistics_start(lse_side) + m, delta)
    lse = tl.load(lse_ptr + _statistics_start(lse_side) + m)
    bias_starts = _bias_row_starts(bias_rows_ptr, queries, m, bias_height, bias_side)
    dq = tl.zeros([BLOCK_Q, BLOCK_D], tl.float32)
    end = tl.minimum(keys[END], m0 + BLOCK_Q) if CAUSAL else keys[END]
    for n0 in range(keys[BEGIN] // BLOCK_K * BLOCK_K, end, BLOCK_K):
        n = n0 + tl.arange(0, BLOCK_K)
        k = _load(k_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
        v = _load(v_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
        cells = bias_starts[:, None] + n[None, :]
        bias = tl.load(bias_ptr + cells).to(tl.float32)
        p = tl.exp2((_dot(q, tl.trans(k)) * scale + bias) * LOG2E - lse[:, None])
        ds = tl.where(_visible(keys, m, n, CAUSAL), p * (_dot(dout, tl.trans(v)) - delta[:, None]), 0.0)
        if bias_rows_ptr is None:
            tl.atomic_add(dbias_ptr + cells, ds, sem="relaxed")
        else:  # Absent queries would add only zeros, but all to one row, where they would queue.
            tl.atomic_add(dbias_ptr + cells, ds, mask=_inside(queries, m)[:, None], sem="relaxed")
        dq = _dot(ds.to(k.dtype), k, dq)
    _store(dq_ptr, Q_STRIDE, queries, m, dq * scale, D, BLOCK_D)


# fmt: off
@attention_kernel
def attention_backward_kv(
    q_ptr, k_ptr, v_ptr, bias_ptr, dout_ptr, lse_ptr, delta_ptr, dk_ptr, dv_ptr,
    bias_rows_ptr, q_starts_ptr, k_starts_ptr, offsets_ptr, scale, bias_height, bias_side, lse_side, q_rows, k_rows,
    Q_STRIDE: tl.constexpr, KV_STRIDE: tl.constexpr, OUT_STRIDE: tl.constexpr, CAUSAL: tl.constexpr,
    D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_K: tl.constexpr,
):
    # fmt: on
    # Tiles are [key, query] here, so that both accumulating products take them untransposed. Reading self-attention's
    # bias from a transposed copy, and the statistics unmasked, takes 30% off this kernel.
    if _owns_padding():
        _clear_padding(dk_ptr, KV_STRIDE, k_starts_ptr, k_rows, BLOCK_K, D, BLOCK_D)
        _clear_padding(dv_ptr, KV_STRIDE, k_starts_ptr, k_rows, BLOCK_K, D, BLOCK_D)
        return
    queries, keys = _spans(q_starts_ptr, k_starts_ptr, offsets_ptr, bias_rows_ptr, lse_side, bias_side)
    n0, idle = _own_tile(keys, BLOCK_K)
    if idle:
        return
    n = n0 + tl.arange(0, BLOCK_K)
    k = _load(k_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
    v = _load(v_ptr, KV_STRIDE, keys, n, D, BLOCK_D)
    dk = tl.zeros([BLOCK_K, BLOCK_D], tl.float32)
    dv = tl.zeros([BLOCK_K, BLOCK_D], tl.float32)
    begin = tl.maximum(queries[BEGIN], n0) if CAUSAL else queries[BEGIN]
    for m0 in range(begin // BLOCK_Q * BLOCK_Q, queries[END], BLOCK_Q):
        m = m0 + tl.arange(0, BLOCK_Q)
        q = _load(q_ptr, Q_STRIDE, queries, m, D, BLOCK_D)
        dout = _load(dout_ptr, OUT_STRIDE, queries, m, D, BLOCK_D)
        lse = tl.load(lse_ptr + _statistics_start(lse_side) + m)
        delta = tl.load(delta_ptr + _statistics_start(lse_side) + m)
        if bias_rows_ptr is None:
            cells = _bias_row_starts(None, keys, n, bias_height, bias_side)[:, None] + m[None, :]
        else:
            cells = _bias_row_starts(bias_rows_ptr, queries, m, bias_height, bias_side)[None, :] + n[:, None]
        bias = tl.load(bias_ptr + cells).to(tl.float32)
        p = tl.exp2((_dot(k, tl.trans(q)) * scale + bias) * LOG2E - lse[None, :])
        if CAUSAL:
            p = tl.where(n[:, None] <= m[None, :], p, 0.0)
        dv = _dot(p.to(dout.dtype), dout, dv)
        ds = p * (_dot(v, tl.trans(dout)) - delta[None, :])
        dk = _dot(ds.to(q.dtype), q, dk)
    _store(dk_ptr, KV_STRIDE, keys, n, dk * scale, D, BLOCK_D)
    _store(dv_ptr, KV_STRIDE, keys, n, dv, D, BLOCK_D)


@triton.jit
def attention_prepare_bias(bias_ptr, transposed_ptr, dbias_ptr, side, BLOCK: tl.constexpr):
    """Transposes self-attention's bias for `attention_backward_kv`, and clears its gradient."""
    head_start = tl.program_id(2) * side * side
    row = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    column = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    tl.store(transposed_ptr + head_start + column * side + row, tl.load(bias_ptr + head_start + row * side + column))
    tl.store(dbias_ptr + head_start + row * side + column, tl.zeros([BLOCK, BLOCK], tl.float32))


class _Layout(NamedTuple):
    """The arguments that the three attention kernels share, in their order."""

    bias_rows: Tensor | None
    q_starts: Tensor
    k_starts: Tensor
    offsets: Tensor | None
    scale: float
    bias_height: int
    bias_side: int
    lse_side: int  # Softmax statistics kept for each segment and head.
    q_rows: int
    k_rows: int


def _split(q_or_qkv: Tensor, kv: Tensor | None) -> tuple[Tensor, ...]:
    return q_or_qkv.unbind(1) if kv is None else (q_or_qkv, *kv.unbind(1))


def _grid(segments: Segments, *, shifted: bool, side: int, heads: int) -> tuple[int, int, int]:
    """A `shifted` segment may start anywhere inside its first tile, and so reach into one more."""
    # The head is the slowest axis, so that one head's bias stays in L2 for the whole batch.
    reach = min(segments.longest + (OWN_BLOCK - 1 if shifted else 0), side)
    return max(triton.cdiv(reach, OWN_BLOCK), 1), segments.count + 1, heads


def _check(q: Tensor, bias: Tensor, keys: Segments) -> None:
    check_dtype("attention", q)
    if q.shape[2] % 16 or q.shape[2] > 128:
        raise ValueError(f"the Triton attention kernel takes heads of 16, 32, ... 128, not {q.shape[2]}")
    if bias.shape[2] % BIAS_ALIGNMENT:
        raise ValueError(f"the bias's side must be a multiple of {BIAS_ALIGNMENT}, not {bias.shape[2]}: see bias_side")
    if not 0 < bias.numel() < 2**31:
        raise ValueError(f"the bias must have from 1 to 2**31 - 1 elements, but its shape is {list(bias.shape)}")
    if keys.count > MAX_SEGMENTS:
        raise ValueError(f"the Triton attention kernel takes up to {MAX_SEGMENTS} segments, not {keys.count}")


def _settings(q: Tensor, *, is_self: bool, causal: bool) -> dict[str, int]:
    # Tiles, warps and stages are the best of a sweep on an H100, at 16 heads of 64 and 640 tokens. Larger rows get
    # fewer stages, to fit an A100's shared memory.
    _, heads, width = q.shape
    block_d = triton.next_power_of_2(width)
    row_bytes = block_d * q.element_size()
    stages = 1
    if row_bytes <= 128:
        stages = 3
    elif row_bytes <= 256:
        stages = 2
    return {
        "Q_STRIDE": heads * width * (3 if is_self else 1),
        "KV_STRIDE": heads * width * (3 if is_self else 2),
        "OUT_STRIDE": heads * width,
        "CAUSAL": causal,
        "D": width,
        "BLOCK_D": block_d,
        "num_warps": 4 if q.element_size() == 2 else 8,
        "num_stages": stages,
    }


def _bias_for_backward(bias: Tensor, *, is_self: bool) -> tuple[Tensor, Tensor]:
    """The bias as `attention_backward_kv` reads it, and zeros to which its gradient is added."""
    if not is_self:
        return bias, torch.zeros_like(bias, dtype=torch.float32)
    heads, side, _ = bias.shape
    transposed = torch.empty_like(bias)
    dbias = torch.empty_like(bias, dtype=torch.float32)
    tiles = side // BIAS_ALIGNMENT
    attention_prepare_bias[tiles, tiles, heads](bias, transposed, dbias, side, BIAS_ALIGNMENT)
    return transposed, dbias


class Attention(torch.autograd.Function):
    """Self-attention takes qkv, with no `kv` or `bias_rows`, so that its gradient is written as one tensor."""

    @staticmethod
    def forward(ctx: Any, q_or_qkv: Tensor, kv: Tensor | None, bias: Tensor, pattern: Pattern) -> Tensor:
        queries = pattern.queries
        keys = pattern.keys
        q_or_qkv = q_or_qkv.contiguous()
        bias = bias.contiguous()
        kv, bias_rows, offsets = contiguous(kv, pattern.bias_rows, keys.offsets)
        q, k, v = _split(q_or_qkv, kv)
        _check(q, bias, keys)
        heads, bias_height, bias_side = bias.shape
        is_self = kv is None
        shifted = offsets is not None
        lse_side = bias_side if is_self else triton.cdiv(queries.longest, OWN_BLOCK) * OWN_BLOCK
        ctx.query_grid = _grid(queries, shifted=shifted and is_self, side=lse_side, heads=heads)
        ctx.key_grid = _grid(keys, shifted=shifted, side=bias_side, heads=heads)
        ctx.settings = _settings(q, is_self=is_self, causal=pattern.causal)
        ctx.layout = _Layout(
            bias_rows=bias_rows,
            q_starts=queries.starts.contiguous(),
            k_starts=keys.starts.contiguous(),
            offsets=offsets,
            scale=float(pattern.scale),
            bias_height=bias_height,
            bias_side=bias_side,
            lse_side=lse_side,
            q_rows=len(q),
            k_rows=len(k),
        )
        out = q.new_empty(q.shape)
        lse = q.new_empty(queries.count, heads, lse_side, dtype=torch.float32)
        attention_forward[ctx.query_grid](
            q, k, v, bias, out, lse, *ctx.layout, BLOCK_Q=OWN_BLOCK, BLOCK_K=64, **ctx.settings
        )
        ctx.save_for_backward(q_or_qkv, kv, bias, out, lse)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor | None, ...]:
        q_or_qkv, kv, bias, out, lse = ctx.saved_tensors
        dout = dout.contiguous()
        dq_or_dqkv = torch.empty_like(q_or_qkv)
        dkv = None if kv is None else torch.empty_like(kv)
        qkv = _split(q_or_qkv, kv)
        dq, dk, dv = _split(dq_or_dqkv, dkv)
        delta = torch.empty_like(lse)
        bias_for_keys, dbias = _bias_for_backward(bias, is_self=kv is None)
        attention_backward_q[ctx.query_grid](
            *qkv, bias, out, dout, lse, delta, dq, dbias, *ctx.layout, BLOCK_Q=OWN_BLOCK, BLOCK_K=32, **ctx.settings
        )
        attention_backward_kv[ctx.key_grid](
            *qkv, bias_for_keys, dout, lse, delta, dk, dv, *ctx.layout, BLOCK_Q=32, BLOCK_K=OWN_BLOCK, **ctx.settings
        )
        return dq_or_dqkv, dkv, dbias.to(bias.dtype), None
