import pytest
import torch

from mi_fast.kernels import cases
from tests.kernels.helpers import assert_reference_matches


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_reference_is_cross_entropy_with_a_smoothed_target(smoothing):
    def naive(logits, targets):
        loss = 0
        for row, target in zip(logits[:, :50], targets):
            if target >= 0:
                wanted = torch.full_like(row, smoothing / 49)
                wanted[target] = 1 - smoothing
                loss = loss - (wanted * (row.exp() / row.exp().sum()).log()).sum()
        return loss

    assert_reference_matches(cases.smoothed_loss_case(9, 50, smoothing), naive)


def test_padding_columns_and_ignored_rows_take_no_part(device, mode):
    case = cases.smoothed_loss_case(4, 50, 0.1)
    logits, targets = case.inputs(device, torch.float32)
    clean = case.run([logits, targets])
    logits.detach()[:, 50:] = torch.nan
    logits.detach()[targets < 0] += 1e4
    loss, gradient = case.run([logits, targets])
    torch.testing.assert_close([loss, gradient], clean)
    assert not gradient[:, 50:].any()
    assert (gradient.abs().sum(1) > 0).tolist() == [True, False, True, True]
