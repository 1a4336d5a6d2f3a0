import pytest
import torch
import torch.nn.functional as F

from mi_fast.kernels.cases import Case
from mi_fast.kernels.fp8_linear import fp8_linear

SHAPES = [(37, 32), (48, 32), (48,)]


def rounded(tensor, mantissa_bits, lowest_exponent, limit):
    """Scales the largest magnitude to `limit`, and rounds to a float with that many bits."""
    scale = tensor.abs().max().float() / limit
    step = 2 ** ((tensor / scale).abs().log2().floor().clamp(min=lowest_exponent) - mantissa_bits)
    return (tensor / scale / step).round() * step * scale


def test_forward_rounds_to_e4m3_and_gradients_to_e5m2():
    x, weight, bias = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in SHAPES)
    out = fp8_linear(x, weight, bias)
    dout = torch.randn_like(out)
    x8, weight8, dout8 = rounded(x, 3, -6, 448), rounded(weight, 3, -6, 448), rounded(dout, 2, -14, 57344)
    expected = [x8 @ weight8.T + bias, dout8 @ weight8, dout8.T @ x8, dout.sum(0)]
    torch.testing.assert_close([out, *torch.autograd.grad(out, (x, weight, bias), dout)], expected)


@pytest.mark.parametrize("device_name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("has_bias", [False, True])
def test_results_are_near_the_plain_product(device_name, dtype, has_bias):
    if device_name == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs compute capability 8.9")
    fp8, plain = (Case("fp8_linear", "", call, SHAPES[: 2 + has_bias]) for call in (fp8_linear, F.linear))
    for got, want in zip(fp8.run(fp8.inputs(device_name, dtype)), plain.run(plain.inputs(device_name, torch.float64))):
        assert got.dtype == dtype
        assert (got - want).norm() < 0.08 * want.norm()


def test_zeros_stay_zeros():
    assert not fp8_linear(torch.zeros(3, 16), torch.zeros(16, 16), None).any()


def test_unaligned_widths_are_refused():
    with pytest.raises(ValueError, match="multiples of 16"):
        fp8_linear(torch.zeros(3, 20), torch.zeros(16, 20), None)
