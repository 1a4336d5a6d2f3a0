"""A primed decoder reads the prompt again before it answers. Those tokens become the ancestors of a trie's root."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mi_fast.kernels.internals import tree_map_only
from mi_fast.models.ofa.batches.batch import to_device
from mi_fast.models.ofa.decoding.tries import Nodes

_NO_NODE = -1


def roots(samples: int) -> Nodes:
    """Tries with nothing but their roots, whose tokens `with_primers` fills in."""
    numbers = torch.arange(samples + 1, dtype=torch.int32)
    zeros = torch.zeros(samples, dtype=torch.int32)
    return Nodes(starts=numbers, tokens=zeros, depths=zeros, paths=numbers[:-1, None], most=1)


def with_primers(nodes: Nodes, primers: Sequence[Sequence[int]], device: torch.device) -> tuple[Nodes, Tensor]:
    """The nodes, with each sample's primer in place of its root's `<s>`, and the new number of each old node."""
    nodes = tree_map_only(Tensor, Tensor.cpu, nodes)
    bounds = nodes.starts.tolist()
    added_counts = torch.tensor([len(primer) - 1 for primer in primers], dtype=torch.int32)
    added_so_far = added_counts.cumsum(0, dtype=torch.int32)
    starts = torch.cat([nodes.starts[:1], nodes.starts[1:] + added_so_far])
    total = int(starts[-1])
    tokens = nodes.tokens.new_empty(total)
    depths = nodes.depths.new_empty(total)
    paths = nodes.paths.new_full((total, nodes.paths.shape[1] + int(added_counts.max())), _NO_NODE)
    new_numbers = []

    for sample, primer in enumerate(primers):
        added = len(primer) - 1
        old = slice(bounds[sample], bounds[sample + 1])
        chain = slice(int(starts[sample]), int(starts[sample]) + added)
        own = slice(chain.stop, int(starts[sample + 1]))
        chain_numbers = torch.arange(chain.start, chain.stop)
        new_numbers.append(torch.arange(own.start, own.stop))

        tokens[chain] = torch.tensor(primer[:-1])
        depths[chain] = torch.arange(added)
        paths[chain, :added] = torch.where(chain_numbers <= chain_numbers[:, None], chain_numbers, _NO_NODE)

        tokens[own] = torch.where(nodes.depths[old] == 0, primer[-1], nodes.tokens[old])
        depths[own] = nodes.depths[old] + added
        paths[own, :added] = chain_numbers
        renumbered = torch.where(nodes.paths[old] >= 0, nodes.paths[old] + added_so_far[sample], _NO_NODE)
        paths[own, added : added + renumbered.shape[1]] = renumbered

    deepest = int(depths.max())
    primed = Nodes(starts, tokens, depths, paths[:, : deepest + 1].contiguous(), most=int(starts.diff().max()))
    return to_device((primed, torch.cat(new_numbers)), device)


def after_ancestors(ancestors: Tensor, paths: Tensor) -> Tensor:
    """Joins [samples, depth], which is padded at its end, and [samples, beam, steps]. The padding moves to the end."""
    joined = torch.cat([ancestors[:, None].expand(-1, paths.shape[1], -1), paths], dim=2)
    padding_last = (joined == _NO_NODE).int().argsort(dim=2, stable=True)
    return joined.gather(2, padding_last)
