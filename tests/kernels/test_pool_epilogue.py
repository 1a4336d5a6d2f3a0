import torch
import torch.nn.functional as F

from mi_fast.kernels.pool_epilogue import pool_epilogue
from tests.kernels.helpers import assert_reference_matches, each_case


@each_case("pool_epilogue")
def test_reference_matches_pooling_after_the_relu(case):
    def naive(x, shift):
        return F.max_pool2d((x + shift).relu().permute(0, 3, 1, 2), 3, 2, 1).permute(0, 2, 3, 1)

    assert_reference_matches(case, naive)


def test_a_nan_is_not_hidden(device, mode):
    x = torch.ones(1, 4, 2, 2, device=device)
    x[:, :, 0, 1] = torch.nan
    assert pool_epilogue(x, torch.zeros(4, device=device)).isnan().all()
