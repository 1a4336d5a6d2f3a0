"""Whatever an upstream row holds, it becomes a sound row, or is dropped or refused with a reason."""

from hypothesis import given
from hypothesis import strategies as st

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.benchmark.registry import TASKS
from mi_fast.benchmark.upstream import convert
from mi_fast.data.instructions import Instructions
from mi_fast.data.rows import RowParser
from mi_fast.runtime.errors import UserError
from mi_fast.schema.rows import Dropped

BOXES = ["2 3 40 50", "2 3 40 50.5", "30 30 90 90", "9 9 9 9", "-5 2 1e2 30"]
WORDS = [
    "yes",
    "no",
    "Yes",
    "a, no",
    "None",
    "next",
    "",
    " ",
    "\n",
    "\n\n[Options]: ",
    "[Options]:",
    "||||",
    "<TEXT>",
    "7",
]
text = st.lists(st.sampled_from(WORDS + BOXES), max_size=6).map("".join) | st.sampled_from(WORDS + BOXES)
box = st.sampled_from(BOXES) | st.lists(st.integers(-2, 60), min_size=3, max_size=4)
boxes = st.lists(box, max_size=3)
names = st.sampled_from(["given_region", "subject", "object", "person 1"])
meta = st.fixed_dictionaries(
    {"relation": text, "method": text, "object_regions": st.dictionaries(names, boxes | box)},
    optional={
        "answers": st.lists(text, max_size=2),
        "options": st.lists(text, max_size=2),
        "dialog_hist": st.lists(st.fixed_dictionaries({"q": text, "a": text}), max_size=2),
    },
)
records = st.fixed_dictionaries(
    {
        "task_name": st.sampled_from(sorted(TASKS)) | st.just("unknown"),
        "image_path": st.just("a.jpg"),
        **dict.fromkeys(("question", "text", "prompt", "target"), text),
        "region": boxes,
        "meta_data": meta,
    },
    optional={"options": st.lists(text, max_size=4) | boxes, "context": text | st.lists(text, max_size=3)},
)


@given(records)
def test_any_stored_row_converts_to_one_that_parses_or_gives_a_reason(record):
    try:
        row = convert(record)
    except (Dropped, UserError) as reason:
        assert str(reason)
        return
    try:
        parsed = RowParser(Instructions(BUILT_INS)).parse(row, "here", "", "")
    except UserError as error:
        assert "looks like fractions" in str(error) or "is text; write a box" in str(error)
    else:
        assert not parsed.options or parsed.target in parsed.options
