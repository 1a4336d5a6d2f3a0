from dataclasses import replace

import pytest
import torch

from mi_fast.kernels import backend
from mi_fast.kernels.case_sets import awkward_cases


def each_case(*ops):
    cases = [case for case in awkward_cases() if not ops or case.op in ops]
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.op}: {case.label}")


def assert_reference_matches(case, naive):
    """Compares outputs and all gradients in float64. `naive` takes the case's inputs."""
    with backend.use("reference"):
        results = case.run(case.inputs("cpu", torch.float64))
        with torch.no_grad():
            untracked = case.outputs(case.inputs("cpu", torch.float64))
    expected = replace(case, call=naive).run(case.inputs("cpu", torch.float64))
    torch.testing.assert_close(results, expected, rtol=1e-10, atol=1e-10)
    torch.testing.assert_close(list(untracked), expected[: len(untracked)], rtol=1e-10, atol=1e-10)


def naive_layer_norm(x, weight, bias):
    centred = x - x.mean(-1, keepdim=True)
    return centred / (centred.square().mean(-1, keepdim=True) + 1e-5).sqrt() * weight + bias


def int32(values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)
