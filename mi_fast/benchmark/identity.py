"""Which photos are the same across datasets, and so which split a training row belongs to."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from mi_fast.benchmark.parsing import read_document
from mi_fast.benchmark.raw import GenomeSizes, coco_key, flickr_key, genome_key

GENOME_CATALOG = "visual_genome/image_data.json"


class _GenomeImage(Struct, gc=False):
    image_id: int
    width: int
    height: int
    coco_id: int | None = None
    flickr_id: int | str | None = None


@dataclass
class PhotoIndex:
    """`aliases` maps a photo's other keys to its main one; `held_out` has the main keys that held-out tasks use."""

    genome_sizes: GenomeSizes = field(default_factory=dict)
    aliases: Mapping[str, str] = field(default_factory=dict)
    held_out: frozenset[str] = frozenset()

    @classmethod
    def read(cls, root: Path, held_out_keys: Iterable[str]) -> "PhotoIndex":
        """Visual Genome's catalog is the one file that links its ids (also GQA's, VAW's and Visual7W's) to others."""
        path = root / GENOME_CATALOG
        images = read_document(path, list[_GenomeImage]) if path.exists() else []
        aliases = {
            flickr_key(each.flickr_id): coco_key(each.coco_id) for each in images if each.flickr_id and each.coco_id
        }
        for image in images:
            if image.coco_id:
                aliases[genome_key(image.image_id)] = coco_key(image.coco_id)
            elif image.flickr_id:
                key = flickr_key(image.flickr_id)
                aliases[genome_key(image.image_id)] = aliases.get(key, key)
        sizes = {genome_key(image.image_id): (image.width, image.height) for image in images}
        return cls(sizes, aliases, frozenset(aliases.get(key, key) for key in held_out_keys))

    def is_held_out(self, key: str) -> bool:
        return self.aliases.get(key, key) in self.held_out

    def is_for_validation(self, key: str, seed: int, fraction: float) -> bool:
        digest = hashlib.blake2b(f"{seed}/{self.aliases.get(key, key)}".encode(), digest_size=8).digest()
        return int.from_bytes(digest) < fraction * 2**64

    def fingerprint(self) -> str:
        """Changes when the same settings would put some photo into another split."""
        entries = [*sorted(self.held_out), *(f"{alias}={key}" for alias, key in self.aliases.items())]
        return hashlib.sha256("\n".join(entries).encode()).hexdigest()[:16]
