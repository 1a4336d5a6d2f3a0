"""Finds the places in a Snappy stream at which unpacking can start.

Snappy's compressors work on 64 KB at a time, and refer to nothing before those. So a picture in a page of 100 MB needs
only its own two or three blocks. The format does not promise this, and so each reference is checked.
"""

from typing import NamedTuple

_BLOCK_BYTES = 1 << 16
_LITERAL, _SHORT_COPY, _COPY = range(3)  # The two low bits of a tag. 3 is a copy from far back.
_LONGEST_SHORT_LITERAL = 60


class Blocks(NamedTuple):
    """Where each independent block starts, with the stream's end as a last entry."""

    stored_starts: list[int]
    plain_starts: list[int]


def independent_blocks(stream: bytes) -> Blocks:
    """Walks the tags, and unpacks nothing. Raises an IndexError for a stream that is damaged."""
    at = 1
    while stream[at - 1] & 0x80:  # The stream starts with its plain size.
        at += 1
    stored_starts = [at]
    plain_starts = [0]
    block_start = 0
    made = 0
    end = len(stream)
    while at < end:
        if made >= block_start + _BLOCK_BYTES:
            block_start = made
            stored_starts.append(at)
            plain_starts.append(made)

        tag = stream[at]
        kind = tag & 3
        length = (tag >> 2) + 1
        if kind == _LITERAL:
            at += 1
            if length > _LONGEST_SHORT_LITERAL:  # Then it tells how many bytes hold the real length.
                length_bytes = length - _LONGEST_SHORT_LITERAL
                length = int.from_bytes(stream[at : at + length_bytes], "little") + 1
                at += length_bytes
            at += length
            made += length
            continue

        if kind == _SHORT_COPY:
            length = (tag >> 2 & 7) + 4
            distance = tag >> 5 << 8 | stream[at + 1]
            at += 2
        elif kind == _COPY:
            distance = stream[at + 1] | stream[at + 2] << 8
            at += 3
        else:
            distance = int.from_bytes(stream[at + 1 : at + 5], "little")
            at += 5
        while made - distance < block_start:  # The block needs the one before it, so they are one.
            stored_starts.pop()
            plain_starts.pop()
            block_start = plain_starts[-1]
        made += length
    return Blocks([*stored_starts, end], [*plain_starts, made])
