from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

from mi_fast.kernels import backend, cases
from mi_fast.kernels.bottlenecks import Block, Unit, bottlenecks
from tests.kernels.helpers import assert_reference_matches

CASE = cases.bottlenecks_case(2, 8, 8, 5, stride=2)
DENSE = replace(CASE, adjustments=[lambda values: values / 4] * len(CASE.shapes))


def naive(x, shortcut, *weights):
    def unit(index, image, stride=1):
        kernel, shift = weights[2 * index : 2 * index + 2]
        return F.conv2d(image, kernel.permute(0, 3, 1, 2), shift, stride, padding=kernel.shape[1] // 2)

    x = x.permute(0, 3, 1, 2)
    x = (unit(2, unit(1, unit(0, x).relu(), 2).relu()) + F.conv2d(x, shortcut.permute(0, 3, 1, 2), stride=2)).relu()
    x = (unit(5, unit(4, unit(3, x).relu()).relu()) + x).relu()
    return x.permute(0, 2, 3, 1)


def test_reference_matches_the_formula():
    assert_reference_matches(DENSE, naive)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_dense_weights_match_the_formula(checkpointed, device, mode):
    inputs = DENSE.inputs(device, torch.float32)
    call = (lambda *inputs: checkpoint(DENSE.call, *inputs, use_reentrant=False)) if checkpointed else DENSE.call
    expected = replace(DENSE, call=naive).run(DENSE.inputs(device, torch.float64))
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = replace(DENSE, call=call).run(inputs)
        with torch.no_grad():
            untracked = DENSE.call(*inputs)
    torch.testing.assert_close([untracked, *results], [expected[0], *expected], rtol=1e-4, atol=1e-4, check_dtype=False)


def test_the_checking_case_is_exact_in_bfloat16_and_has_live_units():
    case = cases.bottlenecks_case(1, 64, 32, 8, stride=2)
    with backend.use("reference"):
        rounded, exact = (case.run(case.inputs("cpu", dtype)) for dtype in (torch.bfloat16, torch.float64))
    assert torch.equal(rounded[0].double(), exact[0])
    assert all((result != 0).float().mean() > 0.1 for result in exact)


def test_the_kernel_refuses_a_block_that_lacks_its_shortcut(device):
    def unit(outputs, side, inputs):
        return Unit(torch.zeros(outputs, side, side, inputs, device=device), torch.zeros(outputs, device=device))

    block = Block(unit(4, 1, 8), unit(4, 3, 4), unit(16, 1, 4), shortcut=None, stride=1)
    with backend.use("triton"), pytest.raises(ValueError, match="needs a shortcut"):
        bottlenecks(torch.zeros(1, 8, 2, 2, device=device), [block])
