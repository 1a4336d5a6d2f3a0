from functools import cache

import numpy as np
import pytest
from PIL import Image

import mi_fast


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """Gives the folder of a family's tiny model. Copy it before changing it."""
    from tests.tiny_vlms import write_tiny_vlm  # It imports Triton, which must wait until its interpreter is chosen.

    return cache(lambda family: write_tiny_vlm(family, tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def loaded(tiny):
    return cache(lambda family, **settings: mi_fast.load(tiny(family), **settings))


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """The last two have the same size."""
    folder = tmp_path_factory.mktemp("photos")
    paths = []
    for index, shape in enumerate([(40, 30), (24, 60), (24, 60)]):
        paths.append(str(folder / f"{index}.png"))
        Image.fromarray(np.random.default_rng(index).integers(0, 255, (*shape, 3), dtype=np.uint8)).save(paths[-1])
    return paths
