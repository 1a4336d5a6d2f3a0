"""Time and peak memory of `build` on generated files of the real datasets' size, against a bare `json.load`.

    python bench/build.py [--scales 0.1 1] [--cases regions genome coco]

Each measurement is a fresh interpreter, start-up included. Photos are links to a few blank JPEG files, so the headers
that the build reads are in the page cache.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from PIL import Image

from mi_fast.benchmark.tasks import DERIVATIONS
from mi_fast.runtime.console import print_table

GENOME_IMAGES = 108_000
COCO_IMAGES = 82_000
# How many of each an image has.
REGIONS = 50
RELATIONSHIPS = 21
QUESTIONS = 16
OBJECTS = 7.3
CAPTIONS = 5
WIDTH, HEIGHT = 500, 375
FILES = {
    "regions": ["visual_genome/region_descriptions.json"],
    "genome": [f"visual_genome/{name}.json" for name in ("region_descriptions", "relationships", "question_answers")],
    "coco": [f"MSCOCO2014/annotations/{name}_train2014.json" for name in ("instances", "captions")],
}
LOAD = "import json, sys\nfor path in sys.argv[1:]:\n    json.load(open(path))"
BUILD = (
    "import sys; from pathlib import Path; from mi_fast.benchmark.build import build\n"
    "build(Path(sys.argv[1]), Path(sys.argv[2]), cap=int(sys.argv[3]), tasks=sys.argv[4:])"
)
CAP = 10_000
LINKS_PER_FILE = 1000  # File systems limit them.

rng = Random(0)
WORDS = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(3, 7))) for _ in range(5000)]


class Cost(NamedTuple):
    cpu_s: float
    wall_s: float
    peak_mb: float


def words(count: int) -> str:
    return " ".join(rng.choices(WORDS, k=count))


def box(keys: Iterable[str]) -> dict[str, int]:
    """`keys` are the dataset's names for x, y, width and height. Small boxes are the likelier."""
    x = int(rng.random() * (WIDTH - 20))
    y = int(rng.random() * (HEIGHT - 20))
    width = 10 + int(rng.random() ** 1.5 * (WIDTH - x))
    height = 10 + int(rng.random() ** 1.5 * (HEIGHT - y))
    return dict(zip(keys, (x, y, width, height)))


def write_arrays(path: Path, opening: str, *arrays: tuple[Iterable[Any], str]) -> None:
    """Streams each array and then the text that follows it, so that this process stays small."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        file.write(opening)
        for items, closing in arrays:
            file.write("[")
            file.writelines(f"{', ' if position else ''}{json.dumps(item)}" for position, item in enumerate(items))
            file.write(f"]{closing}")


def link_photos(folder: Path, names: Iterable[str]) -> None:
    folder.mkdir(parents=True)
    for number, name in enumerate(names):
        if number % LINKS_PER_FILE == 0:
            original = folder / name
            Image.new("RGB", (WIDTH, HEIGHT)).save(original)
        else:
            (folder / name).hardlink_to(original)


def write_genome(raw: Path, scale: float, everything: bool) -> None:
    images = range(2_300_000, 2_300_000 + int(GENOME_IMAGES * scale))
    link_photos(raw / "visual_genome/VG_100K", (f"{image}.jpg" for image in images))
    # Every other photo is also one of COCO's.
    catalog = (
        {"image_id": image, "width": WIDTH, "height": HEIGHT, "coco_id": image if image % 2 else 0} for image in images
    )
    write_arrays(raw / "visual_genome/image_data.json", "", (catalog, ""))

    def region(image: int) -> dict[str, Any]:
        return {"region_id": image, "image_id": image, "phrase": words(5)} | box(("x", "y", "width", "height"))

    def relationship(image: int) -> dict[str, Any]:
        ends = {
            end: {"name": words(1), "object_id": image, "synsets": [words(2)]} | box("xywh")
            for end in ("subject", "object")
        }
        return {"relationship_id": image, "predicate": words(1), "synsets": [words(2)]} | ends

    def question(image: int) -> dict[str, Any]:
        ids = {"qa_id": image, "image_id": image, "q_objects": [], "a_objects": []}
        return ids | {"question": f"{words(6)}?", "answer": f"{words(2)}."}

    kinds: list[tuple[str, str, Callable[[int], Any], int]] = [
        ("id", "regions", region, REGIONS),
        ("image_id", "relationships", relationship, RELATIONSHIPS),
        ("id", "qas", question, QUESTIONS),
    ]
    for file, (id_key, key, make, count) in zip(FILES["genome" if everything else "regions"], kinds):
        records = ({key: [make(image) for _ in range(count)], id_key: image} for image in images)
        write_arrays(raw / file, "", (records, ""))


def write_coco(raw: Path, scale: float) -> None:
    images = range(1, 1 + int(COCO_IMAGES * scale))
    link_photos(raw / "MSCOCO2014/train2014", (f"COCO_train2014_{image:012d}.jpg" for image in images))
    outline = [[round(rng.random() * WIDTH, 2) for _ in range(48)]]
    objects = (
        {"id": number, "image_id": rng.choice(images), "category_id": rng.randrange(80), "iscrowd": 0}
        | {"segmentation": outline, "bbox": [side + 0.25 for side in box("xywh").values()]}
        for number in range(int(len(images) * OBJECTS))
    )
    categories = ({"id": number, "name": WORDS[number]} for number in range(80))
    sizes = ({"id": image, "width": WIDTH, "height": HEIGHT} for image in images)
    captions = ({"id": image, "image_id": image, "caption": words(10)} for image in images for _ in range(CAPTIONS))
    instances_file, captions_file = (raw / file for file in FILES["coco"])
    write_arrays(
        instances_file, '{"images": ', (sizes, ', "annotations": '), (objects, ', "categories": '), (categories, "}")
    )
    write_arrays(captions_file, '{"annotations": ', (captions, "}"))


def measure(code: str, *arguments: object) -> Cost:
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-c", code, *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"the measured process failed with status {status}")
    wall_s = time.perf_counter() - start
    return Cost(cpu_s=usage.ru_utime + usage.ru_stime, wall_s=wall_s, peak_mb=usage.ru_maxrss / 1024)


def run_case(case: str, raw: Path, scale: float) -> list[object]:
    files = FILES[case]
    tasks = [name for name, each in DERIVATIONS.items() if any(source.parts[0][0] in files for source in each.sources)]
    output = raw.with_name(case)
    load = measure(LOAD, *(raw / file for file in files))
    build = measure(BUILD, raw, output, round(CAP * scale), *tasks)
    manifest = json.loads((output / "manifest.json").read_text())
    rows = sum(sum(task["rows"].values()) for task in manifest["tasks"].values())
    megabytes = sum((raw / file).stat().st_size for file in files) / 1e6
    seconds = (f"{each:.1f}" for each in (load.cpu_s, build.cpu_s, build.wall_s, build.cpu_s / scale))
    return [
        case,
        scale,
        round(megabytes),
        len(tasks),
        rows,
        *seconds,
        f"{build.cpu_s / load.cpu_s:.2f}",
        round(build.peak_mb),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1], help="of the real size and of the cap")
    parser.add_argument("--cases", nargs="+", choices=FILES, default=list(FILES))
    arguments = parser.parse_args()
    results = []
    for scale in arguments.scales:
        with tempfile.TemporaryDirectory() as folder:
            raw = Path(folder) / "raw"
            if {"regions", "genome"}.intersection(arguments.cases):
                write_genome(raw, scale, everything="genome" in arguments.cases)
            if "coco" in arguments.cases:
                write_coco(raw, scale)
            results += [run_case(case, raw, scale) for case in arguments.cases]
    columns = "case,scale,JSON MB,tasks,rows,json.load CPU s,build CPU s,build wall s,CPU s / scale,ratio,peak MB"
    print_table(columns.split(","), sorted(results, key=lambda row: str(row[0])))


if __name__ == "__main__":
    main()
