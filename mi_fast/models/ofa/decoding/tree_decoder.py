"""Runs the decoder on tokens that each see their ancestors: the nodes of a trie, or the tips of beams.

Keys and values go into a pool and stay where they are. A token lists its ancestors' rows, so beams are reordered by
reordering those lists.
"""

from typing import NamedTuple

from torch import Tensor

from mi_fast.kernels.option_logprobs import all_logprobs, option_logprobs
from mi_fast.kernels.segments import Segments
from mi_fast.kernels.tree_attention import tree_attention
from mi_fast.models.ofa.decoding.priming import roots, with_primers
from mi_fast.models.ofa.decoding.tries import Nodes
from mi_fast.models.ofa.network.cross_attention import Absorbed, PaddedMemory, cross_context
from mi_fast.models.ofa.network.decoder import DecoderLayer, Space
from mi_fast.models.ofa.network.encoder import Memory
from mi_fast.models.ofa.network.ofa import OFA

# Each layer keeps a square bias for each of these that is used. 528 holds the default limit of 512 and `</s>`.
_TEXT_POSITIONS = (16, 48, 144, 528, 1024)


class _Prepared(NamedTuple):
    encoder_positions: Tensor
    space: Space
    cross_bias: Tensor


class Primed(NamedTuple):
    """A decoder that has read each sample's primer up to its last token."""

    pool: Tensor
    ancestors: Tensor  # [samples, depth]: the pool's rows of the tokens before the last, then -1.
    depths: Tensor  # [samples]: how many those are.
    last_ids: Tensor

    def of_slots(self, slots: list[int]) -> "Primed":
        return Primed(self.pool, self.ancestors[slots], self.depths[slots], self.last_ids[slots])


class TreeDecoder:
    """For a model whose weights no longer change."""

    def __init__(self, model: OFA) -> None:
        self.model = model
        self._self_biases: dict[Space, list[Tensor]] = {}  # Never evicted: CUDA graphs hold their addresses.
        self._last: _Prepared | None = None  # All passes over one encoder output share it.

    def _space(self, depth: int, codes: bool) -> Space:
        if codes:
            return Space(text=0, codes=self.model.code_grid**2 + 1, code_grid=self.model.code_grid)
        enough = [count for count in _TEXT_POSITIONS if count >= depth]
        return Space(text=min(enough, default=depth))

    def prepare(self, memory: Memory, depth: int, codes: bool) -> tuple[Space, Tensor]:
        """The positions for paths of up to `depth` tokens, and the cross-attention bias."""
        space = self._space(depth, codes)
        last = self._last
        if last and last.encoder_positions is memory.positions and last.space == space:
            return space, last.cross_bias
        absolute, cross_bias = self.model.decoder.positions(space, memory.positions)
        if space not in self._self_biases:
            self._self_biases[space] = [layer.bias(absolute, space) for layer in self.model.parts(DecoderLayer)]
        self._last = _Prepared(memory.positions, space, cross_bias)
        return space, cross_bias

    def node_states(self, memory: Memory, nodes: Nodes, codes: bool) -> Tensor:
        """The last state of every node, in one pass."""
        if memory.primers is None or codes:
            return self._run_nodes(memory, nodes, codes)
        primed, new_numbers = with_primers(nodes, memory.primers, memory.states.device)
        return self._run_nodes(memory, primed, codes)[new_numbers]

    def read_primers(self, memory: Memory) -> Primed:
        """For a search, whose first step then takes each primer's last token in place of `<s>`."""
        assert memory.primers is not None
        nodes, last_nodes = with_primers(roots(len(memory.primers)), memory.primers, memory.states.device)
        pool = self.empty_pool(len(nodes.tokens))
        self._run_nodes(memory, nodes, codes=False, pool=pool)
        paths = nodes.paths[last_nodes]
        ancestors = paths.masked_fill(paths == last_nodes[:, None], -1)[:, :-1]
        return Primed(pool, ancestors, depths=nodes.depths[last_nodes], last_ids=nodes.tokens[last_nodes].long())

    def _run_nodes(self, memory: Memory, nodes: Nodes, codes: bool, pool: Tensor | None = None) -> Tensor:
        """A `pool` gets the nodes' keys and values."""
        model = self.model
        space, cross_bias = self.prepare(memory, nodes.paths.shape[1], codes)

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            if pool is not None:
                pool[layer.index] = qkv[:, 1:]
            bias = self._self_biases[space][layer.index]
            return tree_attention(qkv[:, 0], qkv[:, 1:], nodes.paths, bias, model.size.scale)

        segments = Segments(nodes.starts, None, nodes.most)
        context = cross_context(memory, cross_bias, nodes.depths, segments, model.absorbed_queries)
        return model.decoder(self._inputs(nodes.tokens, nodes.paths, space), codes, attend, context)

    def _inputs(self, ids: Tensor, paths: Tensor, space: Space) -> Tensor:
        words = self.model.embed(ids)
        if not self.model.variant.entangled_decoder:
            return words
        depths = (paths >= 0).sum(dim=1) - 1
        return words + self.model.decoder.positions.embeddings(space, depths)

    def edge_logprobs(self, states: Tensor, edge_nodes: Tensor, edge_tokens: Tensor) -> Tensor:
        """The log-probability of each edge's token after its node, which is a row of `states`."""
        model = self.model
        return option_logprobs(states, model.output_weights, model.vocabulary_size, edge_nodes, edge_tokens)

    def empty_pool(self, rows: int) -> Tensor:
        """[layers, rows, key and value, heads, head width]"""
        size = self.model.size
        return self.model.embed_tokens.new_zeros(size.decoder_layers, rows, 2, size.heads, size.head_width)

    def step(
        self,
        ids: Tensor,
        own_rows: Tensor,
        paths: Tensor,
        pool: Tensor,
        memory: PaddedMemory,
        bias: Tensor,
        space: Space,
    ) -> tuple[Tensor, Tensor]:
        """The next token's log-probabilities, and the pool with `own_rows` filled in.

        Each sample has equally many `ids`, all at one position. Its cross-attention `bias` is [heads, side], or
        [heads, samples, side] where the samples' positions differ.
        """
        model = self.model

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            known = pool[layer.index].index_copy_(0, own_rows, qkv[:, 1:])
            self_bias = self._self_biases[space][layer.index]
            return tree_attention(qkv[:, 0], known, paths, self_bias, model.size.scale)

        beams = len(ids) // len(memory.states)
        bias_of_beams = bias.reshape(len(bias), -1, 1, bias.shape[-1]).expand(-1, -1, beams, -1)
        context = Absorbed(memory.states, memory.masked_bias(bias_of_beams))
        hidden = model.decoder(self._inputs(ids, paths, space), bool(space.codes), attend, context)
        return all_logprobs(hidden, model.output_weights, model.vocabulary_size), pool
