import torch
import torch.nn.functional as F

from mi_fast.kernels.gradients import write_gradients
from mi_fast.kernels.linear import linear
from mi_fast.kernels.tied_embedding import tied_embedding


def test_gradient_is_that_of_a_lookup_and_a_product(mode, device):
    table = torch.randn(9, 16, device=device, requires_grad=True)
    ids = torch.tensor([3, 8, 3, 0, 3, 8], device=device)
    (expected,) = torch.autograd.grad(F.linear(F.embedding(ids, table).sin(), table).square().sum(), table)

    rows, output_weight = tied_embedding(table, ids)
    place = torch.empty_like(table)
    write_gradients(linear(rows.sin(), output_weight).square().sum(), [table], [place])
    torch.testing.assert_close(place, expected, rtol=1e-4, atol=1e-4)
