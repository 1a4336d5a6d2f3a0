"""Log-probabilities of a trie's edges under the full-vocabulary softmax, with no [nodes, vocabulary] tensor."""

import torch
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import at_least_fp32, expect
from mi_fast.kernels.packed_weights import PackedWeights
from mi_fast.kernels.product_native import multiply

# Logits that the reference holds at a time. Every chunk reads the whole embedding, so chunks cannot be tiny.
CPU_CHUNK_LOGITS = 1 << 22
GPU_CHUNK_LOGITS = 1 << 26


@torch.no_grad()
def option_logprobs(
    hidden: Tensor, embedding: Tensor | PackedWeights, vocabulary_size: int, edge_nodes: Tensor, edge_tokens: Tensor
) -> Tensor:
    """log_softmax(hidden @ embedding[:vocabulary_size].T)[edge_nodes, edge_tokens], in at least fp32.

    hidden: [nodes, d]; embedding: [padded vocabulary, d]; edge_nodes, edge_tokens: long [E], in any order.
    Inference only.
    """
    expect("hidden", hidden, (None, None))
    if isinstance(embedding, Tensor):
        expect("embedding", embedding, (None, hidden.shape[1]), hidden.dtype)
    expect("edge_nodes", edge_nodes, (None,), torch.long)
    expect("edge_tokens", edge_tokens, (len(edge_nodes),), torch.long)
    rows = embedding.shape[0]
    if not 1 <= vocabulary_size <= rows:
        raise ValueError(f"vocabulary_size must be from 1 to the embedding's {rows}, not {vocabulary_size}")
    if isinstance(embedding, Tensor) and backend.choose("option_logprobs", hidden.device) == "triton":
        from mi_fast.kernels.option_logprobs_triton import score_edges

        return score_edges(hidden, embedding[:vocabulary_size], edge_nodes, edge_tokens)
    return reference(hidden, embedding, vocabulary_size, edge_nodes, edge_tokens)


def all_logprobs(hidden: Tensor, embedding: Tensor | PackedWeights, vocabulary_size: int) -> Tensor:
    """[rows, vocabulary_size], in at least fp32."""
    wide = at_least_fp32(hidden.dtype)
    # In bf16, logits above 16 would come in steps of 0.125, and tie.
    if isinstance(embedding, PackedWeights):
        logits = multiply(hidden, embedding, out_dtype=wide)
    elif hidden.is_cuda and hidden.dtype != wide:
        logits = torch.mm(hidden, embedding.T, out_dtype=wide)
    else:
        logits = hidden @ embedding.T
    # Masked and not cut off: an odd width would cost a GPU its aligned product, and any device a copy.
    logits[:, vocabulary_size:] = -torch.inf
    return logits.log_softmax(1, dtype=wide)[:, :vocabulary_size]


def reference(
    hidden: Tensor, embedding: Tensor | PackedWeights, vocabulary_size: int, edge_nodes: Tensor, edge_tokens: Tensor
) -> Tensor:
    out = hidden.new_zeros(len(edge_nodes), dtype=at_least_fp32(hidden.dtype))
    most_logits = CPU_CHUNK_LOGITS if hidden.is_cpu else GPU_CHUNK_LOGITS
    chunk = max(most_logits // embedding.shape[0], 1)
    for first in range(0, len(hidden), chunk):
        logprobs = all_logprobs(hidden[first : first + chunk], embedding, vocabulary_size)
        # Every edge is looked up in every chunk: picking out the chunk's own would wait for the device.
        nodes = (edge_nodes - first).clamp(0, len(logprobs) - 1)
        is_in_chunk = nodes + first == edge_nodes
        out = torch.where(is_in_chunk, logprobs[nodes, edge_tokens], out)
    return out
