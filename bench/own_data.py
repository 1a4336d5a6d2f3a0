"""Times a user's way from conversations, a COCO export and class folders to a tuned model, start-up included.

    python bench/own_data.py [--pictures 100 1000] [--forms NAME ...] [--json FILE] [--update-docs]

The model is nano at 64 px, so that the time is that of reading the data. The photos are JPEGs of 640 x 480.
"""

import sys
from pathlib import Path

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

import json
import tempfile
from collections.abc import Iterator, Sequence
from random import Random

from bench import workloads
from bench.commands import tables, time_command
from bench.reporting import Report, Row, parser_for, positive
from mi_fast.runtime.files import remove

CLASSES = workloads.WORDS[:10]
ANSWERS_PER_CONVERSATION = 3
BOXES_PER_PICTURE = 3
_JPEG_START_BYTES = 2


def _write_photos(root: Path, folder: Path, count: int) -> list[str]:
    """Their paths from `folder`, in a folder for each class. A comment makes each differ, as an import requires."""
    originals = [Path(path).read_bytes() for path in workloads.photos(root, workloads.DISTINCT_PHOTOS)]
    names = [f"{CLASSES[index % len(CLASSES)]}/{index}.jpg" for index in range(count)]
    for index, name in enumerate(names):
        original = originals[index % len(originals)]
        comment = b"\xff\xfe\x00\x0a%08d" % index
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(original[:_JPEG_START_BYTES] + comment + original[_JPEG_START_BYTES:])
    return names


def _conversations(folder: Path, names: Sequence[str]) -> Path:
    random = Random(0)
    rows = []
    for name in names:
        speakers = ["human", "gpt"] * ANSWERS_PER_CONVERSATION
        turns = [{"from": speaker, "value": workloads.words(random, 6)} for speaker in speakers]
        turns[0]["value"] = "<image>\n" + turns[0]["value"]
        rows.append({"id": name, "image": name, "conversations": turns})
    path = folder / "chat.json"
    path.write_text(json.dumps(rows, indent=2))
    return path


def _coco(folder: Path, names: Sequence[str]) -> Path:
    random = Random(0)
    width, height = workloads.PHOTO_SIZE
    images = [{"id": index, "file_name": name, "width": width, "height": height} for index, name in enumerate(names)]
    annotations = []
    for index in range(len(names) * BOXES_PER_PICTURE):
        box = [random.uniform(10, side / 2) for side in (width, height, width, height)]
        category = random.randrange(len(CLASSES))
        annotations.append({"id": index, "image_id": index % len(names), "category_id": category, "bbox": box})
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    path = folder / "result.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


FORMS = {"conversations": _conversations, "coco": _coco, "folder": lambda folder, names: folder}


def _commands(form: str, source: Path, work: Path, model: Path) -> Iterator[tuple[str, Sequence[object]]]:
    data = source
    if form != "conversations":
        data = work / "rows"
        yield "import", ("import", form, source, "--output", data)
    yield "check", ("check", data)
    keys = f"model={model}", f"data={data}", "image_size=64"
    yield "train steps=1", ("train", *keys, f"output={work / 'step'}", "steps=1")
    yield "train epochs=1", ("train", *keys, f"output={work / 'epoch'}", "epochs=1")


def measure_all(root: Path, forms: Sequence[str], counts: Sequence[int]) -> Iterator[Row]:
    model = workloads.model_folder(root, "nano")
    for count in counts:
        folder = root / f"pictures{count}"
        names = _write_photos(root, folder, count)
        for form in forms:
            for name, arguments in _commands(form, FORMS[form](folder, names), root / "work", model):
                seconds, peak_mb = time_command([sys.executable, "-m", "mi_fast", *arguments], root / "log")
                figures = {"median_ms": 1e3 * seconds, "spread_ms": 0, "peak_mb": peak_mb}
                yield {"case": name, "side": f"{form}, {count:,} pictures"} | figures
            remove(root / "work")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--pictures", nargs="+", type=positive, default=[100, 1000], help="the sizes of the data")
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="mi-fast-bench-") as folder:
        Report("own-data", tables).run(arguments, measure_all(Path(folder), arguments.forms, arguments.pictures))


if __name__ == "__main__":
    main()
