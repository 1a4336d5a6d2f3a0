from PIL import Image

from tests.support import run_cli


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder): path.read_bytes() for path in files}


def succeeds(capsys, *arguments):
    """Returns the notices."""
    status, _, error = run_cli(capsys, *arguments)
    assert status == 0, error
    return error


def refused(capsys, folder, *arguments):
    """Returns the error, once it is known that nothing in `folder` has changed."""
    before = contents(folder)
    status, _, error = run_cli(capsys, *arguments)
    assert status == 1, error
    assert contents(folder) == before
    return error.splitlines()[-1]


def recolour(*paths):
    for path in paths:
        red, green, blue = Image.open(path).split()
        Image.merge("RGB", (green, blue, red)).save(path)
