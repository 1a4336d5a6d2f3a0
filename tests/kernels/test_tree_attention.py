import pytest
import torch

from mi_fast.kernels import tree_attention as module
from mi_fast.kernels.tree_attention import tree_attention
from tests.kernels.helpers import assert_reference_matches, each_case, int32


@each_case("tree_attention")
@pytest.mark.parametrize("chunk_elements", [1, 1 << 20])
def test_reference_matches_a_loop_over_nodes(case, chunk_elements, monkeypatch):
    def naive(qkv, pool, bias, paths):
        rows = []
        for q, path in zip(qkv[:, 0], paths):
            k, v = pool[path[path >= 0]].unbind(1)
            scores = torch.einsum("hd,nhd->hn", q, k) / (2 * q.shape[1]) ** 0.5 + bias[:, len(k) - 1, : len(k)]
            rows.append(torch.einsum("hn,nhd->hd", scores.softmax(1), v))
        return torch.stack(rows)

    monkeypatch.setattr(module, "CPU_CHUNK_ELEMENTS", chunk_elements)
    assert_reference_matches(case, naive)


def test_unwritten_rows_of_a_cache_have_no_effect(device, mode):
    q, pool, bias = (torch.randn(shape, device=device) for shape in ((3, 2, 16), (4, 2, 2, 16), (2, 9, 9)))
    paths = int32([[1, -1, -1], [1, 2, -1], [-1, -1, -1]], device)
    clean = tree_attention(q, pool, paths, bias, 0.2)
    pool[[0, 3]] = torch.nan
    torch.testing.assert_close(tree_attention(q, pool, paths, bias[:, :3, :3], 0.2), clean)
    assert not clean[2].any()


def test_paths_deeper_than_the_bias_are_refused():
    with pytest.raises(ValueError, match="from 1 to 2 columns"):
        tree_attention(torch.zeros(1, 1, 4), torch.zeros(1, 2, 1, 4), int32([[0, 0, 0]]), torch.zeros(1, 2, 2), 1.0)
