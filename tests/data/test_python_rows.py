"""Rows and pictures as a program has them, and HEIC as phones save it."""

import io

import datasets
import numpy as np
import pandas
import pillow_heif
import pytest
import torch
from PIL import Image, ImageOps

from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.image_sources import find_image
from mi_fast.data.picture_forms import data_uri
from mi_fast.data.pictures import ImageError, decode_picture, open_picture, verify_picture
from mi_fast.data.python_rows import parse_rows, settings_from_keywords
from mi_fast.runtime import extras
from mi_fast.runtime.errors import UserError
from mi_fast.runtime.keywords import checked_keywords
from tests.data.forms import photo

PIXELS = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)


def encoded(image, kind="PNG", **settings):
    buffer = io.BytesIO()
    image.save(buffer, kind, **settings)
    return buffer.getvalue()


PNG = encoded(Image.fromarray(PIXELS))


def parsed(records, **keywords):
    return parse_rows(records, settings_from_keywords(instruction="What?", **keywords), built_ins=BUILT_INS)


def seen(source):
    return np.asarray(decode_picture(open_picture(source)))


SAME_PICTURE = {
    "bytes": PNG,
    "buffer": io.BytesIO(PNG),
    "uri": data_uri(PNG),
    "pil": Image.fromarray(PIXELS),
    "list": [Image.fromarray(PIXELS)],
    "struct": {"bytes": PNG, "path": None},
    "array": PIXELS,
    "strided": PIXELS[..., ::-1].copy()[..., ::-1],
    "floats": PIXELS / 255,
    "integers": PIXELS.astype(np.int64),
    "tensor": torch.tensor(PIXELS).permute(2, 0, 1).float().div(255).requires_grad_(),
}


@pytest.mark.parametrize("form", SAME_PICTURE)
def test_each_form_of_a_picture_gives_its_pixels(form):
    (row,) = parsed([{"image": SAME_PICTURE[form]}])
    assert np.array_equal(seen(row.image), PIXELS)


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


@pytest.mark.parametrize(
    ("mode", "kind", "settings"),
    [
        ("RGB", "JPEG", {"exif": turned(6)}),
        ("CMYK", "JPEG", {"exif": turned(8)}),
        ("RGB", "TIFF", {"exif": turned(6)}),
        ("P", "PNG", {"transparency": 0}),
        ("LA", "PNG", {}),
        ("I;16", "PNG", {}),
        ("I", "TIFF", {}),
    ],
)
def test_a_pil_image_is_seen_as_its_file_is(mode, kind, settings):
    image = Image.fromarray(PIXELS)
    data = encoded((image if mode in ("RGB", "CMYK", "P") else image.convert("L")).convert(mode), kind, **settings)
    assert np.array_equal(seen(find_image(Image.open(io.BytesIO(data)))), seen(find_image(data)))


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (PIXELS / 127.5 - 1, "goes from 0 to 1.*before it is scaled or normalised"),
        (np.full((5, 5), np.nan), "goes from 0 to 1"),
        (np.zeros((5, 6, 7), np.uint8), "needs 1, 3 or 4 channels"),
        (np.zeros((0, 6, 3), np.uint8), "image: "),
        (np.zeros((2, 5, 6, 3), np.uint8), "image: "),
        ([PNG, PNG], "has 2 pictures"),
        (7, "expected one picture"),
    ],
)
def test_what_is_no_picture_is_refused(image, message):
    with pytest.raises(UserError, match=rf"rows\[0\]: .*{message}"):
        parsed([{"image": image}])


def test_a_generator_may_reuse_its_buffer():
    def frames():
        frame = np.zeros((4, 4), np.uint8)
        for level in (10, 20):
            frame[:] = level
            yield {"image": frame, "options": np.array(["a", "b"])}

    assert [seen(row.image).max() for row in parsed(frames())] == [10, 20]


def test_arrays_of_boxes_and_features_are_no_pictures():
    (row,) = parsed([{"image": PNG, "references": np.array([[[1, 2, 3, 4]]]), "features": np.full((1, 5, 7), -2.0)}])
    assert (row.target.kind, row.unused_keys) == ("boxes", ("features",))


def test_pictures_may_be_fields_and_parts_of_a_conversation():
    image = Image.fromarray(PIXELS)
    content = [{"type": "image", "image": image}, {"type": "text", "text": "Why?"}]
    with_field = {"instruction": "<A> <B> <C>", "a": image, "b": {"image": PIXELS}, "c": np.array([[1, 2, 3, 4]])}
    first, second = parsed([with_field | {"image": PNG}, {"messages": [{"role": "user", "content": content}]}])
    for source in (find_image(first.fields["a"].text), find_image(first.fields["b"].text), second.image):
        assert np.array_equal(seen(source), PIXELS)
    assert first.fields["c"].kind == "boxes"
    with pytest.raises(UserError, match="no `image`, but 'img' holds the picture itself"):
        parsed([{"img": image}])


@pytest.fixture(scope="module")
def labelled():
    features = datasets.Features({"img": datasets.Image(), "label": datasets.ClassLabel(names=["cat", "dog"])})
    return datasets.Dataset.from_dict({"img": [{"bytes": PNG, "path": None}] * 2, "label": [1, 0]}, features=features)


@pytest.mark.parametrize("form", [None, "numpy", "torch", "iterable"])
def test_a_dataset_gives_its_pictures_and_the_names_of_its_labels(form, labelled):
    given = labelled.to_iterable_dataset() if form == "iterable" else labelled.with_format(form)
    rows = parsed(given, columns={"image": "img"})
    assert [(row.target.text, row.written_options) for row in rows] == [
        (name, ["cat", "dog"]) for name in ("dog", "cat")
    ]
    assert np.array_equal(seen(rows[0].image), PIXELS)
    assert (rows[0].image.read() == PNG) == (form is None)


def test_a_frame_of_pandas_is_its_rows():
    rows = parsed(pandas.DataFrame({"image": [PNG, None], "options": [np.array(["a", "b"]), np.nan]}))
    assert [(bool(row.image), len(row.options)) for row in rows] == [(True, 2), (False, 0)]


def test_what_is_no_iterable_of_rows_is_refused(labelled):
    for given, message in [
        (datasets.DatasetDict(test=labelled), r"give one split, such as rows\['test'\]"),
        ({"image": PNG}, "put it in a list"),
        ("rows.jsonl", "takes a list of rows"),
        (None, "takes a list of rows"),
        ([PNG], r"rows\[0\]: a row is a dict"),
    ]:
        with pytest.raises(UserError, match=message):
            parsed(given)
    with pytest.raises(UserError, match="no row has the column 'imgs', for image; did you mean 'img'"):
        parsed(labelled, columns="image=imgs")


def test_a_wrong_keyword_is_refused_with_the_right_one():
    @checked_keywords(lambda beam=1: None)
    def ask(rows, *, top=None, **decoding):
        return top, decoding

    assert ask([], top=2, beam=3) == (2, {"beam": 3})
    with pytest.raises(UserError, match="ask has no keyword 'beams'; did you mean 'beam'"):
        ask([], beams=3)
    with pytest.raises(UserError, match="it takes rows, top, beam"):
        ask([], colour=3)


def heic(orientation=1):
    """As a phone does it: the pixels as the sensor gave them, with the turn both as a property and in EXIF."""
    image = Image.new("RGB", (96, 64), "blue")
    image.paste("red", (0, 0, 32, 32))
    buffer = io.BytesIO()
    pillow_heif.encode("RGB", image.size, image.tobytes(), buffer, exif=turned(orientation).tobytes(), quality=90)
    image.getexif()[0x0112] = orientation
    return buffer.getvalue(), np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_heic_is_turned_once(orientation):
    data, expected = heic(orientation)
    picture = open_picture(find_image(data))
    verify_picture(picture)
    assert picture.size == expected.shape[1::-1]
    assert np.abs(seen(find_image(data)).astype(int) - expected).mean() < 4


def test_heic_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(extras.EXTRAS, "heic", ("not_installed",))
    with pytest.raises(ImageError, match=r"HEIC needs the extra heic.*mi-fast\[heic\]"):
        open_picture(find_image(heic()[0]))
    assert open_picture(find_image(photo(0))).size == (96, 96)


def test_heic_that_is_cut_short_is_the_fault_of_its_row():
    with pytest.raises(ImageError):
        verify_picture(open_picture(find_image(heic()[0][:-60])))
