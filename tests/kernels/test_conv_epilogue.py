import torch
import torch.nn.functional as F

from mi_fast.kernels.conv_epilogue import conv_epilogue
from tests.kernels.helpers import assert_reference_matches, each_case


@each_case("conv_epilogue")
def test_reference_matches_the_formula(case):
    def naive(x, bias, residual=0):
        total = x + bias + residual
        return total * (total > 0)

    assert_reference_matches(case, naive)


def test_a_residual_block_keeps_its_layout_and_gradients(device, mode):
    image = torch.randn(2, 8, 3, 5, device=device).to(memory_format=torch.channels_last).requires_grad_()
    weight, bias = (torch.randn(shape, device=device, requires_grad=True) for shape in ((8, 8, 1, 1), (8,)))
    fused = conv_epilogue(F.conv2d(image, weight), bias, image)
    plain = (F.conv2d(image, weight) + bias[:, None, None] + image).relu()
    assert fused.is_contiguous(memory_format=torch.channels_last)
    got, expected = (torch.autograd.grad(out.square().sum(), (image, weight, bias)) for out in (fused, plain))
    torch.testing.assert_close([fused, *got], [plain, *expected], rtol=1e-4, atol=1e-4)


def test_a_nan_is_not_hidden(device, mode):
    x = torch.full((1, 4, 1, 1), torch.nan, device=device)
    assert conv_epilogue(x, torch.zeros(4, device=device), None).isnan().all()
