"""Prefix trees of options, as csrc/tries.h describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mi_fast import _native
from mi_fast.models.ofa.batches.batch import to_device
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS

Options = Sequence[list[int]]


class Nodes(NamedTuple):
    """Decoder inputs that each see their ancestors, numbered across the batch."""

    starts: Tensor  # [samples + 1]
    tokens: Tensor
    depths: Tensor
    paths: Tensor  # [nodes, depth]: the root down to the node itself, then -1.
    most: int  # Of one sample.


class Tries(NamedTuple):
    """The tries of a batch, on the device."""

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
        arrays = _native.build_tries(options_of_samples, BOS, EOS)
        tries = Tries(
            **{name: torch.from_numpy(array) for name, array in arrays.items()},
            most_nodes=int(np.diff(arrays["starts"]).max()),
            most_edges=int(np.diff(arrays["first_edges"]).max()),
        )
        return to_device(tries, device)

    @property
    def nodes(self) -> Nodes:
        return Nodes(self.starts, self.node_tokens, self.node_depths, self.paths, self.most_nodes)


class HostTrie(NamedTuple):
    """One sample's trie, for a search that sends only parts of it to the device."""

    node_tokens: np.ndarray
    node_depths: np.ndarray
    paths: np.ndarray
    edge_nodes: np.ndarray
    edge_tokens: np.ndarray
    option_edges: np.ndarray

    @staticmethod
    def build(options: Options) -> "HostTrie":
        arrays = _native.build_tries([options], BOS, EOS)
        return HostTrie(**{name: arrays[name] for name in HostTrie._fields})
