import pytest
import torch

from mi_fast.kernels import cases
from mi_fast.kernels.absorbed_attention import absorbed_attention
from tests.kernels.helpers import assert_reference_matches


@pytest.mark.parametrize(("lengths", "padding"), [([0, 3, 1, 2], 3), ([2, 2], 0)])
def test_reference_matches_attention_over_projected_states(lengths, padding):
    heads, width = 2, 8

    def naive(q, kv_weight, kv_bias, states, bias, *_):
        keys, values = (states @ kv_weight.T + kv_bias).unflatten(2, (2, heads, width)).unbind(2)
        bias = bias.unflatten(1, (max(lengths), heads))
        places = [(sample, position) for sample, length in enumerate(lengths) for position in range(length)]
        rows = []
        for query, (sample, position) in zip(q, places):
            scores = torch.einsum("hd,khd->hk", query, keys[sample]) / (2 * heads * width * width) ** 0.5
            rows.append(torch.einsum("hk,khd->hd", (scores + bias[sample, position]).softmax(1), values[sample]))
        return torch.stack(rows)

    assert_reference_matches(cases.absorbed_attention_case(lengths, 7, heads, width, padding), naive)


def test_a_wholly_masked_sample_stays_finite(device, mode):
    case = cases.absorbed_attention_case([1, 1], 5, 1, 16)
    q, kv_weight, kv_bias, states, bias, *_ = case.inputs(device, torch.float32)
    masked = torch.full_like(bias, torch.finfo(bias.dtype).min / 2)
    out = absorbed_attention(q, kv_weight, kv_bias, states, masked, None, 0.1)
    assert all(tensor.isfinite().all() for tensor in (out, *torch.autograd.grad(out.sum(), (q, kv_weight, states))))
