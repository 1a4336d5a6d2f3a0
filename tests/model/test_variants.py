"""The settings of OFA's fine-tunes that change its maths, against the plain model with each one applied by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import mi_fast
from bench.plain.ofa import PlainOFA
from mi_fast.benchmark.built_ins import BUILT_INS
from mi_fast.data.dataset import open_dataset
from mi_fast.models.answerer import Request, Wording
from mi_fast.models.decoding import Decoding
from mi_fast.models.ofa.batches.packing import Example
from mi_fast.models.ofa.checkpoints.folder import write_folder
from mi_fast.models.ofa.checkpoints.scratch import scratch_bundle
from mi_fast.models.ofa.checkpoints.sources import read_model
from mi_fast.models.ofa.decoding.predictor import Predictor
from mi_fast.models.ofa.network.architecture import SIZES, Settings, Variant
from mi_fast.models.ofa.tokens.vocabulary import BOS, EOS, PAD, Vocabulary
from tests.support import make_batch, quick_train, read_jsonl, write_jsonl

SIDE, GRID = 80, 5
EVERYTHING = Variant(True, 48, True, True, "prev_output")
VARIANTS = [
    Variant(imagenet_normalisation=True),
    Variant(interpolated_from=48),
    Variant(entangled_encoder=True),
    Variant(entangled_decoder=True),
    Variant(priming="prev_output"),
    Variant(priming="src"),
    EVERYTHING,
]
PIXELS = np.random.default_rng(0).integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8)
QUESTIONS = ["why?", "what does the image describe, in a word or two?", "is it?"]
OPTIONS = ["yes", "yet more", "no"]


def bundle_of(variant, codes=0):
    """New weights start with much at zero, which would hide the positions."""
    settings = Settings(SIZES["nano"], SIDE, SIDE, bins=8, codes=codes, missing_image="omit", variant=variant)
    bundle = scratch_bundle(settings, Vocabulary.train([], 260, codes, 8), seed=0)
    generator = torch.Generator().manual_seed(1)
    for name, tensor in bundle.weights.items():
        if "embed_images" not in name:
            tensor += 0.1 * torch.randn(tensor.shape, generator=generator)
    return bundle


class Reference:
    """One sample at a time, without a cache, in the order of OFA's own code."""

    def __init__(self, bundle):
        self.variant, self.vocabulary = bundle.settings.variant, bundle.vocabulary
        weights = {name: tensor.clone() for name, tensor in bundle.weights.items()}
        self.model = PlainOFA(weights, torch.device("cpu"), torch.float32)
        encoder = self.model.encoder
        table = weights["encoder.embed_image_positions.weight"][1:].view(42, 42, -1)
        if self.variant.interpolated_from:
            old = self.variant.interpolated_from // 16
            stretched = F.interpolate(table[:old, :old].permute(2, 0, 1)[None], size=(GRID, GRID), mode="bilinear")
            table[:GRID, :GRID] = stretched[0].permute(1, 2, 0)  # The plain model shares this memory.
        if self.variant.entangled_encoder:
            patches, texts = table[:GRID, :GRID].flatten(0, 1), encoder.embed_positions.weight
            encoder.patch_layernorm_embedding.register_forward_pre_hook(lambda _, x: x[0] + patches[: x[0].shape[1]])
            encoder.layernorm_embedding.register_forward_pre_hook(lambda _, x: x[0] + texts[: x[0].shape[1]])

    def tokens(self, text):
        return [*self.vocabulary.encode(f" {text}"), EOS]

    @torch.no_grad()
    def logprobs(self, question, has_image, answer):
        """Of every token after each beginning of `answer`."""
        model, variant = self.model, self.variant
        pixels = torch.from_numpy(PIXELS)[None] / 255
        mean, std = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)) if variant.imagenet_normalisation else (0.5, 0.5)
        prompt = [BOS, *self.tokens(question)]
        visible = torch.tensor([[has_image] * GRID**2 + [True] * len(prompt)])
        memory = model.encode((pixels - torch.tensor(mean)) / torch.tensor(std), torch.tensor([prompt]), visible)
        start = {"none": [BOS], "prev_output": prompt[:-1], "src": prompt}[variant.priming]
        words = model.encoder.embed_tokens(torch.tensor([start + answer]))
        if variant.entangled_decoder:
            words = words + model.decoder.embed_positions.weight[: words.shape[1]]
        hidden = model.decoder(words, model.decoder.context(memory, words.shape[1]))
        return model.logits(hidden)[0, len(start) - 1 :].log_softmax(1)

    def score(self, question, has_image, answer):
        return self.logprobs(question, has_image, answer[:-1])[range(len(answer)), answer].sum().item()


@pytest.fixture
def rows(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "noise.png")
    pictures = [{"image": str(tmp_path / "noise.png")}, {"image": str(tmp_path / "noise.png")}, {}]
    return [{"instruction": question} | picture for question, picture in zip(QUESTIONS, pictures)]


def saved(bundle, folder):
    write_folder(bundle, folder)
    return folder


@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: "+".join(variant.in_words()))
def test_ranking_and_search_match_the_plain_model(variant, rows, tmp_path):
    bundle = bundle_of(variant)
    reference, unvaried = Reference(bundle), Reference(bundle_of(Variant()))
    model = mi_fast.load(saved(bundle, tmp_path / "m"))
    with_options = [row | {"options": OPTIONS} for row in rows]
    ranked, searched = model.predict(with_options), model.predict(with_options, decode="constrained", beam=3)
    for row, by_rank, by_search in zip(rows, ranked, searched, strict=True):
        asked = row["instruction"], "image" in row
        wanted = {option: reference.score(*asked, reference.tokens(option)) for option in OPTIONS}
        assert {one["option"]: one["logprob"] for one in by_rank["options"]} == pytest.approx(wanted, abs=2e-4)
        assert by_search["logprob"] == pytest.approx(wanted[by_search["prediction"]], abs=2e-4)
        if "image" in row:
            assert abs(unvaried.score(*asked, reference.tokens("yes")) - wanted["yes"]) > 2e-3


def test_a_primed_search_stays_right_as_rows_finish(rows, tmp_path):
    bundle = bundle_of(EVERYTHING)
    reference, predictor = Reference(bundle), Predictor(bundle, torch.device("cpu"))
    file = write_jsonl(tmp_path / "rows.jsonl", [row | {"target": "x"} for row in rows])
    dataset = open_dataset(file, [file], built_ins=BUILT_INS)
    requests = [
        Request(dataset[index], [Wording(dataset[index].templates[0], ())], limit, generate=True, rank=False)
        for index, limit in enumerate((2, 6, 20))  # The last outgrows the first pool.
    ]
    for row, (request, (answer,)) in zip(rows, predictor.answer(requests, Decoding("free")), strict=True):
        tokens = answer.hypothesis.tokens
        logprobs = reference.logprobs(row["instruction"], "image" in row, tokens[:-1])
        assert len(tokens) == request.max_tokens + 1
        assert answer.logprob == pytest.approx(logprobs[range(len(tokens)), tokens].sum().item(), abs=1e-3)
        logprobs[:, PAD] = logprobs[0, EOS] = -torch.inf
        assert logprobs.argmax(1).tolist()[:-1] == tokens[:-1]


def test_the_best_few_of_many_options_are_exact_when_primed(rows, tmp_path):
    model = mi_fast.load(saved(bundle_of(EVERYTHING), tmp_path / "m"))
    many = [row | {"options": [f"{number} cats" for number in range(40)]} for row in rows]
    for few, whole in zip(model.predict(many, top=2), model.predict(many), strict=True):
        best = sorted((one["logprob"] for one in whole["options"]), reverse=True)[:2]
        assert [one["logprob"] for one in few["options"]] == pytest.approx(best, abs=2e-4)


@pytest.mark.parametrize("stage", ["zero2", "zero3"])
def test_training_has_the_plain_models_loss_and_keeps_the_variant(stage, rows, tmp_path):
    bundle = bundle_of(EVERYTHING)
    data = write_jsonl(tmp_path / "rows.jsonl", [row | {"target": option} for row, option in zip(rows, OPTIONS)])
    keys = {"model": str(saved(bundle, tmp_path / "m")), "image_size": None, "bins": None, "bpe_size": None}
    tuned = quick_train(data, tmp_path / "run", stage, **keys, steps=2, batch_size=3, dropout=0, label_smoothing=0)

    reference = Reference(bundle)
    targets = [reference.tokens(option) for option in OPTIONS]
    total = sum(reference.score(row["instruction"], "image" in row, own) for row, own in zip(rows, targets))
    first_loss = read_jsonl(tmp_path / "run/metrics.jsonl")[0]["loss"]
    assert first_loss == pytest.approx(-total / sum(map(len, targets)), abs=1e-4)
    assert read_model(str(tuned)).settings.variant == EVERYTHING


@torch.no_grad()
def test_an_entangled_decoder_adds_each_codes_place_in_the_grid():
    bundle = bundle_of(Variant(entangled_decoder=True), codes=4)
    bundle = replace(bundle, settings=replace(bundle.settings, code_image_size=16))
    model, seen = bundle.build().eval(), []
    model.decoder.inputs.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    codes = bundle.vocabulary.code_ids(np.arange(4, dtype=np.int32))
    examples = [Example([BOS, EOS], -1, [7, EOS]), Example([BOS, EOS], -1, [*codes, EOS], target_is_image=True)]
    model(make_batch(examples, torch.zeros(0, SIDE, SIDE, 3), GRID), 0.0)
    weights = bundle.weights
    text_places = weights["decoder.embed_positions.weight"][:2]
    code_places = weights["decoder.embed_image_positions.weight"][[0, 1, 2, 43, 44]]
    words = weights["encoder.embed_tokens.weight"][[BOS, 7, BOS, *codes]]
    torch.testing.assert_close(seen[0], words + torch.cat([text_places, code_places]))
