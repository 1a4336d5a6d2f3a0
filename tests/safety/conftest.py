import shutil

import pytest


@pytest.fixture
def data(squares, tmp_path):
    """A copy of `squares` to change."""
    return shutil.copytree(squares, tmp_path / "data")
