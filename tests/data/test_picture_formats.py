"""Each kind of picture file that the manual lists is read. Which ones Pillow knows depends on its version."""

import pytest
from PIL import Image

from mi_fast.data.image_sources import find_image
from mi_fast.data.pictures import decode_picture, open_picture

RED = (200, 30, 30)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "gif", "bmp", "tiff", "avif", "ppm", "jp2"])
def test_a_listed_format_is_read(suffix, tmp_path):
    path = tmp_path / f"red.{suffix}"
    Image.new("RGB", (32, 16), RED).save(path)
    image = decode_picture(open_picture(find_image(path)))
    assert image.size == (32, 16)
    assert image.getpixel((8, 8)) == pytest.approx(RED, abs=4)  # Some of the formats are lossy.
