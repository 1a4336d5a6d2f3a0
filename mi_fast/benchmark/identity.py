"""Which photos are the same across datasets, and so which split a training row belongs to."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.dirt import DirtyRecords
from mi_fast.benchmark.parsing import read_document

GENOME_CATALOG = "visual_genome/image_data.json"
DATASETS_WITH_GENOME_IDS = frozenset(("Visual Genome", "Visual7W", "GQA", "VAW"))

_HASH_BYTES = 8
_HASH_VALUES = 256**_HASH_BYTES
_FINGERPRINT_DIGITS = 16


def coco_key(image_id: int) -> str:
    return f"coco/{image_id}"


def genome_key(image_id: int | str) -> str:
    return f"vg/{image_id}"


def flickr_key(image_id: int | str) -> str:
    return f"flickr/{image_id}"


class _GenomeImage(Struct, gc=False):
    """The sizes that the catalog states are not read, since several are wrong."""

    image_id: int
    coco_id: int | None = None
    flickr_id: int | str | None = None


def read_aliases(catalog: Path, dirty: DirtyRecords) -> dict[str, str]:
    """Visual Genome's catalog is the one file that links its ids (also GQA's, VAW's and Visual7W's) to others.

    A photo's main key is COCO's if it has one, and otherwise Flickr's.
    """
    images = read_document(catalog, list[_GenomeImage], dirty)
    aliases = {}
    for image in images:
        if image.flickr_id and image.coco_id:
            aliases[flickr_key(image.flickr_id)] = coco_key(image.coco_id)
    for image in images:
        if image.coco_id:
            aliases[genome_key(image.image_id)] = coco_key(image.coco_id)
        elif image.flickr_id:
            # Another image of the catalog may have linked this Flickr id to COCO.
            key = flickr_key(image.flickr_id)
            aliases[genome_key(image.image_id)] = aliases.get(key, key)
    return aliases


@dataclass
class PhotoIndex:
    """`aliases` maps a photo's other keys to its main one; `held_out` has the main keys that held-out tasks use."""

    aliases: Mapping[str, str] = field(default_factory=dict)
    held_out: frozenset[str] = frozenset()

    @classmethod
    def of(cls, aliases: Mapping[str, str], held_out_keys: Iterable[str]) -> "PhotoIndex":
        return cls(aliases=aliases, held_out=frozenset(aliases.get(key, key) for key in held_out_keys))

    @cached_property
    def held_out_by_any_key(self) -> frozenset[str]:
        return self.held_out | {alias for alias, key in self.aliases.items() if key in self.held_out}

    def is_for_validation(self, key: str, *, seed: int, fraction: float) -> bool:
        """Decided by a hash, so that every task and every worker puts a photo into the same split."""
        main_key = self.aliases.get(key, key)
        digest = hashlib.blake2b(f"{seed}/{main_key}".encode(), digest_size=_HASH_BYTES).digest()
        return int.from_bytes(digest) < fraction * _HASH_VALUES

    def fingerprint(self) -> str:
        """Changes when the same settings would put some photo into another split."""
        lines = sorted(self.held_out)
        lines += [f"{alias}={key}" for alias, key in self.aliases.items()]
        return hashlib.sha256("\n".join(lines).encode()).hexdigest()[:_FINGERPRINT_DIGITS]
