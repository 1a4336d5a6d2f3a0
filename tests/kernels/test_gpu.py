"""What only a GPU shows: bf16, full sizes, CUDA graphs and waits for the host."""

import pytest
import torch

from bench.timing import graphed
from mi_fast.kernels import backend, case_sets, cases
from mi_fast.kernels.residual_norm import residual_norm
from mi_fast.kernels.verify import compare
from tests.kernels.helpers import each_case

pytestmark = pytest.mark.gpu
each_mode = pytest.mark.parametrize("gpu_mode", ["auto", "triton", "reference"])


@pytest.fixture(autouse=True)
def poisoned_buffers():
    """Off here: the compiler must meet torch's own allocating functions."""


@pytest.mark.parametrize(
    "case",
    [
        case.repeatable or case
        for case in (*case_sets.awkward_cases(), *case_sets.ofa_large_cases(), *case_sets.ofa_huge_cases())
    ],
    ids=lambda case: f"{case.op}: {case.label}",
)
@pytest.mark.parametrize("gpu_mode", ["auto", "triton"])
def test_bfloat16_is_as_accurate_as_the_reference(case, gpu_mode, device):
    with backend.use(gpu_mode):
        results = case.run(case.inputs(device, torch.bfloat16))
    check = compare(case, results, device, torch.bfloat16)
    assert check.passed, check


@each_case()
@each_mode
def test_a_graph_replays_on_new_values(case, gpu_mode, device):
    """A wait for the host would make the capture fail."""
    inputs, results = case.inputs(device, torch.bfloat16), []
    values = [tensor.detach() for tensor in inputs[: len(case.shapes)]]
    originals = [value.clone() for value in values]
    with backend.use(gpu_mode):
        upstream = case.upstream(case.outputs(inputs))
        for value in values:
            value.zero_()
        replay = graphed(lambda: results.append(case.run(inputs, upstream)), device)
    for value, original in zip(values, originals):
        value.copy_(original)
    replay()
    check = compare(case, results[-1], device, torch.bfloat16)
    assert check.passed, check


@each_mode
def test_each_replay_draws_a_new_dropout_mask(gpu_mode, device):
    ones, vector, streams = torch.ones(64, 256, device=device), torch.ones(256, device=device), []
    with backend.use(gpu_mode):
        replay = graphed(lambda: streams.append(residual_norm(ones, None, None, (vector, vector), 0.5)[0]), device)
    replay()
    first = streams[-1].clone()
    replay()
    assert 0.45 < (first == streams[-1]).float().mean() < 0.55


def test_attention_has_no_race_outside_the_bias_gradient(device):
    case = cases.self_attention_case([640, 70, 0, 613] * 4, 16, 64, offsets=[0, 570, 0, 0] * 4, padding=100)
    inputs = case.inputs(device, torch.bfloat16)
    out, dqkv, _ = case.run(inputs)
    upstream = case.upstream([out])
    for _ in range(20):
        torch.testing.assert_close(case.run(inputs, upstream)[:2], [out, dqkv], rtol=0, atol=0)
