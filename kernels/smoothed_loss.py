"""Label-smoothed cross-entropy, as fairseq defines it.

With u = smoothing / (V - 1), a token's loss is (1 - smoothing - u) * -log p(target) + u * sum(-log p).
"""

import torch
from torch import Tensor

from mi_fast.kernels import backend
from mi_fast.kernels.checks import at_least_fp32, expect


def smoothed_loss(logits: Tensor, targets: Tensor, vocabulary_size: int, smoothing: float) -> Tensor:
    """The loss summed over tokens, in at least fp32. logits: [N, padded vocabulary]; targets: long [N].

    Columns from `vocabulary_size` on, and rows whose target is -1, take no part.
    """
    expect("logits", logits, (None, None))
    expect("targets", targets, (len(logits),), torch.long)
    if not 2 <= vocabulary_size <= logits.shape[1]:
        raise ValueError(f"vocabulary_size must be from 2 to the logits' {logits.shape[1]}, not {vocabulary_size}")
    if not 0 <= smoothing < 1:
        raise ValueError(f"smoothing must be at least 0 and below 1, not {smoothing}")
    uniform_weight = smoothing / (vocabulary_size - 1)
    target_weight = 1 - smoothing - uniform_weight
    if backend.choose("smoothed_loss", logits.device) == "triton":
        from mi_fast.kernels.smoothed_loss_triton import SmoothedLoss

        return SmoothedLoss.apply(logits, targets, vocabulary_size, target_weight, uniform_weight)
    compute = backend.plain("smoothed_loss", logits.device, reference)
    return compute(logits, targets, vocabulary_size, target_weight, uniform_weight)


def reference(
    logits: Tensor, targets: Tensor, vocabulary_size: int, target_weight: float, uniform_weight: float
) -> Tensor:
    logprobs = logits[:, :vocabulary_size].log_softmax(1, dtype=at_least_fp32(logits.dtype))
    losses = -target_weight * logprobs.gather(1, targets.clamp(min=0)[:, None])[:, 0]
    if uniform_weight > 0:
        losses = losses - uniform_weight * logprobs.sum(1)
    return torch.where(targets >= 0, losses, 0).sum()
