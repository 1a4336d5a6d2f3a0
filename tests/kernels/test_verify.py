"""Every Triton kernel against its reference, through the cases that `verify` uses."""

from dataclasses import replace

import pytest
import torch

from mi_fast.kernels import backend, case_sets, cases, verify
from tests.kernels.helpers import each_case

ONE_CASE_PER_OP = [
    cases.self_attention_case([20, 3], 2, 48, offsets=[5, 0], padding=2),
    cases.cross_attention_case([4, 2], [9, 20], 2, 32, 3),
    cases.absorbed_attention_case([3, 1], 20, 2, 16, padding=1),
    cases.tree_attention_case([3, 1, 2], 5, 2, 32),
    cases.pool_epilogue_case(2, 8, 5, 4),
    cases.bottlenecks_case(2, 8, 8, 5, stride=2),
    cases.scale_weights_case([(5, 3, 8), (4, 20), (4, 20)]),
    cases.gelu_norm_case(5, 48),
    cases.residual_norm_case(5, 48),
    cases.conv_epilogue_case(2, 8, 3, residual=True),
    cases.position_bias_case(2, 12, 2),
    cases.smoothed_loss_case(4, 70, 0.1),
    cases.option_logprobs_case(3, 5, 70, 32),
    cases.adamw_update_case(70),
]
each_op = pytest.mark.parametrize("case", ONE_CASE_PER_OP, ids=lambda case: case.op)


def spread_out(tensor):
    """The same values with a gap after each, so that no axis has its usual stride."""
    return torch.stack([tensor, torch.zeros_like(tensor)], -1)[..., 0]


@each_case()
def test_kernel_matches_reference_in_fp32(case, device):
    with backend.use("triton"):
        results = case.run(case.inputs(device, torch.float32))
    check = verify.compare(case, results, device, torch.float32)
    assert check.passed, check


@each_op
def test_kernel_takes_strided_fp16_inputs_and_gradients(case, device):
    inputs = [None if tensor is None else spread_out(tensor) for tensor in case.inputs(device, torch.float16)]
    with backend.use("triton"):
        results = case.run(inputs, [spread_out(tensor) for tensor in case.upstream(case.outputs(inputs))])
    check = verify.compare(case, results, device, torch.float16)
    assert check.passed, check


@each_op
def test_reference_keeps_bfloat16_and_stays_close(case):
    rounded, exact = (case.run(case.inputs("cpu", dtype)) for dtype in (torch.bfloat16, torch.float64))
    assert rounded[0].dtype == (torch.float32 if case.op in ("smoothed_loss", "option_logprobs") else torch.bfloat16)
    for result, truth in zip(rounded, exact, strict=True):
        assert (result - truth).norm() < 0.02 * truth.norm()


@pytest.mark.parametrize(
    "case",
    [
        cases.self_attention_case([0, 0], 1, 16),
        cases.self_attention_case([0], 1, 16, offsets=[16], padding=3),
        cases.cross_attention_case([0], [5], 1, 16, 1),
        cases.cross_attention_case([5], [0], 1, 16, 1),
        cases.gelu_norm_case(0, 16),
        cases.residual_norm_case(0, 16),
        cases.conv_epilogue_case(0, 8, 3, residual=True),
        cases.smoothed_loss_case(0, 70, 0.1),
        cases.option_logprobs_case(2, 0, 70, 16),
    ],
    ids=lambda case: case.op,
)
def test_empty_batches_give_zeros(case, device, mode):
    assert not any(result.any() for result in case.run(case.inputs(device, torch.float32)))


@pytest.mark.parametrize("fault", [lambda x: x * 1.001, lambda x: x * torch.nan, lambda x: x[:1], lambda x: x.double()])
def test_compare_notices_a_faulty_gradient(fault):
    case = cases.gelu_norm_case(5, 48)
    *results, last = case.run(case.inputs("cpu", torch.float32))
    assert verify.compare(case, [*results, last], "cpu", torch.float32).passed
    assert not verify.compare(case, [*results, fault(last)], "cpu", torch.float32).passed


def test_verify_reports_each_op_by_its_worst_case(device, monkeypatch):
    right = cases.gelu_norm_case(5, 48)
    wrong = replace(right, call=lambda *inputs: right.call(*inputs) + (backend.choose(right.op, device) == "triton"))
    monkeypatch.setattr(verify, "awkward_cases", lambda: [right, wrong, right, cases.residual_norm_case(3, 16)])
    assert [(op, passed) for op, _, _, passed in verify.verify(device)] == [
        ("gelu_norm", False),
        ("residual_norm", True),
    ]


def test_every_kernel_has_cases():
    of_a_model = case_sets.model_cases(width=32, heads=2, resnet_width=8, grid=2, vocabulary_size=70, samples=2)
    for group in (case_sets.awkward_cases(), case_sets.ofa_large_cases(), of_a_model, ONE_CASE_PER_OP):
        assert {case.op for case in group} == backend.IMPLEMENTED["triton"]
