# mypy: disable-error-code="no-untyped-def"
"""The output projection fused with its log-sum-exp, then one dot product for each edge. No logit is stored."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from mi_fast.kernels.launch import check_dtype, processors

BLOCK_NODES = 128
BLOCK_V = 128
BLOCK_EDGES = 16
BLOCK_D_BYTES = 128  # Three stages of both tiles then take 96 KB of shared memory.
PROGRAMS_PER_PROCESSOR = 4


@triton.jit
def _load_rows(ptr, rows, present, first, D: tl.constexpr, BLOCK_D: tl.constexpr):
    columns = first + tl.arange(0, BLOCK_D)[None, :]
    mask = present[:, None]
    if D % BLOCK_D != 0:
        mask = mask & (columns < D)
    return tl.load(ptr + rows.to(tl.int64)[:, None] * D + columns, mask=mask, other=0.0)


# fmt: off
@triton.jit(do_not_specialize=["nodes", "vocabulary_size"])
def option_logprobs_normalizer(
    hidden_ptr, embedding_ptr, lse_ptr, nodes, vocabulary_size,
    D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_NODES: tl.constexpr, BLOCK_V: tl.constexpr,
):
    # fmt: on
    node = tl.program_id(0) * BLOCK_NODES + tl.arange(0, BLOCK_NODES)
    split = tl.program_id(1)
    splits = tl.num_programs(1)
    top = tl.full([BLOCK_NODES], float("-inf"), tl.float32)
    total = tl.zeros([BLOCK_NODES], tl.float32)
    for token0 in range(split * BLOCK_V, vocabulary_size, splits * BLOCK_V):
        token = token0 + tl.arange(0, BLOCK_V)
        logits = tl.zeros([BLOCK_NODES, BLOCK_V], tl.float32)
        for first in range(0, D, BLOCK_D):
            hidden = _load_rows(hidden_ptr, node, node < nodes, first, D, BLOCK_D)
            words = _load_rows(embedding_ptr, token, token < vocabulary_size, first, D, BLOCK_D)
            logits = tl.dot(hidden, tl.trans(words), logits, input_precision="ieee")
        logits = tl.where((token < vocabulary_size)[None, :], logits, float("-inf"))
        new_top = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), 1)
        top = new_top
    tl.store(lse_ptr + node * splits + split, top + tl.log(total), mask=node < nodes)


# fmt: off
@triton.jit(
    do_not_specialize=["edges", "nodes", "vocabulary_size"],
    do_not_specialize_on_alignment=["edge_nodes_ptr", "edge_tokens_ptr"],
)
def option_logprobs_edges(
    hidden_ptr, embedding_ptr, lse_ptr, edge_nodes_ptr, edge_tokens_ptr, out_ptr, edges, nodes, vocabulary_size,
    D: tl.constexpr, BLOCK_D: tl.constexpr, BLOCK_EDGES: tl.constexpr,
):
    # fmt: on
    edge = tl.program_id(0) * BLOCK_EDGES + tl.arange(0, BLOCK_EDGES)
    node = tl.load(edge_nodes_ptr + edge, mask=edge < edges, other=-1)
    token = tl.load(edge_tokens_ptr + edge, mask=edge < edges, other=-1)
    present = (node >= 0) & (node < nodes) & (token >= 0) & (token < vocabulary_size)
    products = tl.zeros([BLOCK_EDGES, BLOCK_D], tl.float32)
    for first in range(0, D, BLOCK_D):
        hidden = _load_rows(hidden_ptr, node, present, first, D, BLOCK_D).to(tl.float32)
        products += hidden * _load_rows(embedding_ptr, token, present, first, D, BLOCK_D).to(tl.float32)
    lse = tl.load(lse_ptr + node, mask=present, other=float("nan"))
    tl.store(out_ptr + edge, tl.sum(products, 1) - lse, mask=edge < edges)


def score_edges(hidden: Tensor, words: Tensor, edge_nodes: Tensor, edge_tokens: Tensor) -> Tensor:
    """`words` is the embedding without its padding. An edge whose node or token does not exist gets NaN."""
    check_dtype("option_logprobs", hidden)
    hidden = hidden.contiguous()
    words = words.contiguous()
    nodes, width = hidden.shape
    edges = len(edge_nodes)
    block_d = BLOCK_D_BYTES // hidden.element_size()
    sizes = {"nodes": nodes, "vocabulary_size": len(words), "D": width, "BLOCK_D": block_d}

    # Programs share out the vocabulary, so that a few nodes fill the GPU too. Each must get at least one block.
    node_tiles = triton.cdiv(nodes, BLOCK_NODES)
    splits = triton.cdiv(processors(hidden.device) * PROGRAMS_PER_PROCESSOR, max(node_tiles, 1))
    splits = min(splits, triton.cdiv(len(words), BLOCK_V))
    lse_by_split = hidden.new_empty(nodes, splits, dtype=torch.float32)
    out = hidden.new_empty(edges, dtype=torch.float32)
    option_logprobs_normalizer[node_tiles, splits](
        hidden, words, lse_by_split, **sizes, BLOCK_NODES=BLOCK_NODES, BLOCK_V=BLOCK_V, num_warps=8, num_stages=3
    )
    option_logprobs_edges[(triton.cdiv(edges, BLOCK_EDGES),)](
        hidden_ptr=hidden,
        embedding_ptr=words,
        lse_ptr=lse_by_split.logsumexp(1),
        edge_nodes_ptr=edge_nodes.contiguous(),
        edge_tokens_ptr=edge_tokens.contiguous(),
        out_ptr=out,
        edges=edges,
        **sizes,
        BLOCK_EDGES=BLOCK_EDGES,
    )
    return out
