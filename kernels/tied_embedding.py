"""Looks tokens up in a table that is also the output layer's weight.

The output layer gives the table a dense gradient. The lookup adds its few rows to that in place, where `F.embedding`
would fill a second table with zeros, and autograd would add the two.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from mi_fast.kernels.checks import expect


def tied_embedding(table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """table: [V, W]; ids: long [N]. Returns the rows, and the table as the output layer must take it.

    Give that second result only to `linear`: its gradient is changed in place.
    """
    expect("table", table, (None, None))
    expect("ids", ids, (None,), torch.long)
    return _TiedEmbedding.apply(table, ids)


class _TiedEmbedding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, table: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(ids)
        return F.embedding(ids, table), table.view_as(table)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, drows: Tensor, dtable: Tensor) -> tuple[Tensor, None]:
        (ids,) = ctx.saved_tensors
        # On a GPU, `index_add_` would round after each of a token's uses, in any order. So all of them are first summed
        # in fp32, into the token's first place among the sorted ids; its other places add zeros.
        sorted_ids = ids.sort().values
        places = torch.searchsorted(sorted_ids, ids)
        sums = torch.ops.aten.embedding_dense_backward(
            drows.contiguous(), places, num_weights=len(ids), padding_idx=-1, scale_grad_by_freq=False
        )
        return dtable.index_add_(0, sorted_ids, sums), None
