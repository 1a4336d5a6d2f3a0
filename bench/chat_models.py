"""A transformers model under five instructions a photo, and under one: ours against a batched `generate` loop.

    python bench/chat_models.py [--model M] [--photos FOLDER] [--count N] [--precision P] [--json FILE] [--update-docs]

Every side reads the photos' files and answers greedily, with the same weights, precision and prompts. lmms-eval is
timed too where it is installed. In fp32 our answers must be the loop's. In half precision, rounding breaks near ties
either way: where an answer differs, each of its tokens must be within rounding of the best under the loop's model.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import argparse
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from typing import Any
from unittest.mock import patch

import mi_fast
from bench import timing, workloads
from bench.plain.chat import Ask, GenerateLoop, LmmsEval
from bench.reporting import (
    Report,
    Row,
    Table,
    Target,
    fastest,
    figure,
    lookup,
    parser_for,
    positive,
    ratio,
    target_table,
    time_over_ours,
)
from mi_fast.evaluation.predict import Model
from mi_fast.models.transformers import sources
from mi_fast.models.transformers.answering import asking
from mi_fast.models.transformers.answering.drafts import Draft
from mi_fast.runtime.allocators import tune_allocators
from mi_fast.runtime.devices import DTYPES

INSTRUCTIONS = (
    "Is there a person in the picture? Answer yes or no.",
    "Look at the photo and say whether it shows a person. The options are yes and no.",
    "Question: can anybody be seen here? Give a short answer.",
    "Decide whether the statement fits the image: there is at least one person. Reply with true or false.",
    "In this task you check an image for people. Is any visible?",
)
CASES = {"five instructions": INSTRUCTIONS, "one instruction": INSTRUCTIONS[:1]}
MAX_TOKENS = 32  # The least that `evaluate` allows.
OURS = "ours"
LOOP = "generate"
LMMS_EVAL = "lmms-eval"
# In nats. Logits of 16 to 32 are 0.125 apart in bf16, and both sides round in each of dozens of layers.
NEAR_TIES = {"fp32": 1e-3, "fp16": 0.1, "bf16": 0.5}


def _our_answers(model: Model, asks: Sequence[Ask]) -> list[str]:
    rows = [{"image": ask.photo, "instruction": ask.text} for ask in asks]
    return [result["prediction"] for result in model.predict(rows, decode="free", max_tokens=MAX_TOKENS)]


def _timed(answer: Callable[[Sequence[Ask]], list[str]], asks: Sequence[Ask], runs: int) -> tuple[Row, list[str]]:
    answer(asks[:1])
    results: list[list[str]] = []
    time = timing.measure(lambda: results.append(answer(asks)), timing.default_device(), warmup=0, runs=runs)
    return asdict(time), results[-1]


def _measure_case(model: Model, rivals: dict, asks: Sequence[Ask], arguments: argparse.Namespace) -> Iterator[Row]:
    expected: list[str] = []
    for side, rival in rivals.items():
        answer = partial(rival.answers, batch_size=arguments.batch_size, max_tokens=MAX_TOKENS)
        row, answers = _timed(answer, asks, arguments.runs)
        expected = expected or answers
        yield row | {"side": side, "same": sum(map(str.__eq__, answers, expected))}

    drafts: list[Draft] = []
    with patch.object(asking, "Draft", partial(_kept_draft, drafts)):
        row, answers = _timed(partial(_our_answers, model), asks, arguments.runs)
    differing = [
        (ask, draft.tokens)
        for ask, draft, ours, theirs in zip(asks, drafts[-len(asks) :], answers, expected, strict=True)
        if ours != theirs
    ]
    shortfall = max((rivals[LOOP].shortfall(*pair) for pair in differing), default=0.0)
    row |= {"side": OURS, "same": len(asks) - len(differing), "shortfall": shortfall}
    if shortfall > NEAR_TIES[model.answerer.precision]:
        row["note"] = f"wrong: a token is {shortfall:.3g} nats behind the best"
    yield row


def _kept_draft(drafts: list[Draft], **fields: Any) -> Draft:
    """Results hold text, and the check needs tokens."""
    drafts.append(Draft(**fields))
    return drafts[-1]


def _measure(arguments: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    if arguments.photos:
        photos = sorted(map(str, arguments.photos.rglob("*.jpg")))[: arguments.count]
    else:
        photos = sorted(workloads.photos(scratch, arguments.count))
    model = mi_fast.load(arguments.model, image_size=arguments.image_size or None, precision=arguments.precision)
    precision = model.answerer.precision
    parts = sources.find_model(arguments.model), model.answerer.inputs.processor, timing.default_device()
    rivals: dict = {LOOP: GenerateLoop(*parts, DTYPES[precision])}
    if precision == "bf16" and find_spec("lmms_eval"):
        rivals[LMMS_EVAL] = LmmsEval(*parts)
    for case, instructions in CASES.items():
        asks = [Ask(photo, text) for photo in photos for text in instructions]
        facts = {
            "case": case,
            "model": arguments.model,
            "precision": precision,
            "photos": len(photos),
            "answers": len(asks),
        }
        yield from (facts | row for row in _measure_case(model, rivals, asks, arguments))


def _tables(rows: Sequence[Row], is_gpu: bool) -> list[Table]:
    cells = [
        [
            row["case"],
            row["side"],
            figure(row["median_ms"] / 1000 / row["photos"]),
            figure(time_over_ours(rows, row["case"], row["side"])),
            f"{row['same']} of {row['answers']}",
            figure(row.get("shortfall")),
        ]
        for row in rows
    ]
    title = f"{rows[0]['model']}, {rows[0]['precision']}"
    columns = title, "side", "s a photo", "time over ours", "same as generate's", "others behind by, nats"
    five, one = (ratio(fastest(rows, case, [LOOP, LMMS_EVAL]), lookup(rows, case, OURS)) for case in CASES)
    targets = [
        Target("five instructions, over the faster rival", five, bound=4),
        Target("one instruction, over the faster rival", one, bound=1),
    ]
    return [Table(columns, cells), target_table(targets)]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--model", default=workloads.SMOLVLM)
    parser.add_argument("--image-size", type=int, default=512, help="0 leaves the processor's default")
    parser.add_argument("--precision", choices=["auto", *DTYPES], default="auto")
    parser.add_argument("--photos", type=Path, help="a folder of JPEG files (default: generated ones)")
    parser.add_argument("--count", type=positive, default=8, help="photos")
    parser.add_argument("--batch-size", type=positive, default=20, help="the other sides' prompts at a time")
    parser.add_argument("--runs", type=positive, default=1, help="timed runs of each side")
    arguments = parser.parse_args()
    tune_allocators()  # As the commands do. Every side gains from it.
    with workloads.work_folder(None) as scratch:
        Report("chat-models", _tables).run(arguments, _measure(arguments, scratch))


if __name__ == "__main__":
    main()
