"""A row's options as tokens. Rows often share a long list of them, which is then tokenized only once."""

from collections.abc import Sequence
from functools import cached_property, lru_cache, partial

from mi_fast.models.ofa.decoding.tries import HostTrie, Options
from mi_fast.models.ofa.tokens.codec import Codec
from mi_fast.schema.geometry import Size
from mi_fast.schema.values import Value

_KEPT_LISTS = 16
_LEAST_KEPT_OPTIONS = 32  # Shorter lists are cheap, and would push the long ones out.
_ANY_SIZE = (1, 1)


class OptionSet:
    """The tokens of each option, with its `</s>`."""

    def __init__(self, tokens: Options) -> None:
        self.tokens = tokens

    @cached_property
    def total_tokens(self) -> int:
        return sum(map(len, self.tokens))

    @cached_property
    def longest(self) -> int:
        return max(map(len, self.tokens))

    @cached_property
    def trie(self) -> HostTrie:
        return HostTrie.build(self.tokens)


class OptionEncoder:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._encode_texts = lru_cache(maxsize=_KEPT_LISTS)(partial(self._encode, size=_ANY_SIZE))

    def encode(self, options: tuple[Value, ...], size: Size) -> OptionSet:
        # The tokens of a box depend on the picture's size, and those of an image on its file.
        if len(options) >= _LEAST_KEPT_OPTIONS and all(option.kind == "text" for option in options):
            return self._encode_texts(options)
        return self._encode(options, size)

    def _encode(self, options: Sequence[Value], size: Size) -> OptionSet:
        return OptionSet([self._codec.option(option, size) for option in options])
