"""One set of labelled photos in each form that people have it in, written by the tools that they use."""

import base64
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from bench import workloads

CLASSES = [f"class {number}" for number in range(10)]
INSTRUCTION = "What is this?"
_SHARD_BYTES = 500 << 20  # As `push_to_hub` cuts them.
_JPEG_COMMENT = b"\xff\xfe\x00\x0a"  # A segment with eight bytes of text.


@dataclass(frozen=True)
class Photos:
    """A few photos, repeated with a comment of their own, so that no two have the same bytes."""

    originals: Sequence[bytes]
    count: int

    def data(self, index: int) -> bytes:
        original = self.originals[index % len(self.originals)]
        return original[:2] + _JPEG_COMMENT + b"%08d" % index + original[2:]

    def label(self, index: int) -> str:
        return CLASSES[index % len(CLASSES)]

    def in_base64(self, index: int) -> str:
        return base64.b64encode(self.data(index)).decode()

    def shards(self) -> list[range]:
        rows = _SHARD_BYTES // len(self.originals[0])
        return [range(first, min(first + rows, self.count)) for first in range(0, self.count, rows)]

    def write_files(self, folder: Path, *, by_class: bool = False) -> list[str]:
        """Their paths from `folder`."""
        names = [f"{self.label(index) if by_class else 'images'}/{index}.jpg" for index in range(self.count)]
        for index, name in enumerate(names):
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(self.data(index))
        return names


def _shard_paths(folder: Path, photos: Photos) -> Iterator[tuple[Path, range]]:
    shards = photos.shards()
    for number, indices in enumerate(shards):
        yield folder / f"train-{number:05}-of-{len(shards):05}.parquet", indices


def _loose(folder: Path, photos: Photos) -> None:
    names = photos.write_files(folder)
    rows = ({"image": name, "target": photos.label(index), "options": CLASSES} for index, name in enumerate(names))
    workloads.write_rows(folder / "train.jsonl", rows)


def _with_datasets(folder: Path, photos: Photos) -> None:
    import datasets

    datasets.disable_progress_bars()
    features = datasets.Features({"image": datasets.Image(), "label": datasets.ClassLabel(names=CLASSES)})
    for path, indices in _shard_paths(folder, photos):
        pictures = [{"bytes": photos.data(index), "path": None} for index in indices]
        columns = {"image": pictures, "label": [photos.label(index) for index in indices]}
        datasets.Dataset.from_dict(columns, features=features).to_parquet(path)


def _with_pandas(**settings: Any) -> Callable[[Path, Photos], None]:
    def write(folder: Path, photos: Photos) -> None:
        import pandas

        for path, indices in _shard_paths(folder, photos):
            rows = [{"image": photos.data(index), "target": photos.label(index)} for index in indices]
            pandas.DataFrame(rows).assign(options=[CLASSES] * len(rows)).to_parquet(path, **settings)

    return write


def _ofa_table(folder: Path, photos: Photos) -> None:
    with (folder / "train.tsv").open("w") as file:
        for index in range(photos.count):
            file.write(f"{photos.in_base64(index)}\t{index % len(CLASSES) + 1}\t{photos.label(index)}\n")


def _data_uris(folder: Path, photos: Photos) -> None:
    rows = (
        {"image": f"data:image/jpeg;base64,{photos.in_base64(index)}", "target": photos.label(index)}
        for index in range(photos.count)
    )
    workloads.write_rows(folder / "train.jsonl", rows)


def _conversations(folder: Path, photos: Photos) -> None:
    rows = []
    for index, name in enumerate(photos.write_files(folder)):
        turns = [{"from": "human", "value": f"<image>\n{INSTRUCTION}"}, {"from": "gpt", "value": photos.label(index)}]
        rows.append({"id": index, "image": name, "conversations": turns})
    (folder / "train.json").write_text(json.dumps(rows, indent=2))


def _class_folders(folder: Path, photos: Photos) -> None:
    photos.write_files(folder, by_class=True)


def _coco(folder: Path, photos: Photos) -> None:
    width, height = workloads.PHOTO_SIZE
    names = photos.write_files(folder)
    document = {
        "images": [{"id": at, "file_name": name, "width": width, "height": height} for at, name in enumerate(names)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES)],
        "annotations": [
            {"id": index, "image_id": index, "category_id": index % len(CLASSES), "bbox": [40, 30, 200, 150]}
            for index in range(photos.count)
        ],
    }
    (folder / "result.json").write_text(json.dumps(document, indent=2))


class Form(NamedTuple):
    write: Callable[[Path, Photos], None]
    importing: Sequence[str] = ()  # The command that makes rows of it, if it needs one. {} is its folder.


LOOSE = "loose files"
HUGGING_FACE = "Parquet by datasets"
FORMS = {
    LOOSE: Form(_loose),
    HUGGING_FACE: Form(_with_datasets),
    "Parquet by pandas": Form(_with_pandas()),
    "Parquet in groups of 100": Form(_with_pandas(row_group_size=100)),  # Snappy, with a dictionary in each.
    "Parquet with zstd": Form(_with_pandas(compression="zstd")),
    "OFA's TSV": Form(_ofa_table),
    "data: URIs": Form(_data_uris),
    "conversations": Form(_conversations),
    "class folders": Form(_class_folders, ("import", "folder", "{}", "--test-fraction", "0")),
    "COCO": Form(_coco, ("import", "coco", "{}/result.json", "--tasks", "region_generation", "--test-fraction", "0")),
}
