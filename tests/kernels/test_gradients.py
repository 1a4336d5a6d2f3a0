import pytest
import torch

from mi_fast.kernels.gradients import new_gradient, write_gradients


class Double(torch.autograd.Function):
    written = []  # noqa: RUF012

    @staticmethod
    def forward(ctx, weight):
        ctx.save_for_backward(weight)
        return 2 * weight

    @staticmethod
    def backward(ctx, dout):
        gradient = torch.mul(dout, 2, out=new_gradient(*ctx.saved_tensors))
        Double.written.append(gradient.data_ptr())
        return gradient


RAMP = torch.arange(9.0).view(3, 3)
LOSSES = {
    "once": lambda w: (Double.apply(w) * RAMP).sum(),
    "twice": lambda w: (Double.apply(w) * RAMP).sum() + Double.apply(w).square().sum(),
    "also by torch": lambda w: (Double.apply(w) * RAMP).sum() + w.square().sum(),
    "reshaped": lambda w: (Double.apply(w.view(9)) * RAMP.view(9)).sum(),
    "transposed": lambda w: (Double.apply(w.T) * RAMP).sum(),
    "in part": lambda w: Double.apply(w[:2]).square().sum(),
}


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_places_hold_what_autograd_gives(loss):
    weight, unused = torch.randn(3, 3, requires_grad=True), torch.randn(2, requires_grad=True)
    places = [torch.full((3, 3), torch.nan), torch.full((2,), torch.nan)]
    write_gradients(loss(weight), [weight, unused], places)
    torch.testing.assert_close(places, [*torch.autograd.grad(loss(weight), weight), torch.zeros(2)])


def test_an_op_writes_in_place_only_under_write_gradients():
    weight, place = torch.randn(3, 3, requires_grad=True), torch.zeros(3, 3)
    write_gradients(LOSSES["once"](weight), [weight], [place])
    assert Double.written[-1] == place.data_ptr()
    LOSSES["once"](weight).backward()
    assert Double.written[-1] != place.data_ptr()
