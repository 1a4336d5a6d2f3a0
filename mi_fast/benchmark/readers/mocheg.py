"""MOCHEG: fact-checked claims, with evidence in text and pictures."""

import html
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from msgspec import Struct

from mi_fast.benchmark.entries import Entry, Statement
from mi_fast.benchmark.parsing import read_table
from mi_fast.benchmark.raw import RawFolder
from mi_fast.benchmark.sources import source

_ANSWERS = {"supported": "yes", "refuted": "no", "NEI": "not sure"}
_ID_DIGITS = 5
_TAG = re.compile(r"</?[A-Za-z][^<>]*>")


class Claim(Statement):
    evidence: list[str]


class _Line(Struct, rename={"claim": "Claim", "evidence": "Evidence"}):
    claim_id: str
    claim: str
    evidence: str
    cleaned_truthfulness: Literal["supported", "refuted", "NEI"]


def _first_proofs(raw: RawFolder, folder: str) -> dict[str, str]:
    """By a claim's id, the first of its pictures, which are named as in `00281-proof-11-poster.jpg`."""
    proofs: dict[str, str] = {}
    for name in sorted(raw.files_in(folder)):
        claim_id, is_proof, _ = name.partition("-proof")
        if is_proof:
            proofs.setdefault(claim_id.lstrip("0"), name)
    return proofs


def _read_claims(raw: RawFolder, path: Path) -> dict[str, Claim]:
    """The file repeats a claim on a line for each piece of its evidence."""
    by_id: dict[str, Claim] = {}
    for _, line in read_table(path, _Line, raw.dirty):
        if line.claim_id not in by_id:
            by_id[line.claim_id] = Claim(text=line.claim, label=_ANSWERS[line.cleaned_truthfulness], evidence=[])
        without_tags = _TAG.sub(" ", line.evidence)
        by_id[line.claim_id].evidence.append(html.unescape(without_tags))
    return by_id


@source("MOCHEG", "mocheg/mocheg/{0}/Corpus2.csv", parts=("train", "val"))
def claims(raw: RawFolder, path: Path) -> Iterator[Entry[Claim]]:
    part = path.parent.name
    folder = f"mocheg/mocheg/{part}/images"
    proofs = _first_proofs(raw, folder)
    for claim_id, claim in _read_claims(raw, path).items():
        # For a missing picture, the report shows the pattern.
        name = proofs.get(claim_id.lstrip("0"), f"{claim_id.zfill(_ID_DIGITS)}-proof*")
        yield Entry(claim_id, raw.photo(f"{folder}/{name}"), claim, validation_only=part == "val")
