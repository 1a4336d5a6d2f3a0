"""A fine-tune with all of OFA's other maths at once is captured and replayed like any model."""

import pytest

import mi_fast
from mi_fast.kernels import backend
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.network.architecture import SIZES, Settings, Variant
from mi_fast.models.ofa.tokens.vocabulary import Vocabulary
from tests.null_gpu.counters import counting
from tests.rehearsal.common import SMALL, assert_steady, counted_training, varied_lengths, write_rows


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    variant = Variant(
        imagenet_normalisation=True,
        interpolated_from=32,
        entangled_encoder=True,
        entangled_decoder=True,
        priming="prev_output",
    )
    settings = Settings(SIZES["nano"], image_size=64, bin_span=64, bins=16, codes=0, variant=variant)
    folder = tmp_path_factory.mktemp("model")
    write_folder(scratch_bundle(settings, Vocabulary.train([], 260, 0, 16), seed=0), folder)
    return folder


def test_training(model, tmp_path):
    rows = write_rows(tmp_path / "data", 64, varied_lengths, text_share=0.3)
    keys = {"model": str(model), "kernels": "reference", "batch_size": 8, "steps": SMALL["steps"]}
    assert_steady(counted_training(data=rows, output=tmp_path / "run", **keys))


def test_answering(model):
    rows = [{"instruction": "Say something."}, {"instruction": "Is it?", "options": ["yes", "no"]}]
    with backend.use("reference"), counting() as counts:
        loaded = mi_fast.load(model, cuda_graphs=True)
        for _ in range(3):
            assert len(loaded.predict(rows, max_tokens=4)) == len(rows)
    assert counts["replays"] > 0
