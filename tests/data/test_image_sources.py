"""A new kind of image source needs its class and an entry in the list, and nothing else."""

import base64
import io
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data import image_sources
from mi_fast.data.dataset import open_dataset
from mi_fast.data.decoders import PillowDecoder
from mi_fast.data.fingerprints import input_files, picture_digests, rows_fingerprint
from mi_fast.data.pictures import ImageError, check_exists
from mi_fast.schema.images import UNREADABLE, ImageSource
from tests.support import write_jsonl

ROW = {"instruction": "What is this?", "target": "a flag"}


@dataclass(frozen=True)
class Inline(ImageSource):
    """Written as {"base64": "..."}."""

    encoded: str
    name = "an inline picture"

    @classmethod
    def accepts(cls, written):
        return isinstance(written, dict) and "base64" in written

    @classmethod
    def from_written(cls, written, folder, *, upright):
        return cls(written["base64"], upright=upright)

    def read(self):
        return base64.b64decode(self.encoded, validate=True)


@pytest.fixture(autouse=True)
def listed(monkeypatch):
    monkeypatch.setattr(image_sources, "IMAGE_SOURCES", [Inline, *image_sources.IMAGE_SOURCES])


def sideways_photo():
    picture = Image.new("RGB", (32, 16), "blue")
    picture.paste("red", (0, 0, 16, 16))
    exif = Image.Exif()
    exif[0x0112] = 6
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", exif=exif)
    return encoded.getvalue()


def dataset_of(folder, image):
    folder.mkdir()
    records = [ROW | {"image": image}, ROW | {"image": image}, ROW | {"image": image, "orientation": "stored"}]
    path = write_jsonl(folder / "rows.jsonl", records)
    return open_dataset(path, [path], built_ins=BUILT_INS)


@pytest.fixture
def inline(tmp_path):
    return dataset_of(tmp_path / "inline", {"base64": base64.b64encode(sideways_photo()).decode()})


@pytest.fixture
def on_disk(tmp_path):
    (tmp_path / "flag.jpg").write_bytes(sideways_photo())
    return dataset_of(tmp_path / "on_disk", "../flag.jpg")


def test_a_second_source_loads_and_decodes_as_a_file_does(inline, on_disk):
    decoder = PillowDecoder(8, torch.device("cpu"))

    def decoded(dataset):
        distinct = list(dict.fromkeys(row.image for row in dataset))
        pictures = decoder.open(distinct)
        assert [picture.size for picture in pictures] == [(16, 32), (32, 16)]
        pixels, faults = decoder.decode(pictures)
        assert not faults
        return pixels

    assert isinstance(inline[0].image, Inline)
    assert torch.equal(decoded(inline), decoded(on_disk))


def test_fingerprints_follow_the_bytes_and_not_the_kind_of_source(inline, on_disk):
    rows = np.arange(3)
    assert UNREADABLE not in picture_digests(inline, rows)
    assert picture_digests(inline, rows).tolist() == picture_digests(on_disk, rows).tolist()
    assert rows_fingerprint(inline, rows) == rows_fingerprint(on_disk, rows)
    assert list(input_files(inline)) == [inline.files[0].path]


def test_a_source_that_cannot_be_read_is_named(tmp_path):
    source = dataset_of(tmp_path / "bad", {"base64": "???"})[0].image
    assert source.digest() == UNREADABLE
    with pytest.raises(ImageError, match=r"image an inline picture: .*base64"):
        check_exists(source)
