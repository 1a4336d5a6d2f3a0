"""Prefix trees of options, as csrc/tries.h describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mi_fast import _native
from mi_fast.runtime.batch import to_device
from mi_fast.tokens.vocabulary import BOS, EOS

Options = Sequence[list[int]]


class Tries(NamedTuple):
    starts: Tensor
    node_tokens: Tensor
    node_depths: Tensor
    paths: Tensor
    first_edges: Tensor
    edge_nodes: Tensor
    edge_tokens: Tensor
    edge_children: Tensor
    option_edges: Tensor
    most_nodes: int  # Of one sample.
    most_edges: int  # Of one node.

    @staticmethod
    def build(options_of_samples: Sequence[Options], device: torch.device) -> "Tries":
        arrays = {name: torch.from_numpy(a) for name, a in _native.build_tries(options_of_samples, BOS, EOS).items()}
        most_nodes, most_edges = (int(arrays[name].diff().max()) for name in ("starts", "first_edges"))
        return to_device(Tries(**arrays, most_nodes=most_nodes, most_edges=most_edges), device)
