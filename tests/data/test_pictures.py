"""Every image gives the picture that a person sees, through both decoders."""

import struct
import zlib

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps, PngImagePlugin

from mi_fast.data.decoders import DaliDecoder, PillowDecoder, choose_decoder
from mi_fast.data.image_sources.file import ImageFile
from mi_fast.data.pictures import ImageError, decode_picture, open_picture, verify_picture
from mi_fast.runtime.errors import UserError

CPU = torch.device("cpu")
DEVICES = [CPU, pytest.param(torch.device("cuda", 0), marks=pytest.mark.gpu)]
RED = (220, 20, 20)


def decoded(kind, paths, device=CPU, side=48, upright=True):
    if kind is DaliDecoder:
        pytest.importorskip("nvidia.dali")
    decoder = kind(side, device)
    pictures = decoder.open([ImageFile(str(path), upright=upright) for path in paths])
    pixels, faults = decoder.decode(pictures)
    return pixels.cpu().float(), faults, pictures


def scene():
    picture = Image.new("RGB", (96, 64), (20, 20, 220))
    picture.paste(RED, (8, 8, 40, 24))
    return picture


def red_box(pixels, size):
    rows, columns = torch.nonzero(pixels[..., 0] > 120).T
    corners = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
    return [float(corner) * side / len(pixels) for corner, side in zip(corners, size * 2)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [PillowDecoder, DaliDecoder])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_boxes_stay_on_their_objects_under_every_orientation(suffix, kind, device, tmp_path):
    paths = [tmp_path / f"{orientation}.{suffix}" for orientation in range(1, 9)]
    seen = []
    for orientation, path in enumerate(paths, 1):
        picture, exif = scene(), Image.Exif()
        exif[0x0112] = orientation
        picture.save(path, exif=exif, **({} if suffix in ("png", "tif") else {"quality": 95}))
        picture.info["exif"] = exif.tobytes()
        seen.append(ImageOps.exif_transpose(picture))
    pixels, faults, pictures = decoded(kind, paths, device, 96)
    assert not faults
    for own, picture, wanted in zip(pixels, pictures, seen):
        assert picture.size == wanted.size
        assert red_box(own, picture.size) == pytest.approx(
            wanted.split()[0].point(lambda v: v > 120).getbbox(), abs=1.5
        )
    pixels, _, pictures = decoded(kind, paths, device, 96, upright=False)
    for own, picture in zip(pixels, pictures):
        assert red_box(own, picture.size) == pytest.approx([8, 8, 40, 24], abs=1.5)


def png_with_16_bit_colour(path, white=65535):
    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    rows = (b"\0" + struct.pack(">3H", *(round(white * value / 255) for value in RED)) * 4) * 4
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 4, 4, 16, 2, 0, 0, 0))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def plain(mode, colour, **options):
    return lambda path: Image.new(mode, (8, 8), colour).save(path, **options)


MODES = {
    "grey16.png": (plain("I;16", 128 * 257), (128,) * 3),
    "grey16.tif": (plain("I;16B", 64 * 257), (64,) * 3),
    "hidden16.png": (plain("I;16", 7, transparency=7), (255,) * 3),
    "colour16.png": (png_with_16_bit_colour, RED),
    "grey12.png": (plain("I;16", 4095), (255,) * 3),
    "dim12.tif": (plain("I;16", 1028), (64,) * 3),
    "grey8in16.png": (plain("I;16", 200), (200,) * 3),
    "colour12.png": (lambda path: png_with_16_bit_colour(path, white=4095), RED),
    "float.tif": (plain("F", 0.2), (51,) * 3),
    "half.png": (plain("RGBA", (0, 0, 0, 128)), (127,) * 3),
    "clear.png": (plain("LA", (0, 0)), (255,) * 3),
    "keyed.png": (plain("RGB", RED, transparency=RED), (255,) * 3),
    "cmyk.jpg": (plain("CMYK", (35, 235, 235, 0)), RED),
    "grey.jpg": (plain("L", 90), (90,) * 3),
    "bit.png": (plain("1", 1), (255,) * 3),
    "moving.gif": (plain("RGB", RED, save_all=True, append_images=[Image.new("RGB", (8, 8))]), RED),
    "misnamed.jpg": (plain("RGB", RED, format="PNG"), RED),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [PillowDecoder, DaliDecoder])
def test_deep_transparent_and_unusual_files_show_their_colour(kind, device, tmp_path):
    for name, (write, _) in MODES.items():
        write(tmp_path / name)
    pixels, faults, _ = decoded(kind, [tmp_path / name for name in MODES], device)
    assert not faults
    for (name, (_, colour)), own in zip(MODES.items(), pixels):
        assert (own - torch.tensor(colour)).abs().max() <= 2, name


@pytest.mark.parametrize("device", DEVICES)
def test_both_decoders_agree_on_real_files(device, samples):
    paths = [*sorted(samples.glob("awkward_images/*")), *sorted(samples.glob("raw_datasets/MSCOCO2014/train2014/*"))]
    (pillow, faults, pictures), (dali, dali_faults, _) = (
        decoded(kind, paths, device, 384) for kind in (PillowDecoder, DaliDecoder)
    )
    assert not faults | dali_faults
    assert sum(picture.is_plain for picture in pictures) > 64, "DALI must get more than one batch"
    errors = (pillow - dali).abs().mean((1, 2, 3))
    assert errors.max() < 0.6, paths[errors.argmax()]
    upright = pillow[[path.name for path in paths].index("hopper.bmp")]
    for path, own in zip(paths, pillow):
        if "orientation" in path.name:
            assert (own - upright).abs().mean() < 8, path.name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", [PillowDecoder, DaliDecoder])
def test_a_damaged_file_fails_alone(kind, device, tmp_path):
    noisy = Image.fromarray(np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8))
    paths = [tmp_path / name for name in ("good.jpg", "cut.jpg", "scrambled.png", "good.png")]
    for path in paths:
        noisy.save(path)
    content = paths[1].read_bytes()
    paths[1].write_bytes(content[: content.index(b"\xff\xda") + 14])  # Up to where the pixels would start.
    content = paths[2].read_bytes()
    paths[2].write_bytes(content[:41] + bytes(300) + content[341:])
    pixels, faults, _ = decoded(kind, paths, device)
    assert [str(path) in str(faults.get(index)) for index, path in enumerate(paths)] == [False, True, True, False]
    assert pixels[[0, 3]].mean((1, 2, 3)).tolist() == pytest.approx([127.5] * 2, abs=4)


def test_a_picture_past_the_limit_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (12_000, 11_000)).save(tmp_path / "huge.png")
    with pytest.raises(ImageError, match="12000 x 11000 pixels, and the limit is 120 million"):
        open_picture(ImageFile(str(tmp_path / "huge.png")))


def test_deep_values_of_unknown_range_are_refused(tmp_path):
    Image.new("F", (2, 2), 300.0).save(tmp_path / "depth.tif")
    with pytest.raises(ImageError, match="brightness is unknown"):
        decode_picture(open_picture(ImageFile(str(tmp_path / "depth.tif"))))


def test_a_gpu_without_dali_says_so(monkeypatch):
    monkeypatch.setattr("mi_fast.data.decoders.find_spec", lambda name: None)
    kind, reason = choose_decoder("auto", torch.device("cuda"))
    assert (kind, "DALI is not installed" in reason) == (PillowDecoder, True)
    with pytest.raises(UserError, match="dali is not installed"):
        choose_decoder("dali", CPU)


def read(path):
    picture = open_picture(ImageFile(str(path)))
    return np.asarray(decode_picture(picture)).astype(int), picture.is_damaged


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_junk_exif_data_is_ignored(suffix, tmp_path):
    scene().save(tmp_path / f"clean.{suffix}")
    scene().save(tmp_path / f"junk.{suffix}", exif=b"Exif\0\0not a TIFF header")
    pixels, is_damaged = read(tmp_path / f"junk.{suffix}")
    assert not is_damaged
    assert np.array_equal(pixels, read(tmp_path / f"clean.{suffix}")[0])


@pytest.mark.parametrize("where", ["text", "profile", "after the pixels", "bad checksum"])
def test_large_or_broken_metadata_is_ignored(where, tmp_path):
    path, notes = tmp_path / "a.png", PngImagePlugin.PngInfo()
    notes.add_text("xmp", "x" * (3 << 20), zip=True)
    exif = Image.Exif()
    exif[0x0112] = 3
    scene().save(
        path, exif=exif, **{"text": {"pnginfo": notes}, "profile": {"icc_profile": bytes(3 << 20)}}.get(where, {})
    )
    content = path.read_bytes()
    chunk = b"zTXtxmp\0\0" + zlib.compress(bytes(3 << 20))
    if where == "after the pixels":
        added = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        path.write_bytes(content[:-12] + added + content[-12:])
    if where == "bad checksum":
        path.write_bytes(content[:33] + struct.pack(">I", 3) + b"tEXta\0b" + bytes(4) + content[33:])
    pixels, is_damaged = read(path)
    assert not is_damaged
    assert np.array_equal(pixels, np.asarray(scene().rotate(180)))


def test_a_jpeg_without_its_end_marker_has_every_pixel(tmp_path):
    scene().save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:-2])
    assert np.array_equal(read(tmp_path / "cut.jpg")[0], read(tmp_path / "whole.jpg")[0])


@pytest.mark.parametrize("suffix", ["jpg", "png", "gif", "tif", "ppm"])
def test_a_file_that_breaks_off_shows_its_top_and_counts_as_damaged(suffix, tmp_path):
    whole, cut = tmp_path / f"whole.{suffix}", tmp_path / f"cut.{suffix}"
    Image.fromarray(np.random.default_rng(0).integers(256, size=(128, 64, 3), dtype=np.uint8)).save(
        whole, interlace=False
    )
    cut.write_bytes(whole.read_bytes()[: whole.stat().st_size * 2 // 3])
    (wanted, whole_is_damaged), (pixels, is_damaged) = read(whole), read(cut)
    assert (whole_is_damaged, is_damaged) == (False, True)
    assert np.array_equal(pixels[:40], wanted[:40])
    picture = open_picture(ImageFile(str(cut)))
    verify_picture(picture)
    assert picture.is_damaged


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "the file is empty"),
        (b"\0\0\0\x18ftypheic" + bytes(99), "the file is damaged before its first pixel"),
        (b"version https://git-lfs.github.com/spec/v1", "a Git LFS pointer"),
        (b"<html>", "not a picture in any of"),
        (b"\xff\xd8\xff\xe0\0\x10JF", "the file is damaged before its first pixel"),
    ],
)
def test_a_file_that_is_no_picture_is_named_for_what_it_is(content, cause, tmp_path):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(ImageError, match=f"a.jpg: {cause}"):
        open_picture(ImageFile(str(tmp_path / "a.jpg")))
