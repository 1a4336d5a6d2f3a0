"""MOCHEG: fact-checked claims, with evidence in text and pictures."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mi_fast.benchmark.parsing import read_table
from mi_fast.benchmark.raw import RawFolder, source
from mi_fast.benchmark.records import Entry, Statement

_ANSWERS = {"supported": "yes", "refuted": "no", "NEI": "not sure"}
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


class Claim(Statement):
    evidence: list[str]


class _Line(Struct, rename={"claim": "Claim", "evidence": "Evidence"}):
    claim_id: str
    claim: str
    evidence: str
    cleaned_truthfulness: Literal["supported", "refuted", "NEI"]


@source("MOCHEG", "mocheg/mocheg/{0}/Corpus2.csv", parts=("train", "val"))
def claims(raw: RawFolder, path: Path) -> Iterator[Entry[Claim]]:
    split = path.parent.name
    folder = f"mocheg/mocheg/{split}/images"
    proofs = {
        name.partition("-proof")[0]: name for name in sorted(raw.files_in(folder), reverse=True) if "-proof" in name
    }
    by_id: dict[str, Claim] = {}
    for line in read_table(path, _Line):
        claim = by_id.setdefault(line.claim_id, Claim(line.claim, _ANSWERS[line.cleaned_truthfulness], []))
        claim.evidence.append(html.unescape(_TAG.sub(" ", line.evidence)))
    for claim_id, claim in by_id.items():
        photo = raw.photo(f"{folder}/{proofs.get(claim_id, f'{claim_id}-proof*')}")
        yield Entry(claim_id, photo, claim, validation_only=split == "val")
