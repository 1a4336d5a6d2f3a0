import pytest
import torch

from mi_fast.kernels import attention, backend, cases
from mi_fast.kernels.attention import bias_side, cross_attention, self_attention
from mi_fast.kernels.segments import Segments, packed_slots, padded_rows
from tests.kernels.helpers import assert_reference_matches, each_case, int32


@pytest.fixture(params=[1, 10**9], ids=["loop", "padded"])
def each_reference_path(request, monkeypatch):
    monkeypatch.setattr(attention, "LOOP_FROM_SCORES", request.param)


def attend_one(q, kv, bias):
    """One query [H, D] against keys and values [n, 2, H, D]."""
    scores = torch.einsum("hd,nhd->hn", q, kv[:, 0]) / (2 * q.shape[1]) ** 0.5 + bias
    return torch.einsum("hn,nhd->hd", scores.softmax(1), kv[:, 1])


@each_case("self_attention")
@pytest.mark.usefixtures("each_reference_path")
def test_self_attention_reference_matches_a_loop_over_queries(case):
    def naive(qkv, bias, starts, offsets):
        rows = list(torch.zeros_like(qkv[:, 0]))
        for b in range(len(starts) - 1):
            segment, offset = qkv[starts[b] : starts[b + 1]], 0 if offsets is None else offsets[b]
            for i, (query, bias_row) in enumerate(zip(segment[:, 0], bias[:, offset:, offset:].unbind(1))):
                seen = i + 1 if "causal" in case.label else len(segment)
                rows[starts[b] + i] = attend_one(query, segment[:seen, 1:], bias_row[:, :seen])
        return torch.stack(rows)

    assert_reference_matches(case, naive)


@each_case("cross_attention")
@pytest.mark.usefixtures("each_reference_path")
def test_cross_attention_reference_matches_a_loop_over_queries(case):
    def naive(q, kv, bias, bias_rows, q_starts, k_starts, offsets):
        rows = list(torch.zeros_like(q))
        for b in range(len(q_starts) - 1):
            segment, offset = kv[k_starts[b] : k_starts[b + 1]], 0 if offsets is None else offsets[b]
            for n in range(q_starts[b], q_starts[b + 1]):
                rows[n] = attend_one(q[n], segment, bias[:, bias_rows[n], offset : offset + len(segment)])
        return torch.stack(rows)

    assert_reference_matches(case, naive)


@pytest.mark.parametrize(
    "case",
    [
        cases.self_attention_case([5, 0, 9], 1, 16, offsets=[60, 0, 3], padding=4),
        cases.cross_attention_case([2, 0, 3], [5, 0, 9], 1, 16, 4, padding=4),
    ],
    ids=lambda case: case.op,
)
def test_padding_rows_give_zeros_whatever_they_hold(case, device, mode):
    inputs = case.inputs(device, torch.float32)
    clean = case.run(inputs)
    upstream = case.upstream(clean[:1])
    for packed in (*inputs[: len(case.shapes) - 1], *upstream):
        packed.detach()[-4:] = torch.nan
    results = case.run(inputs, upstream)
    torch.testing.assert_close(results, clean)
    assert not any(packed[-4:].any() for packed in results[:-1])


def test_a_loose_bound_on_lengths_changes_nothing(device, mode):
    qkv, bias = torch.randn(12, 3, 1, 16, device=device), torch.randn(1, 128, 128, device=device)
    starts, offsets = int32([0, 5, 12], device), int32([123, 0], device)
    tight, loose = (self_attention(qkv, bias, Segments(starts, offsets, longest), 0.2) for longest in (7, 100))
    torch.testing.assert_close(loose, tight)


def test_large_scores_do_not_overflow(device, mode):
    case = cases.self_attention_case([20], 1, 16, offsets=[3])
    qkv, bias, *indices = case.inputs(device, torch.float32)
    assert all(result.isfinite().all() for result in case.run([qkv * 10, bias - 1e4, *indices]))


def test_bias_side_is_aligned_only_for_triton(device, mode):
    expected = [64, 64, 128] if mode == "triton" else [1, 64, 65]
    assert [bias_side(length, device) for length in (1, 64, 65)] == expected


@pytest.mark.parametrize(
    ("width", "bias_shape", "dtype", "message"),
    [
        (16, (1, 4, 4), torch.float32, "covers 4 keys"),
        (16, (2, 64, 64), torch.float32, "bias must have shape"),
        (16, (1, 70, 70), torch.float32, "multiple of 64"),
        (24, (1, 64, 64), torch.float32, "not 24"),
        (16, (1, 64, 64), torch.float64, "does not take torch.float64"),
    ],
)
def test_kernel_refuses_what_it_would_get_wrong(width, bias_shape, dtype, message, device):
    qkv, bias = torch.zeros(5, 3, 1, width, dtype=dtype, device=device), torch.zeros(bias_shape, device=device)
    with backend.use("triton"), pytest.raises(ValueError, match=message):
        self_attention(qkv, bias, Segments(int32([0, 5], device), None, 5), 1.0)


def test_segments_must_pair_up():
    one, two = Segments(int32([0, 2]), None, 2), Segments(int32([0, 1, 2]), None, 1)
    with pytest.raises(ValueError, match="1 segments of queries but 2 of keys"):
        cross_attention(torch.zeros(2, 1, 4), torch.zeros(2, 2, 1, 4), torch.zeros(1, 1, 2), int32([0, 0]), one, two, 1)


def test_segments_refuse_other_index_types():
    with pytest.raises(ValueError, match=r"starts must be torch\.int32"):
        Segments(torch.tensor([0, 2]), None, 2)


def test_padding_and_packing_are_inverses():
    segments = Segments(int32([0, 2, 2, 5, 5]), None, 3)
    index, valid = padded_rows(segments)
    assert index.dtype == torch.long
    assert index.tolist() == [[0, 1, 0], [0, 0, 0], [2, 3, 4], [0, 0, 0]]
    assert valid.sum(1).tolist() == [2, 0, 3, 0]
    slots, real = packed_slots(segments, 7)
    assert index.flatten()[slots[real]].tolist() == [0, 1, 2, 3, 4]
