import math

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from mi_fast.kernels import cases
from mi_fast.kernels import position_bias as module
from mi_fast.kernels.position_bias import image_relative, position_bias
from tests.kernels.helpers import assert_reference_matches


def text_row(distance):
    size = min(abs(distance), 1023)
    if size > 128:
        size = 128 + math.ceil(math.log(size / 128) / math.log(1023 / 128) * 127)
    return 255 + (size if distance > 0 else -size)


def look_up_text(table, length):
    rows = torch.tensor([text_row(distance) for distance in range(-length, length + 1)])
    place = torch.arange(length)
    return table[rows[place[:, None] - place + length]].permute(2, 0, 1)


def look_up_image(table, grid):
    y, x = torch.arange(grid).repeat_interleave(grid), torch.arange(grid).repeat(grid)
    return table[(y[:, None] - y + 41) * 83 + (x[:, None] - x + 41)].permute(2, 0, 1)


@pytest.mark.parametrize(("heads", "side", "grid"), [(2, 70, 5), (2, 9, 3), (2, 2, 1), (2, 1, 0), (1, 1088, 0)])
def test_reference_matches_a_table_lookup(heads, side, grid):
    def naive(absolute, text_table, image_table=None):
        patches = grid * grid
        out = absolute + F.pad(look_up_text(text_table, side - patches), (patches, 0) * 2)
        return out + F.pad(look_up_image(image_table, grid), (0, side - patches) * 2) if grid else out

    assert_reference_matches(cases.position_bias_case(heads, side, grid), naive)


@pytest.mark.parametrize("grid", [1, 4, 42])
def test_image_relative_matches_a_table_lookup(grid):
    table = torch.randn(6892, 1)
    assert torch.equal(image_relative(table, grid), look_up_image(table, grid))


def test_neither_direction_scatters():
    case = cases.position_bias_case(2, 20, 3)
    with profile() as trace:
        case.run(case.inputs("cpu", torch.float32))
    names = {event.name for event in trace.events()}
    assert "aten::mm" in names
    assert not [name for name in names if "index" in name or "scatter" in name or "embedding" in name]


def test_constants_made_during_inference_serve_training(monkeypatch):
    monkeypatch.setattr(module, "_constants", {})
    case = cases.position_bias_case(2, 20, 3)
    inputs = case.inputs("cpu", torch.float32)
    with torch.inference_mode():
        (expected,) = case.outputs(inputs)
    assert torch.equal(case.run(inputs)[0], expected)


@pytest.mark.parametrize(
    ("side", "image_table", "grid", "message"),
    [
        (8, torch.zeros(6892, 1), 3, "no room"),
        (9, None, 3, "needs an image table"),
        (1849, torch.zeros(6892, 1), 43, "1 to 42"),
    ],
)
def test_impossible_grids_are_refused(side, image_table, grid, message):
    with pytest.raises(ValueError, match=message):
        position_bias(torch.zeros(1, side, side), torch.zeros(511, 1), image_table, grid)
