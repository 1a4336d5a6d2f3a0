import pytest
import torch

from mi_fast.kernels import cases
from mi_fast.kernels import option_logprobs as module
from mi_fast.kernels.option_logprobs import option_logprobs
from tests.kernels.helpers import assert_reference_matches


@pytest.mark.parametrize("chunk_logits", [1, 3 * 128, 1 << 20])
def test_reference_matches_the_whole_softmax(chunk_logits, monkeypatch):
    def naive(hidden, embedding, edge_nodes, edge_tokens):
        weights = (hidden / 8 @ embedding[:100].T).exp()
        return (weights / weights.sum(1, keepdim=True)).log()[edge_nodes, edge_tokens]

    monkeypatch.setattr(module, "CPU_CHUNK_LOGITS", chunk_logits)
    assert_reference_matches(cases.option_logprobs_case(11, 40, 100, 16), naive)


def test_a_nodes_probabilities_sum_to_one_despite_padding_and_large_logits(device, mode):
    hidden, embedding = 30 * torch.randn(2, 16, device=device), torch.randn(192, 16, device=device)
    embedding[130:] = torch.nan
    tokens = torch.arange(130, device=device)
    logprobs = option_logprobs(hidden, embedding, 130, torch.ones_like(tokens), tokens)
    assert logprobs.exp().sum().item() == pytest.approx(1, abs=1e-3)
