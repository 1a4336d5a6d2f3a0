from dataclasses import replace

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from mi_fast.kernels import cases
from mi_fast.kernels.residual_norm import residual_norm
from tests.kernels.helpers import assert_reference_matches, each_case, naive_layer_norm


def kept(rows, width, dropout, device):
    """The mask that the next call of this shape would draw, times its scale."""
    ones = torch.ones(rows, width, device=device)
    return residual_norm(ones, None, None, (ones[0], ones[0]), dropout)[0]


def naive(branch, weight, bias, *rest, mask=1):
    residual = rest[0] if len(rest) % 2 else 0
    stream = residual + mask * (naive_layer_norm(branch, *rest[-2:]) if len(rest) > 1 else branch)
    return stream, naive_layer_norm(stream, weight, bias)


@each_case("residual_norm")
def test_reference_matches_the_formula(case):
    def with_bias(branch, *rest):
        return naive(branch + rest[-1], *rest[:-1])

    assert_reference_matches(case, with_bias if "biased" in case.label else naive)


def test_dropout_drops_its_share_independently(device, mode):
    scaled = kept(256, 200, 0.25, device)
    torch.testing.assert_close(scaled.unique(), torch.tensor([0, 4 / 3], device=device))
    centred = (scaled == 0).float() - 0.25
    sigma = 0.25 * 0.75 / centred.numel() ** 0.5
    assert centred.mean().abs() < 4 * (0.25 * 0.75 / centred.numel()) ** 0.5
    for shift in (1, 2, 3, 4, 50, 64, 200, 8 * 200):  # Within a draw of four, across draws, rows and tiles.
        assert (centred.flatten() * centred.flatten().roll(shift)).mean().abs() < 4 * sigma


def test_masks_follow_the_generator(device, mode):
    torch.manual_seed(1)
    first, second = kept(9, 48, 0.5, device), kept(9, 48, 0.5, device)
    torch.manual_seed(1)
    assert torch.equal(kept(9, 48, 0.5, device), first)
    assert not torch.equal(second, first)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_backward_uses_the_mask_of_forward(checkpointed, device, mode):
    case = cases.residual_norm_case(75, 200, dropout=0.3)
    inputs = case.inputs(device, torch.float32)
    torch.manual_seed(1)
    mask = kept(75, 200, 0.3, device)
    expected = replace(case, call=lambda *inputs: naive(*inputs, mask=mask)).run(inputs)
    torch.manual_seed(1)
    call = (lambda *inputs: checkpoint(case.call, *inputs, use_reentrant=False)) if checkpointed else case.call
    torch.testing.assert_close(replace(case, call=call).run(inputs), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("used", [0, 1], ids=["stream", "normed"])
def test_either_output_may_go_unused(used, device, mode):
    case = cases.residual_norm_case(5, 48)
    inputs = case.inputs(device, torch.float32)
    got, expected = (
        torch.autograd.grad(call(*inputs)[used].sin().sum(), inputs, materialize_grads=True)
        for call in (case.call, naive)
    )
    torch.testing.assert_close(got, expected, rtol=1e-4, atol=1e-4)


def test_a_dropout_of_one_is_refused():
    with pytest.raises(ValueError, match="below 1"):
        kept(2, 4, 1.0, "cpu")
