"""SNLI-VE: whether a Flickr30K photo entails a sentence."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Statement
from mi_fast.benchmark.identity import flickr_key
from mi_fast.benchmark.parsing import read_jsonl
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_FOLDER = "SNLI-VE/SNLI-VE/data"
_ANSWERS = {"entailment": "yes", "contradiction": "no", "neutral": "not sure", "-": ""}  # "-" marks tied votes.


class _Pair(Struct, rename={"image_id": "Flickr30K_ID", "pair_id": "pairID"}):
    image_id: str | int
    pair_id: str
    sentence2: str
    gold_label: Literal["entailment", "contradiction", "neutral", "-"]


@source("SNLI-VE", f"{_FOLDER}/snli_ve_test.jsonl", shares_photos=True)
def statements(raw: RawFolder, path: Path) -> Iterator[Entry[Statement]]:
    for _, pair in read_jsonl(path, _Pair, raw.dirty):
        photo = raw.photo(f"{_FOLDER}/Flickr30K/images/{pair.image_id}.jpg", key=flickr_key(pair.image_id))
        yield Entry(pair.pair_id, photo, Statement(pair.sentence2, _ANSWERS[pair.gold_label]))
