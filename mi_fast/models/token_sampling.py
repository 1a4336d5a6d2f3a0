"""Draws the next token, by the same rule in every family."""

import torch
from torch import Tensor

from mi_fast.models.decoding import Decoding

NOT_FINITE = "the model's output is not finite: its weights hold NaN, or overflow in this precision"


def keep_one_sample(allowed: Tensor, uniform: Tensor, settings: Decoding) -> Tensor:
    """Bans all tokens but the one at `uniform` in the cumulative distribution."""
    vocabulary_size = allowed.shape[1]
    top_k = min(settings.top_k or vocabulary_size, vocabulary_size)
    values, tokens = allowed.topk(top_k)
    weights = (values / settings.temperature).softmax(dim=1)
    weight_of_better_tokens = weights.cumsum(dim=1) - weights
    weights = weights * (weight_of_better_tokens < settings.top_p)

    # Summed in the order of the ids, so that rounding which swaps two near-equal tokens changes nothing.
    weights_by_id = torch.zeros_like(allowed, dtype=torch.float64).scatter_(1, tokens, weights.double())
    cumulative = weights_by_id.cumsum(dim=1)
    threshold = uniform[:, None] * cumulative[:, -1:]
    chosen = (cumulative <= threshold).sum(dim=1, keepdim=True).clamp(max=vocabulary_size - 1)
    return torch.full_like(allowed, -torch.inf).scatter_(1, chosen, allowed.gather(1, chosen))
