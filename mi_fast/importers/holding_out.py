"""Gives every picture a split, such that there is one to train on and one to score, and none is in both."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mi_fast.data.fingerprints import file_digests
from mi_fast.data.splits import splits_named
from mi_fast.importers.notes import Notes
from mi_fast.importers.pictures import Labelled
from mi_fast.runtime.errors import UserError, counted

DEFAULT_TEST_FRACTION = 0.2
SPLITS = ("train", "valid", "test")  # A picture that is in two of them stays in the later one.
# Roboflow names each augmented copy of IMG_1.jpg as IMG_1_jpg.rf.<hash>.jpg.
_ROBOFLOW_COPY = re.compile(r"(?P<original>.+?)\.rf\.[0-9A-Za-z]{20,}")

Pictures = Sequence[Labelled[Any]]


@dataclass(frozen=True, kw_only=True)
class HoldOut:
    test_fraction: float | None = None  # None leaves the choice to the source's own splits, if it has any.
    seed: int = 0
    keep_overlap: bool = False


def split_named(name: str) -> str | None:
    """The one split that a word of a file's or folder's name stands for."""
    named = splits_named(name)
    return named[0] if len(named) == 1 and named[0] in SPLITS else None


def _original_of(picture: Labelled[Any]) -> str | None:
    found = _ROBOFLOW_COPY.match(Path(picture.path).name)
    return found["original"] if found else None


def _families(pictures: Pictures, *, names_count_by_stratum: bool) -> dict[int, list[Labelled[Any]]]:
    """The pictures that have the same bytes or are copies of one original, under the least of their digests."""
    digests = file_digests([picture.path for picture in pictures]).tolist()
    lower: dict[int, int] = {}  # From a digest to a lower one of its family.

    def least(digest: int) -> int:
        while digest in lower:
            digest = lower[digest]
        return digest

    first_copies: dict[tuple[str, str], int] = {}
    for picture, digest in zip(pictures, digests):
        if original := _original_of(picture):
            name = (original, picture.stratum if names_count_by_stratum else "")
            low, high = sorted((least(digest), least(first_copies.setdefault(name, digest))))
            if low != high:
                lower[high] = low

    families = defaultdict(list)
    for picture, digest in zip(pictures, digests):
        families[least(digest)].append(picture)
    return families


def _share(keys: Sequence[int], fraction: float, seed: int) -> list[int]:
    """At least one of two or more, and never all. Neither a picture's name nor its place in a file has a say."""
    count = min(max(round(fraction * len(keys)), 1), len(keys) - 1)
    return sorted(keys, key=lambda key: hashlib.sha256(f"{seed}/{key}".encode()).digest())[:count]


def _held_out_keys(families: dict[int, list[Labelled[Any]]], fraction: float, seed: int) -> list[int]:
    if fraction in (0, 1):
        return list(families) if fraction else []
    if len(families) < 2:
        raise UserError("there is only one different picture, so none can be held out; add --test-fraction 0")
    by_stratum = defaultdict(list)
    for key, family in families.items():
        by_stratum[min(picture.stratum for picture in family)].append(key)
    chosen = [key for keys in by_stratum.values() for key in _share(keys, fraction, seed)]
    return chosen or _share(list(families), fraction, seed)


def _divide(families: dict[int, list[Labelled[Any]]], fraction: float, seed: int, notes: Notes) -> None:
    held_out = set(_held_out_keys(families, fraction, seed))
    for key, family in families.items():
        for picture in family:
            picture.split = "test" if key in held_out else "train"
    if 0 < fraction < 1:
        share = f"{len(held_out):,} of {counted(len(families), 'different picture')}"
        notes.say(f"Held out {share} as the test split; --test-fraction sets the share.")


def _complete_own_splits(pictures: Pictures, notes: Notes) -> None:
    """For a source with two or more splits. The pictures that it leaves without one count as one."""
    for picture in pictures:
        if picture.split is None:
            picture.split = "train"
            notes.count("Put", "picture", "of no split into train", picture.path)
    present = {picture.split for picture in pictures}
    for missing in ("test", "train"):
        if missing not in present:
            notes.say(f"There is no labelled {missing} split, so valid takes its place.")
            for picture in pictures:
                picture.split = missing if picture.split == "valid" else picture.split


def _without_overlap(families: dict[int, list[Labelled[Any]]], notes: Notes) -> list[Labelled[Any]]:
    kept = []
    for family in families.values():
        present = {picture.split for picture in family}
        home = next(split for split in reversed(SPLITS) if split in present)
        for picture in family:
            if picture.split == home:
                kept.append(picture)
            else:
                remark = f"of {picture.split} with a copy in {home} (--keep-overlap keeps them)"
                notes.left_out("picture", remark, picture.path)
    if not any(picture.split == "train" for picture in kept):
        raise UserError("every picture of train has a copy in another split; --test-fraction divides them anew")
    return kept


def assign_splits(pictures: Pictures, settings: HoldOut, notes: Notes) -> list[Labelled[Any]]:
    """The pictures that stay, in their order. A source's own splits are kept, unless a fraction is asked for."""
    own_splits = {picture.split or "train" for picture in pictures}
    if settings.test_fraction is not None or len(own_splits) == 1:
        fraction = DEFAULT_TEST_FRACTION if settings.test_fraction is None else settings.test_fraction
        if own_splits != {"train"}:
            notes.say(f"The source's own splits ({', '.join(sorted(own_splits))}) are not kept.")
        _divide(_families(pictures, names_count_by_stratum=False), fraction, settings.seed, notes)
        return list(pictures)

    _complete_own_splits(pictures, notes)
    if settings.keep_overlap:
        return list(pictures)
    # Here a family costs pictures, so the 1.jpg of one class must not pass for a copy of another's.
    kept = set(map(id, _without_overlap(_families(pictures, names_count_by_stratum=True), notes)))
    return [picture for picture in pictures if id(picture) in kept]
