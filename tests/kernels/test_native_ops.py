"""The C++ ops against their references, in every build that this processor can run."""

import importlib

import pytest
import torch

from mi_fast.kernels import backend, bottlenecks, case_sets, cases, native, pool_epilogue
from mi_fast.kernels.attention import self_attention
from mi_fast.kernels.convolution import convolution
from mi_fast.kernels.linear import linear
from mi_fast.kernels.lookup_native import Tabulated
from mi_fast.kernels.option_logprobs import all_logprobs
from mi_fast.kernels.packed_weights import pack, round_to_int8
from mi_fast.kernels.residual_norm import residual_norm
from mi_fast.kernels.segments import Segments
from mi_fast.kernels.verify import compare
from tests.kernels.helpers import int32

BUILDS = ["avx2", "avx512", "avx512_bf16"]
INT8_INPUT_LEVELS = 255
each_dtype = pytest.mark.parametrize("dtype", native.DTYPES, ids=str)


@pytest.fixture(autouse=True, params=BUILDS)
def build(request, monkeypatch):
    if not native.is_available() or BUILDS.index(request.param) > BUILDS.index(native.build_name()):
        pytest.skip(f"this processor lacks {request.param}")
    monkeypatch.setattr(native, "build_name", lambda: request.param)
    native.extension.cache_clear()
    assert native.extension() is importlib.import_module(f"mi_fast.kernels._cpu_{request.param}")
    with backend.use("native"):
        yield
    native.extension.cache_clear()


@pytest.fixture(params=[1, 3], ids=lambda count: f"{count} threads")
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


CASES = [
    *(case for case in case_sets.awkward_cases() if case.op in backend.IMPLEMENTED["native"]),
    *case_sets.product_cases(),
    cases.self_attention_case([200, 97], 3, 7),
    cases.self_attention_case([150, 0, 99, 130], 4, 64, causal=True),
]


@each_dtype
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.op}: {case.label}")
def test_outputs_and_gradients_match_the_reference(case, dtype, threads):
    check = compare(case, case.run(case.inputs("cpu", dtype)), "cpu", dtype)
    assert check.passed, check


@each_dtype
def test_a_window_may_be_larger_than_the_picture(dtype):
    """Against float64 alone: in bf16, torch leaves the gradient undefined where the kernel meets no pixel."""
    case = cases.convolution_case((1, 2, 1, 3), 8, 7, 2, shift=False)
    exact = case.run(case.inputs("cpu", torch.float64))
    torch.testing.assert_close(case.run(case.inputs("cpu", dtype)), [each.to(dtype) for each in exact])


@each_dtype
@pytest.mark.parametrize("int8", [False, True])
def test_a_rows_product_does_not_depend_on_the_other_rows(dtype, int8, threads):
    x = torch.randn(301, 900).to(dtype)
    weights = pack(torch.randn(100, 900), dtype, int8=int8)
    assert torch.equal(linear(x, weights)[17:19], linear(x[17:19], weights))


@each_dtype
@pytest.mark.parametrize("picture", [(1, 1), (7, 10), (60, 61)])
def test_pooling_without_gradients_equals_the_reference(dtype, picture, threads):
    x = torch.randn(2, *picture, 19).to(dtype).permute(0, 3, 1, 2)
    x[1, 5, 0, 0] = torch.nan
    shift = torch.randn(19).to(dtype)
    expected = pool_epilogue.reference(x, shift)
    torch.testing.assert_close(pool_epilogue.pool_epilogue(x, shift), expected, rtol=0, atol=0, equal_nan=True)


@each_dtype
@pytest.mark.parametrize("int8", [False, True])
def test_packed_blocks_in_one_call_equal_their_convolutions_one_by_one(dtype, int8, threads):
    def kernel(outputs, side, inputs):
        return pack(torch.randn(outputs, side, side, inputs) / (side * inputs**0.5), dtype, int8=int8)

    def block(inputs, outputs, stride):
        shapes = (10, 1, inputs), (12, 3, 10), (outputs, 1, 12)
        units = [bottlenecks.Unit(kernel(*shape), torch.randn(shape[0]).to(dtype)) for shape in shapes]
        return bottlenecks.Block(*units, None if inputs == outputs else kernel(outputs, 1, inputs), stride)

    blocks = [block(5, 40, 1), block(40, 40, 1), block(40, 70, 2), block(70, 70, 1), block(70, 90, 2)]
    x = torch.randn(2, 21, 18, 5).to(dtype).permute(0, 3, 1, 2)
    expected = bottlenecks.reference(x, blocks)
    assert expected.std() > 0.5
    assert torch.equal(bottlenecks.bottlenecks(x, blocks), expected)


def int8_reference(rows, weight):
    """Rounds each row to 256 levels between its extremes, and each output's weights to int8."""
    lowest, highest = rows.aminmax(dim=1, keepdim=True)
    levels = ((rows - lowest) * (torch.tensor(INT8_INPUT_LEVELS) / (highest - lowest))).round().nan_to_num()
    rounded, scales = round_to_int8(weight.flatten(1))
    restored = lowest + levels.double() * (highest - lowest) / INT8_INPUT_LEVELS
    return (restored @ (rounded.double() * torch.from_numpy(scales.steps)[:, None]).T).float()


@pytest.mark.parametrize("inputs", [1, 30, 3200])
def test_int8_is_the_product_of_the_rounded_operands(inputs, threads):
    x = torch.randn(50, inputs) * torch.logspace(-3, 1, 50)[:, None]
    x[3] = 0
    weight = torch.randn(70, inputs)
    weight[5] = 0
    weight[6] = 1  # With the largest bytes on both sides, sums of 16 bits would saturate.
    result = linear(x, pack(weight, torch.float32, int8=True))
    unit = x.norm(dim=1, keepdim=True).clamp(min=1e-9)
    torch.testing.assert_close(result / unit, int8_reference(x, weight) / unit, rtol=0, atol=1e-4)
    assert ((result - x @ weight.T) / unit).std() < 0.02


def test_an_int8_convolution_rounds_each_window_by_itself():
    x = torch.randn(2, 12, 7, 6).relu().contiguous(memory_format=torch.channels_last)
    kernel = torch.randn(20, 3, 3, 12)
    windows = torch.nn.functional.unfold(x, 3, padding=1, stride=2).unflatten(1, (12, 9)).permute(0, 3, 2, 1)
    result = convolution(x, pack(kernel, torch.float32, int8=True), 2).permute(0, 2, 3, 1).flatten(0, 2)
    torch.testing.assert_close(result, int8_reference(windows.flatten(2).flatten(0, 1), kernel), rtol=0, atol=1e-4)


@each_dtype
@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_values_that_are_not_finite_show_in_the_result(dtype, fault):
    x = torch.ones(2, 20, 3, 3, dtype=dtype).contiguous(memory_format=torch.channels_last)
    x[1, 19] = fault
    for int8 in (False, True):
        out = convolution(x, pack(torch.ones(4, 1, 1, 20), dtype, int8=int8), 1, torch.zeros(4, dtype=dtype))
        assert out.isfinite().flatten(1).all(1).tolist() == [True, False]
    qkv = torch.ones(4, 3, 1, 16, dtype=dtype)
    qkv[3, 1] = fault
    out = self_attention(qkv, torch.zeros(1, 2, 2), Segments(int32([0, 2, 4]), None, 2), 1.0)
    assert out.isfinite().flatten(1).all(1).tolist() == [True, True, False, False]


def test_bfloat16_logits_are_not_rounded_into_a_tie():
    embedding = torch.tensor([[20.0, 0.0], [20.0, 0.03]])
    logprobs = all_logprobs(torch.ones(1, 2).bfloat16(), pack(embedding, torch.bfloat16), 2)
    assert (logprobs[0, 1] - logprobs[0, 0]).item() == pytest.approx(0.03, abs=1e-3)


def test_dropout_keeps_its_share_independently_and_passes_gradients_there(threads):
    def draw():
        branch = torch.ones(600, 500, requires_grad=True)
        stream, _ = residual_norm(branch, None, None, (torch.ones(500), torch.zeros(500)), 0.25)
        return stream.detach(), *torch.autograd.grad(stream.sum(), branch)

    torch.manual_seed(1)
    stream, gradient = draw()
    kept, kept_next = stream > 0, draw()[0] > 0
    torch.manual_seed(1)
    assert torch.equal(draw()[0], stream)
    assert torch.equal(gradient, stream)
    assert stream.unique().tolist() == pytest.approx([0, 4 / 3])
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.004)
    for other in (kept_next, kept.roll(1, 0), kept.roll(1, 1), kept.roll(16, 1)):
        assert (kept & other).float().mean().item() == pytest.approx(0.75**2, abs=0.004)


@pytest.mark.parametrize(("starts", "offsets"), [([0, 5], [0]), ([0, 3, 2], [0, 0]), ([0, 4], [1]), ([0, 4], [-1])])
def test_segments_outside_their_tensors_are_refused(starts, offsets):
    with pytest.raises(ValueError, match="outside"):
        self_attention(torch.ones(4, 3, 1, 16), torch.zeros(1, 4, 4), Segments(int32(starts), int32(offsets), 4), 1.0)


@pytest.mark.parametrize("shape", [(0, 3), (5, 7), (301, 257)])
def test_a_table_gives_the_functions_own_bits(shape, threads):
    def function(x):  # Not a GELU: torch rounds that differently in a tensor's last few places.
        return x / (1 + x.abs()).sqrt()

    x = (4 * torch.randn(shape)).bfloat16().T
    x[:3, :1] = torch.tensor([[torch.nan], [torch.inf], [-0.0]])
    torch.testing.assert_close(Tabulated(function)(x), function(x), rtol=0, atol=0, equal_nan=True)


def test_a_table_leaves_other_types_and_gradients_to_the_function():
    sine = Tabulated(torch.sin)
    x = torch.randn(9)
    assert torch.equal(sine(x), x.sin())
    rounded = x.bfloat16().requires_grad_()
    sine(rounded).sum().backward()
    assert torch.equal(rounded.grad, rounded.detach().cos())
