"""Runs the decoder on tokens that each see their ancestors: the nodes of a trie, or the tips of beams.

Keys and values go into a pool and stay where they are. A token lists its ancestors' rows, so beams are reordered by
reordering those lists.
"""

from torch import Tensor

from mi_fast.data.packing import power_of_two
from mi_fast.decoding.tries import Tries
from mi_fast.kernels.option_logprobs import all_logprobs
from mi_fast.kernels.segments import Segments
from mi_fast.kernels.tree_attention import tree_attention
from mi_fast.model.cross_attention import Absorbed, PaddedMemory, cross_context
from mi_fast.model.decoder import DecoderLayer, Space
from mi_fast.model.encoder import Memory
from mi_fast.model.ofa import OFA


class TreeDecoder:
    """For a model whose weights no longer change."""

    def __init__(self, model: OFA) -> None:
        self.model = model
        self._self_biases: dict[Space, list[Tensor]] = {}  # Never evicted: CUDA graphs hold their addresses.

    def prepare(self, memory: Memory, depth: int, codes: bool) -> tuple[Space, Tensor]:
        """The positions for paths of up to `depth` tokens, and the cross-attention bias."""
        model = self.model
        space = Space(0, model.code_grid**2 + 1, model.code_grid) if codes else Space(power_of_two(depth, 16))
        absolute, cross_bias = model.decoder.positions(space, memory.positions)
        if space not in self._self_biases:
            self._self_biases[space] = [layer.bias(absolute, space) for layer in model.parts(DecoderLayer)]
        return space, cross_bias

    def node_states(self, memory: Memory, tries: Tries, codes: bool) -> Tensor:
        """The last state of every node, in one pass."""
        model = self.model
        space, cross_bias = self.prepare(memory, tries.paths.shape[1], codes)

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            bias = self._self_biases[space][layer.index]
            return tree_attention(qkv[:, 0], qkv[:, 1:], tries.paths, bias, model.size.scale)

        nodes = Segments(tries.starts, None, tries.most_nodes)
        context = cross_context(memory, cross_bias, tries.node_depths, nodes, model.absorbed_queries)
        return model.decoder(model.embed(tries.node_tokens), codes, attend, context)

    def empty_pool(self, rows: int) -> Tensor:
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

        Each sample has equally many `ids`, all at one position, whose cross-attention `bias` is [heads, side].
        """
        model = self.model

        def attend(layer: DecoderLayer, qkv: Tensor) -> Tensor:
            known = pool[layer.index].index_copy_(0, own_rows, qkv[:, 1:])
            return tree_attention(qkv[:, 0], known, paths, self._self_biases[space][layer.index], model.size.scale)

        beams = len(ids) // len(memory.states)
        context = Absorbed(memory.states, memory.masked_bias(bias[:, None, None].expand(-1, 1, beams, -1)))
        hidden = model.decoder(model.embed(ids), bool(space.codes), attend, context)
        return all_logprobs(hidden, model.embed_tokens, model.vocabulary_size), pool
