"""Pictures that all differ, and a look at what an import wrote."""

import zlib
from random import Random

from PIL import Image

from tests.support import read_jsonl, run_cli


def picture(path, size=(64, 48), *, like=None, orientation=None):
    """Its pixels follow from the end of its path, or from `like`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    seed = zlib.crc32(str(like or path.parts[-3:]).encode(errors="replace"))
    image = Image.frombytes("RGB", (4, 4), Random(seed).randbytes(48)).resize(size)
    exif = Image.Exif()
    if orientation:
        exif[0x0112] = orientation
    image.save(path, exif=exif)
    return path


def imported(capsys, kind, source, output, *flags):
    """The rows by split, and all that was printed. `check` must find the rows good."""
    status, out, error = run_cli(capsys, "import", kind, source, "--output", output, *flags)
    assert status == 0, error
    status, found, _ = run_cli(capsys, "check", output)
    assert status == 0, found
    return {path.stem: read_jsonl(path) for path in output.glob("*.jsonl")}, error + out


def refusal(capsys, kind, source, output, *flags):
    status, _, error = run_cli(capsys, "import", kind, source, "--output", output, *flags)
    assert status == 1
    return error.splitlines()[-1]


def names(rows):
    return {row["image"].rpartition("/")[2] for row in rows}
